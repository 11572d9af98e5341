#include <algorithm>
#include <cstdint>

#include "engine/core/status.h"
#include "engine/cuda/backends.h"
#include "engine/cuda/cudnn_plans.h"

namespace kernelserve {
namespace {

constexpr int kMaxHeadDim = 256;
constexpr int kMaxGridSize = 65535;

// It scales before it subtracts the largest score, and masks before it scales.
constexpr float kMinScale = 1e-4F, kMaxScale = 16;

SdpaProblem::Operand OperandOf(const Attention& op, const Tensor& tensor) {
  SdpaProblem::Operand operand;
  const std::array axes = {0, op.head_axis(), op.token_axis(), 3};
  const Dims dense = DenseStrides(tensor.shape);
  for (size_t i = 0; i < axes.size(); ++i) {
    operand.shape[i] = tensor.shape[axes[i]];
    // The stride of a size of 1 means nothing to callers, but cuDNN checks it.
    operand.strides[i] = operand.shape[i] == 1 ? dense[axes[i]] : tensor.strides[axes[i]];
  }
  return operand;
}

SdpaProblem ProblemOf(const Attention& op) {
  const AttentionParams p = op.Params();
  SdpaProblem problem{.dtype = op.q.dtype,
                      .q = OperandOf(op, op.q),
                      .k = OperandOf(op, op.k),
                      .v = OperandOf(op, op.v),
                      .out = OperandOf(op, op.out),
                      .with_lse = op.return_lse};
  // A bound that hides nothing is dropped, which also avoids a known fault in causal decoding.
  const int diagonal = op.align == Align::kBottomRight ? p.kv_len - p.q_len : 0;
  if (p.KeyBegin(p.q_len - 1) > 0) problem.left = diagonal - p.band.first;
  if (p.KeyEnd(0) < p.kv_len) problem.right = p.band.last - diagonal;
  problem.bottom_right = diagonal != 0 && (problem.left || problem.right);
  return problem;
}

Verdict CheckLimits(const Attention& op) {
  const AttentionParams p = op.Params();
  if (op.out.dtype != op.q.dtype)
    return Decline("needs out in q's dtype, got ", Name(op.out.dtype));
  if (p.scale < kMinScale || p.scale > kMaxScale) {
    return Decline("needs a scale from ", kMinScale, " to ", kMaxScale, ", got ", p.scale);
  }
  if (op.out.elements() == 0 || p.KeyBegin(0) >= p.KeyEnd(0) ||
      p.KeyBegin(p.q_len - 1) >= p.KeyEnd(p.q_len - 1)) {
    return Decline("needs every query to see a key");
  }
  if (std::max(p.batch, p.q_heads) > kMaxGridSize) {
    return Decline("needs at most ", kMaxGridSize, " batches and heads, got ", p.batch, " and ",
                   p.q_heads);
  }
  if (op.lse.present() &&
      (!op.lse.IsDense() || reinterpret_cast<uintptr_t>(op.lse.data) % 16 != 0)) {
    return Decline("needs lse dense and on a 16-byte boundary");
  }
  for (const Tensor* tensor : {&op.q, &op.k, &op.v, &op.out}) {
    if (std::ranges::min(OperandOf(op, *tensor).strides) <= 0) {
      return Decline("needs positive strides, got ", ToString(tensor->strides));
    }
    if (tensor->Extent().size() / ElementBytes(tensor->dtype) > INT32_MAX) {
      return Decline("needs tensors that span under 2^31 elements");
    }
  }
  return Accept();
}

// Faults that NVIDIA's release notes list.
Verdict CheckVersion(const SdpaProblem& problem) {
  const size_t version = cudnnGetVersion();
  if (version == 91000 || version == 91001) return Decline("cuDNN 9.10.0 and 9.10.1 are faulty");
  if (version == 91400 && problem.left && problem.right != 0 && problem.k.shape[2] > 1024) {
    return Decline("cuDNN 9.14.0 is wrong on windows that are not causal, above 1024 keys");
  }
  return Accept();
}

class CudnnAttention final : public CudaBackend<Attention> {
 public:
  explicit CudnnAttention(const CudaDevice& device)
      : CudaBackend(device), plans_(device.index(), device.stream()) {}

  absl::string_view name() const override { return "cudnn"; }

  std::vector<Op> StartUpChecks() const override {
    const auto heads = [](DType dtype, int64_t tokens, int64_t count, int64_t channels) {
      return Tensor::Dense(dtype, {2, tokens, count, channels});
    };
    const Tensor prompt = heads(DType::kFloat16, 77, 2, 64);
    const Tensor cache = heads(DType::kBFloat16, 200, 2, 128);
    return {Attention{.q = prompt, .k = prompt, .v = prompt, .causal = true, .return_lse = true},
            Attention{.q = heads(DType::kBFloat16, 70, 4, 128),
                      .k = cache,
                      .v = cache,
                      .causal = true,
                      .window = {.left = 90}}};
  }

 private:
  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    Verdict verdict = CheckTensorCoreAttention(op, context.device, kMaxHeadDim);
    if (verdict.accepted()) verdict = CheckLimits(op);
    if (!verdict.accepted()) return verdict;
    const SdpaProblem problem = ProblemOf(op);
    if (verdict = CheckVersion(problem); !verdict.accepted()) return verdict;
    const auto plan = plans_.Find(problem);
    if (!plan) return NotReady("its plan for this shape is not built yet");
    if (!plan->ok())
      return Decline("has no plan for this op, got ", Quoted(plan->status().message()));
    return Accept();
  }

  void PrepareOp(const Attention& op) override { plans_.Request(ProblemOf(op)); }

  int64_t WorkspaceFor(const Attention& op) const override {
    const CudnnPlans::PlanOrRefusal plan = PlanFor(op);
    return plan.ok() ? (*plan)->workspace_bytes() : 0;
  }

  absl::Status RunOp(const Attention& op, const RunContext& context) override {
    KS_ASSIGN_OR_RETURN(const auto plan, PlanFor(op));
    return plan->Run(plans_.handle(), op.Params(), context.workspace);
  }

  CudnnPlans::PlanOrRefusal PlanFor(const Attention& op) const {
    return plans_.Find(ProblemOf(op)).value_or(absl::InternalError("the op was not accepted"));
  }

  mutable CudnnPlans plans_;
};

}  // namespace

std::unique_ptr<AnyBackend> MakeCudnnAttention(const CudaDevice& device) {
  return std::make_unique<CudnnAttention>(device);
}

}  // namespace kernelserve
