#include "engine/cuda/attention/tensor_core_checks.h"

#include <cmath>

#include "kernels/cuda/attention/softcap.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

Verdict CheckChunks(absl::string_view name, const Tensor& tensor) {
  return CheckRows(name, tensor, IsQuantized(tensor.dtype) ? 8 : 16);
}

}  // namespace

Verdict FirstRefusal(std::initializer_list<Verdict> verdicts) {
  for (const Verdict& verdict : verdicts) {
    if (!verdict.accepted()) return verdict;
  }
  return Accept();
}

Verdict CheckRows(absl::string_view name, const Tensor& tensor, int64_t alignment) {
  if (tensor.strides.back() != 1) {
    return Decline("needs contiguous channels, got ", name, ".strides ", ToString(tensor.strides));
  }
  auto address_bits = reinterpret_cast<intptr_t>(tensor.data);
  for (int dim = 0; dim + 1 < tensor.rank(); ++dim) {
    if (tensor.shape[dim] > 1) address_bits |= tensor.strides[dim] * ElementBytes(tensor.dtype);
  }
  if (address_bits % alignment == 0) return Accept();
  return Decline("needs rows on ", alignment, "-byte boundaries, got ", name, " with strides ",
                 ToString(tensor.strides), " at byte ",
                 reinterpret_cast<uintptr_t>(tensor.data) % alignment);
}

Verdict CheckTensorMap(absl::string_view name, const Tensor& tensor) {
  constexpr int64_t kStrideLimit = int64_t{1} << 40;
  if (tensor.elements() == 0) return Decline("needs tensors that are not empty, got no ", name);
  bool fits = reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0;
  for (int dim = 0; dim + 1 < tensor.rank(); ++dim) {
    if (tensor.shape[dim] == 1) continue;
    const int64_t bytes = tensor.strides[dim] * ElementBytes(tensor.dtype);
    fits &= bytes > 0 && bytes < kStrideLimit && bytes % 16 == 0;
  }
  if (fits) return Accept();
  return Decline("needs rising rows on 16-byte boundaries, got ", name, " with strides ",
                 ToString(tensor.strides));
}

Verdict CheckTensorCores(const Attention& op, const DeviceInfo& device, int max_head_dim,
                         int oldest_sm) {
  if (device.sm < oldest_sm)
    return Unsuited("needs sm_", oldest_sm, " or later, got sm_", device.sm);
  if (op.q.dtype == DType::kFloat32) return Unsuited("needs q in 16 bits or fewer, got float32");
  for (const int64_t channels : {op.q.shape.back(), op.out.shape.back()}) {
    if (channels % 8 == 0 && channels <= max_head_dim) continue;
    return Decline("needs head sizes that are multiples of 8, up to ", max_head_dim, ", got ",
                   channels);
  }
  return FirstRefusal({CheckChunks("q", op.q), CheckChunks("k", op.k), CheckChunks("v", op.v),
                       CheckChunks("out", op.out)});
}

Verdict CheckTensorCores(const AttentionBackward& op, const DeviceInfo& device, int max_head_dim) {
  if (Verdict verdict = CheckTensorCores(op.forward, device, max_head_dim); !verdict.accepted())
    return verdict;
  if (op.dout.dtype != op.dq.dtype)
    return Decline("needs out in q's dtype, got ", Name(op.dout.dtype));
  return FirstRefusal({CheckChunks("dout", op.dout), CheckChunks("dq", op.dq),
                       CheckChunks("dk", op.dk), CheckChunks("dv", op.dv)});
}

Verdict CheckScaleAndSoftcap(const AttentionParams& p) {
  if (std::abs(p.scale) > kFlashMaxScale)
    return Decline("needs a scale of at most ", kFlashMaxScale, ", got ", p.scale);
  if (p.softcap != 0 && (p.softcap < 1e-30F || p.softcap > 1e30F))
    return Decline("needs a softcap from 1e-30 to 1e30, got ", p.softcap);
  return Accept();
}

Verdict CheckTileCount(const AttentionParams& p, int rows, int tile_rows) {
  const double tiles = static_cast<double>(rows) / tile_rows + 1;
  const double all = p.q_heads * (p.cu_seqlens_q.present() ? tiles + p.batch : tiles * p.batch);
  return all <= INT32_MAX ? Accept() : Decline("needs under 2^31 tiles, got ", all);
}

Verdict CheckHopper(const DeviceInfo& device) {
  return device.sm == 90 ? Accept() : Unsuited("needs sm_90, got sm_", device.sm);
}

Verdict CheckFastSoftcap(const AttentionParams& p) {
  if (p.softcap == 0 || (p.softcap >= kFastTanhMinSoftcap && p.softcap <= kFastTanhMaxSoftcap))
    return Accept();
  return Decline("needs a softcap from ", kFastTanhMinSoftcap, " to ", kFastTanhMaxSoftcap,
                 ", got ", p.softcap);
}

}  // namespace kernelserve
