#include "engine/cuda/host/call_backend.h"

#include <algorithm>

#include "kernels/cuda/tensor/values.h"

namespace kernelserve {
namespace {

using host::Call;
using host::ValueRule;

// The workspace starts with the refusal, if the op has rules.
int64_t RefusalBytes(const Call& call) {
  return call.spec().rules != nullptr ? kAllocationAlignment : 0;
}

int64_t RowLength(const Tensor& tensor) { return tensor.rank() == 0 ? 1 : tensor.shape.back(); }

tensor_ops::CheckedTensor Checked(const Tensor& tensor) {
  tensor_ops::CheckedTensor checked{tensor.data, tensor.dtype, tensor.rank()};
  std::ranges::copy(tensor.shape, checked.shape.begin());
  std::ranges::copy(tensor.strides, checked.strides.begin());
  return checked;
}

tensor_ops::ValueCheck CheckOf(const Call& call, const ValueRule& rule) {
  const bool is_by_row = rule.order != ValueRule::kAnyOrder || rule.lengths != nullptr;
  const Tensor values = is_by_row ? call[rule.tensor] : WithoutBroadcast(call[rule.tensor]);
  int64_t rows = 1;
  for (int axis = 0; axis + 1 < values.rank(); ++axis) rows *= values.shape[axis];
  const bool starts_at_zero =
      rule.order == ValueRule::kRisingFromZero || rule.order == ValueRule::kRisingToMost;
  return {.values = Checked(values),
          .lengths = Checked(rule.lengths != nullptr ? call[rule.lengths] : Tensor()),
          .rows = rows,
          .length = RowLength(values),
          .is_dense = values.IsDense(),
          .least = rule.least,
          .most = rule.most,
          .has_exempt = rule.exempt.has_value(),
          .exempt = rule.exempt.value_or(0),
          .is_distinct = rule.order == ValueRule::kDistinct,
          .rises = starts_at_zero || rule.order == ValueRule::kRising,
          .starts_at_zero = starts_at_zero,
          .ends_at_most = rule.order == ValueRule::kRisingToMost,
          .has_bounded_sum = rule.order >= ValueRule::kSumIsMost,
          .least_sum = rule.order == ValueRule::kSumIsMost ? rule.most : -host::kInfinity};
}

class KernelOfCall final : public CallBackend {
 public:
  KernelOfCall(const CudaDevice& device, const CallKernel& kernel)
      : CallBackend(device, kernel.op, kernel.backend, kernel.speed), kernel_(kernel) {}

 private:
  Verdict CheckCall(const Call& call, const CheckContext& context) const override {
    return kernel_.check != nullptr ? kernel_.check(call, context) : Accept();
  }
  int64_t WorkspaceFor(const Call& call) const override {
    return kernel_.workspace != nullptr ? kernel_.workspace(call) : 0;
  }
  absl::Status RunCall(const Call& call, const CallContext& context) override {
    return kernel_.run(call, context);
  }

  CallKernel kernel_;
};

}  // namespace

Verdict CallBackend::Check(const Op& op, const CheckContext& context) const {
  // Each of these values is compared with all before it.
  constexpr int64_t kMostDistinct = 1 << 16;
  const auto& call = Get<Call>(op);
  for (const ValueRule& rule : RulesOf(call)) {
    const int64_t count = call[rule.tensor].elements();
    if (rule.order == ValueRule::kDistinct && count > kMostDistinct)
      return Decline("checks at most ", kMostDistinct, " of ", rule.tensor, ", got ", count);
  }
  return CheckCall(call, context);
}

int64_t CallBackend::WorkspaceBytes(const Op& op) const {
  const auto& call = Get<Call>(op);
  return RefusalBytes(call) + WorkspaceFor(call);
}

absl::Status CallBackend::Run(const Op& op, const RunContext& context) {
  const auto& call = Get<Call>(op);
  auto* const refusal = static_cast<tensor_ops::Refusal*>(context.workspace);
  const int* refused = nullptr;
  const host::ValueRules rules = RulesOf(call);
  for (int place = 0; place < std::ssize(rules); ++place) {
    if (!call[rules[place].tensor].present()) continue;
    tensor_ops::ValueCheck check = CheckOf(call, rules[place]);
    check.place = place;
    check.is_first = refused == nullptr;
    check.refusal = refusal;
    check.errors = context.errors;
    KS_RETURN_IF_ERROR(ToStatus(LaunchValueCheck(check, device_.stream())));
    refused = &refusal->refused;
  }
  void* const workspace = static_cast<std::byte*>(context.workspace) + RefusalBytes(call);
  return RunCall(call, {device_, device_.stream(), workspace, context.errors, refused});
}

void AddCallKernels(std::span<const CallKernel> kernels, const CudaDevice& device,
                    BackendList& list) {
  for (const CallKernel& kernel : kernels)
    list.push_back(std::make_unique<KernelOfCall>(device, kernel));
}

}  // namespace kernelserve
