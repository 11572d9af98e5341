// The chains of the ops that have one kernel for any input and, some of them, a faster one for
// aligned floats.
#include <type_traits>

#include "engine/cuda/backends.h"
#include "engine/ops/elementwise/elementwise.h"
#include "kernels/common/elementwise/row.h"
#include "kernels/common/params/append_check.h"
#include "kernels/common/params/gather_params.h"
#include "kernels/cuda/elementwise/launch.h"
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/indexing/launch.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/reduction/launch.h"

namespace kernelserve {
namespace {

int64_t WorkspaceOf(const AppendKvParams& p) { return AppendScratch::Bytes(p); }
int64_t WorkspaceOf(const RopeParams& p) { return AppendScratch::Bytes(p.append); }
int64_t WorkspaceOf(const CopyPagesParams& p) { return PageCopy(p, nullptr).workspace_bytes; }
int64_t WorkspaceOf(const ReductionParams& p) { return ReductionWorkspaceBytes(p); }

cudaError_t Launch(const AppendKvParams& p, const SmallLaunch& on) {
  return LaunchAppendKv(p, on.workspace, on.errors, on.stream);
}
cudaError_t Launch(const CopyPagesParams& p, const SmallLaunch& on) {
  return LaunchCopyPages(p, on.workspace, on.errors, on.stream);
}
cudaError_t Launch(const MergeAttentionParams& p, const SmallLaunch& on) {
  return LaunchMergeAttention(p, on.stream);
}
cudaError_t Launch(const RouteParams& p, const SmallLaunch& on) {
  return LaunchRoute(p, on.errors, on.stream);
}
cudaError_t Launch(const PackParams& p, const SmallLaunch& on) {
  return LaunchPack(p, on.errors, on.stream);
}
cudaError_t Launch(const UnpackParams& p, const SmallLaunch& on) {
  return LaunchUnpack(p, on.stream);
}
cudaError_t Launch(const ReductionParams& p, const SmallLaunch& on) {
  return LaunchReduction(p, on.workspace, on.stream);
}
cudaError_t Launch(const auto& p, const SmallLaunch& on) { return LaunchSmall(p, on); }

template <typename Params>
concept HasVectorKernel = requires(const Params& p) { FitsVectors(p); };

// Whether it is an elementwise op that only the generic kernel has, and only for real numbers.
bool HasOneKernel(const Op& op) {
  const auto* elementwise = GetIf<Elementwise>(&op);
  return elementwise != nullptr && !elementwise->row().in_every_kernel;
}

// Whether the vector kernel would be worth having. Below this size, a launch takes longer than
// either.
bool IsLargeAndFloat(const Op& op) {
  constexpr int64_t kFewestElements = 1 << 18;
  bool is_large = false;
  for (const Operand& operand : Operands(op)) {
    const DType dtype = operand.tensor->dtype;
    if (!operand.is_index && !IsFloat(dtype) && !IsQuantized(dtype) && dtype != DType::kBool)
      return false;
    is_large |= operand.role == Role::kOutput && dtype != DType::kBool &&
                operand.tensor->elements() >= kFewestElements;
  }
  return is_large;
}

template <typename Params>
class OneKernel final : public KernelBackend<Params> {
 public:
  OneKernel(const CudaDevice& device, const OpDefinition& op, bool vectors)
      : KernelBackend<Params>(op), device_(device), vectors_(vectors) {}

  absl::string_view name() const override { return vectors_ ? "fused" : "generic"; }
  Place place() const override { return Place::kDevice; }
  Speed speed() const override { return vectors_ ? Speed::kTuned : Speed::kGeneric; }

  Verdict Check(const Op& op, const CheckContext& /*context*/) const override {
    if (HasOneKernel(op) && IsComplex(Get<Elementwise>(op).common_dtype()))
      return Unsuited("needs real numbers, got ", Name(Get<Elementwise>(op).common_dtype()));
    if constexpr (HasVectorKernel<Params>) {
      constexpr absl::string_view kNeed = "needs floats or quantised bytes, in aligned runs of 8";
      if (vectors_ && !FitsVectors(ParamsOf<Params>(op)))
        return IsLargeAndFloat(op) ? Decline(kNeed) : Unsuited(kNeed);
    }
    return Accept();
  }

  int64_t WorkspaceBytes(const Op& op) const override {
    if constexpr (requires(Params p) { WorkspaceOf(p); }) return WorkspaceOf(ParamsOf<Params>(op));
    return 0;
  }

 private:
  absl::Status RunKernel(const Params& params, const RunContext& context) override {
    return ToStatus(
        Launch(params, {vectors_, context.workspace, context.errors, device_.stream()}));
  }

  const CudaDevice& device_;
  bool vectors_;
};

template <typename Params>
void AddChains(const CudaDevice& device, BackendList& list) {
  for (const OpDefinition* op : AllOps()) {
    if (!op->RunsOn<Params>()) continue;
    if (HasVectorKernel<Params> && !HasOneKernel(op->Prototype()))
      list.push_back(std::make_unique<OneKernel<Params>>(device, *op, /*vectors=*/true));
    list.push_back(std::make_unique<OneKernel<Params>>(device, *op, /*vectors=*/false));
  }
}

template <typename... Params>
void AddAll(const CudaDevice& device, BackendList& list) {
  (AddChains<Params>(device, list), ...);
}

}  // namespace

void AddKernelBackends(const CudaDevice& device, BackendList& list) {
  AddAll<AppendKvParams, MergeAttentionParams, RopeParams, RouteParams, PackParams, UnpackParams,
         RowParams, GatherParams, QuantizeParams, ElementwiseParams, ReductionParams,
         CopyPagesParams>(device, list);
}

}  // namespace kernelserve
