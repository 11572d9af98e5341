#include <cstdint>
#include <utility>

#include "engine/cuda/backends.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

Verdict CheckRows(absl::string_view name, const Tensor& tensor) {
  if (tensor.strides.back() != 1) {
    return Decline("needs contiguous channels, got ", name, ".strides ", ToString(tensor.strides));
  }
  auto address_bits = reinterpret_cast<intptr_t>(tensor.data);
  for (int dim = 0; dim + 1 < tensor.rank(); ++dim) {
    if (tensor.shape[dim] > 1) address_bits |= tensor.strides[dim] * ElementBytes(tensor.dtype);
  }
  if (address_bits % 16 == 0) return Accept();
  return Decline("needs rows on 16-byte boundaries, got ", name, " with strides ",
                 ToString(tensor.strides), " at byte ",
                 reinterpret_cast<uintptr_t>(tensor.data) % 16);
}

class FlashAttention final : public CudaBackend<Attention> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "flash"; }

 private:
  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    Verdict verdict = CheckTensorCoreAttention(op, context.device, kFlashMaxHeadDim);
    if (!verdict.accepted()) return verdict;
    const AttentionParams params = op.Params();
    if (params.scale < kFlashMinScale || params.scale > kFlashMaxScale) {
      return Decline("needs a scale from ", kFlashMinScale, " to ", kFlashMaxScale, ", got ",
                     params.scale);
    }
    if (const int64_t rows = op.out.elements() / params.value_dim; rows > INT32_MAX) {
      return Decline("needs under 2^31 query rows, got ", rows);
    }
    return Accept();
  }

  absl::Status RunOp(const Attention& op, const RunContext& /*context*/) override {
    return ToStatus(LaunchFlashAttention(op.Params(), stream()));
  }
};

}  // namespace

Verdict CheckTensorCoreAttention(const Attention& op, const DeviceInfo& device, int max_head_dim) {
  if (device.sm < 80) return Decline("needs sm_80 or later, got sm_", device.sm);
  if (op.q.dtype != DType::kFloat16 && op.q.dtype != DType::kBFloat16) {
    return Decline("needs float16 or bfloat16, got ", Name(op.q.dtype));
  }
  for (const int64_t channels : {op.q.shape.back(), op.v.shape.back()}) {
    if (channels % 8 == 0 && channels <= max_head_dim) continue;
    return Decline("needs head sizes that are multiples of 8, up to ", max_head_dim, ", got ",
                   channels);
  }
  for (const auto& [name, tensor] : {std::pair{"q", &op.q}, std::pair{"k", &op.k},
                                     std::pair{"v", &op.v}, std::pair{"out", &op.out}}) {
    if (Verdict verdict = CheckRows(name, *tensor); !verdict.accepted()) return verdict;
  }
  return Accept();
}

std::unique_ptr<AnyBackend> MakeFlashAttention(const CudaDevice& device) {
  return std::make_unique<FlashAttention>(device);
}

}  // namespace kernelserve
