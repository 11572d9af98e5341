// Our own attention kernels on mma.sync.
#include <cmath>
#include <cstdint>

#include "engine/core/status.h"
#include "engine/cuda/attention_workspace.h"
#include "engine/cuda/backends.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

constexpr int kTuringSm = 75;

Verdict CheckRows(absl::string_view name, const Tensor& tensor) {
  if (tensor.strides.back() != 1) {
    return Decline("needs contiguous channels, got ", name, ".strides ", ToString(tensor.strides));
  }
  const int64_t alignment = IsQuantized(tensor.dtype) ? 8 : 16;
  auto address_bits = reinterpret_cast<intptr_t>(tensor.data);
  for (int dim = 0; dim + 1 < tensor.rank(); ++dim) {
    if (tensor.shape[dim] > 1) address_bits |= tensor.strides[dim] * ElementBytes(tensor.dtype);
  }
  if (address_bits % alignment == 0) return Accept();
  return Decline("needs rows on ", alignment, "-byte boundaries, got ", name, " with strides ",
                 ToString(tensor.strides), " at byte ",
                 reinterpret_cast<uintptr_t>(tensor.data) % alignment);
}

Verdict CheckFlashLimits(const AttentionParams& p) {
  if (std::abs(p.scale) > kFlashMaxScale)
    return Decline("needs a scale of at most ", kFlashMaxScale, ", got ", p.scale);
  // It divides by the softcap with an instruction that has this range.
  if (p.softcap != 0 && (p.softcap < 1e-30F || p.softcap > 1e30F)) {
    return Decline("needs a softcap from 1e-30 to 1e30, got ", p.softcap);
  }
  constexpr double kFewestRowsInATile = 64;
  const double tiles = std::max(p.q_len, p.kv_len) / kFewestRowsInATile + 1;
  const double blocks = p.q_heads * (p.cu_seqlens_q.present() ? tiles + p.batch : tiles * p.batch);
  return blocks <= INT32_MAX ? Accept() : Decline("needs under 2^31 tiles, got ", blocks);
}

class FlashAttention final : public CudaBackend<Attention> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "flash"; }

 private:
  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    Verdict verdict = CheckTensorCores(op, context.device, kFlashMaxHeadDim);
    return verdict.accepted() ? CheckFlashLimits(op.Params()) : verdict;
  }

  int64_t WorkspaceFor(const Attention& op) const override { return SequenceBytes(op); }

  absl::Status RunOp(const Attention& op, const RunContext& context) override {
    const AttentionParams p = op.Params();
    if (p.IsPlain() && p.scale >= kPlainFlashMinScale)
      return ToStatus(LaunchPlainFlashAttention(p, stream()));
    KS_ASSIGN_OR_RETURN(const Sequence* sequences, PlanSequences(p, context, stream()));
    return ToStatus(LaunchFlashAttention(p, sequences, stream()));
  }
};

class TuringAttention final : public CudaBackend<Attention> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "turing"; }

 private:
  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    if (context.device.sm != kTuringSm && !context.pinned) {
      return Decline("is for sm_75 unless pinned, got sm_", context.device.sm);
    }
    if (op.q.dtype != DType::kFloat16) return Decline("needs q in float16, got ", Name(op.q.dtype));
    Verdict verdict = CheckTensorCores(op, context.device, kTuringMaxHeadDim, kTuringSm);
    return verdict.accepted() ? CheckFlashLimits(op.Params()) : verdict;
  }

  int64_t WorkspaceFor(const Attention& op) const override { return SequenceBytes(op); }

  absl::Status RunOp(const Attention& op, const RunContext& context) override {
    const AttentionParams p = op.Params();
    KS_ASSIGN_OR_RETURN(const Sequence* sequences, PlanSequences(p, context, stream()));
    return ToStatus(LaunchTuringAttention(p, sequences, stream()));
  }
};

class FlashAttentionBackward final : public CudaBackend<AttentionBackward> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "flash"; }

 private:
  Verdict CheckOp(const AttentionBackward& op, const CheckContext& context) const override {
    Verdict verdict = CheckTensorCores(op, context.device, kFlashMaxHeadDim);
    return verdict.accepted() ? CheckFlashLimits(op.forward.Params()) : verdict;
  }

  int64_t WorkspaceFor(const AttentionBackward& op) const override {
    return BackwardScratchBytes(op);
  }

  absl::Status RunOp(const AttentionBackward& op, const RunContext& context) override {
    const AttentionBackwardParams p = op.Params();
    KS_ASSIGN_OR_RETURN(const BackwardScratch scratch, PrepareBackward(op, p, context, stream()));
    return ToStatus(LaunchFlashAttentionBackward(p, scratch, stream()));
  }
};

Verdict CheckEachRows(std::initializer_list<std::pair<absl::string_view, const Tensor*>> tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (Verdict verdict = CheckRows(name, *tensor); !verdict.accepted()) return verdict;
  }
  return Accept();
}

}  // namespace

Verdict CheckTensorCores(const Attention& op, const DeviceInfo& device, int max_head_dim,
                         int oldest_sm) {
  if (device.sm < oldest_sm)
    return Decline("needs sm_", oldest_sm, " or later, got sm_", device.sm);
  if (op.q.dtype == DType::kFloat32) return Decline("needs q in 16 bits or fewer, got float32");
  for (const int64_t channels : {op.q.shape.back(), op.out.shape.back()}) {
    if (channels % 8 == 0 && channels <= max_head_dim) continue;
    return Decline("needs head sizes that are multiples of 8, up to ", max_head_dim, ", got ",
                   channels);
  }
  return CheckEachRows({{"q", &op.q}, {"k", &op.k}, {"v", &op.v}, {"out", &op.out}});
}

Verdict CheckTensorCores(const AttentionBackward& op, const DeviceInfo& device, int max_head_dim) {
  if (Verdict verdict = CheckTensorCores(op.forward, device, max_head_dim); !verdict.accepted())
    return verdict;
  if (op.dout.dtype != op.dq.dtype)
    return Decline("needs out in q's dtype, got ", Name(op.dout.dtype));
  return CheckEachRows({{"dout", &op.dout}, {"dq", &op.dq}, {"dk", &op.dk}, {"dv", &op.dv}});
}

std::unique_ptr<AnyBackend> MakeFlashAttention(const CudaDevice& device) {
  return std::make_unique<FlashAttention>(device);
}

std::unique_ptr<AnyBackend> MakeTuringAttention(const CudaDevice& device) {
  return std::make_unique<TuringAttention>(device);
}

std::unique_ptr<AnyBackend> MakeFlashAttentionBackward(const CudaDevice& device) {
  return std::make_unique<FlashAttentionBackward>(device);
}

}  // namespace kernelserve
