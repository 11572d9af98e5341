// Our own attention kernels on mma.sync.
#include <cstdint>

#include "engine/core/status.h"
#include "engine/cuda/attention/tensor_core_checks.h"
#include "engine/cuda/attention/workspace.h"
#include "engine/cuda/backends.h"
#include "kernels/cuda/attention/flash/launch.h"

namespace kernelserve {
namespace {

constexpr int kTuringSm = 75;

Verdict CheckFlashLimits(const AttentionParams& p) {
  constexpr int kFewestTileRows = 64;
  return FirstRefusal(
      {CheckScaleAndSoftcap(p), CheckTileCount(p, std::max(p.q_len, p.kv_len), kFewestTileRows)});
}

class FlashAttention final : public CudaBackend<Attention> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "flash"; }
  Speed speed() const override {
    return device().info().sm >= 90 ? Speed::kPortable : Speed::kTuned;
  }

 private:
  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    Verdict verdict = CheckTensorCores(op, context.device, kFlashMaxHeadDim);
    return verdict.accepted() ? CheckFlashLimits(op.Params()) : verdict;
  }

  int64_t WorkspaceFor(const Attention& op) const override { return SequenceBytes(op); }

  absl::Status RunOp(const Attention& op, const RunContext& context) override {
    const AttentionParams p = op.Params();
    // The two kernels round differently, and a ragged batch can only have the second.
    if (p.IsPlain() && !p.batch_invariant && p.scale >= kPlainFlashMinScale)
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
      return Unsuited("is for sm_75 unless pinned, got sm_", context.device.sm);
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

Verdict CheckTf32x3(const Attention& op, const DeviceInfo& device) {
  if (device.sm < 80) return Unsuited("needs sm_80 or later, got sm_", device.sm);
  if (op.q.dtype != DType::kFloat32) return Unsuited("is for float32, got ", Name(op.q.dtype));
  for (const DType dtype : {op.k.dtype, op.out.dtype}) {
    if (dtype != DType::kFloat32)
      return Decline("needs k, v and out in float32, got ", Name(dtype));
  }
  const AttentionParams p = op.Params();
  if (p.k.run_shift != HeadsView::kOneRun) return Decline("takes no nz pages");
  for (const int channels : {p.head_dim, p.value_dim}) {
    if (channels % 4 == 0 && channels <= kTf32x3MaxHeadDim) continue;
    return Decline("needs head sizes that are multiples of 4, up to ", kTf32x3MaxHeadDim, ", got ",
                   channels);
  }
  return FirstRefusal({CheckRows("q", op.q, 16), CheckRows("k", op.k, 16), CheckRows("v", op.v, 16),
                       CheckRows("out", op.out, 16), CheckFlashLimits(p)});
}

class Tf32x3Attention final : public CudaBackend<Attention> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "tf32x3"; }

 private:
  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    return CheckTf32x3(op, context.device);
  }

  int64_t WorkspaceFor(const Attention& op) const override {
    const AttentionParams p = op.Params();
    const int parts = Tf32x3Parts(p, launch_context().multiprocessors);
    return SequenceBytes(op) + (parts > 1 ? Tf32x3RecordBytes(p, parts) : 0);
  }

  absl::Status RunOp(const Attention& op, const RunContext& context) override {
    const AttentionParams p = op.Params();
    KS_ASSIGN_OR_RETURN(const Sequence* sequences, PlanSequences(p, context, stream()));
    void* const records = static_cast<std::byte*>(context.workspace) + SequenceBytes(op);
    return ToStatus(LaunchTf32x3Attention(p, sequences,
                                          Tf32x3Parts(p, launch_context().multiprocessors),
                                          static_cast<float*>(records), stream()));
  }
};

class Tf32x3AttentionBackward final : public CudaBackend<AttentionBackward> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "tf32x3"; }

 private:
  Verdict CheckOp(const AttentionBackward& op, const CheckContext& context) const override {
    return FirstRefusal({CheckTf32x3(op.forward, context.device), CheckRows("dout", op.dout, 16),
                         CheckRows("dq", op.dq, 16), CheckRows("dk", op.dk, 16),
                         CheckRows("dv", op.dv, 16)});
  }

  int64_t WorkspaceFor(const AttentionBackward& op) const override {
    return BackwardScratchBytes(op);
  }

  absl::Status RunOp(const AttentionBackward& op, const RunContext& context) override {
    const AttentionBackwardParams p = op.Params();
    KS_ASSIGN_OR_RETURN(const BackwardScratch scratch, PrepareBackward(op, p, context, stream()));
    return ToStatus(LaunchTf32x3AttentionBackward(p, scratch, stream()));
  }
};

class FlashAttentionBackward final : public CudaBackend<AttentionBackward> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "flash"; }
  Speed speed() const override {
    return device().info().sm >= 90 ? Speed::kPortable : Speed::kTuned;
  }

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

}  // namespace

std::unique_ptr<AnyBackend> MakeFlashAttention(const CudaDevice& device) {
  return std::make_unique<FlashAttention>(device);
}

std::unique_ptr<AnyBackend> MakeTuringAttention(const CudaDevice& device) {
  return std::make_unique<TuringAttention>(device);
}

std::unique_ptr<AnyBackend> MakeTf32x3Attention(const CudaDevice& device) {
  return std::make_unique<Tf32x3Attention>(device);
}

std::unique_ptr<AnyBackend> MakeTf32x3AttentionBackward(const CudaDevice& device) {
  return std::make_unique<Tf32x3AttentionBackward>(device);
}

std::unique_ptr<AnyBackend> MakeFlashAttentionBackward(const CudaDevice& device) {
  return std::make_unique<FlashAttentionBackward>(device);
}

}  // namespace kernelserve
