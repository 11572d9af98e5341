// A host op's reference is its own function, on one thread. The tests hold that to PyTorch.
#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/host/call.h"
#include "engine/ops/op.h"

namespace kernelserve::host {
namespace {

void OnThisThread(int64_t count, int64_t /*elements*/, absl::FunctionRef<void(int64_t)> body) {
  for (int64_t item = 0; item < count; ++item) body(item);
}

// The share of an output's largest value by which a kernel may miss. It covers float32 sums, and
// intermediates that are kept in a 16-bit input's dtype.
double Epsilon(DType dtype) {
  if (dtype == DType::kBFloat16) return 0x1p-6;
  if (dtype == DType::kFloat16) return 0x1p-9;
  return RealPartOf(dtype) == DType::kFloat32 ? 1e-4 : 1e-10;
}

// The epsilon of the coarsest float among the operands.
double EpsilonOf(const Call& call) {
  double epsilon = 0;
  for (const kernelserve::Operand& operand : Operands(call)) {
    if (KindOf(operand.tensor->dtype) > DTypeKind::kInteger)
      epsilon = std::max(epsilon, Epsilon(operand.tensor->dtype));
  }
  return epsilon;
}

absl::Status Compare(const char* name, const Line& got, const Line& want, double epsilon) {
  const bool is_exact = KindOf(want.dtype()) <= DTypeKind::kInteger;
  double largest = 0;
  for (int64_t i = 0; i < want.size() && !is_exact; ++i) {
    const auto value = want.Get<Complex>(i);
    const double size = std::hypot(value.real, value.imaginary);
    if (std::isfinite(size)) largest = std::max(largest, size);
  }
  const double spacing = want.dtype() == DType::kFloat16 ? 0x1p-24 : 0;  // Of its smallest values.
  const auto close = [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= epsilon * largest + spacing;
  };
  const auto matches = [&](int64_t i) {
    if (is_exact) return got.Integer(i) == want.Integer(i);
    const auto a = got.Get<Complex>(i);
    const auto b = want.Get<Complex>(i);
    return close(a.real, b.real) && close(a.imaginary, b.imaginary);
  };
  for (int64_t i = 0; i < want.size(); ++i) {
    if (matches(i)) continue;
    return absl::InternalError(absl::StrCat(name, " holds ", got[i], " at element ", i,
                                            " where the reference has ", want[i]));
  }
  return absl::OkStatus();
}

}  // namespace

void ComputeReference(const Call& call, ErrorRecord& errors) {
  Compute(call, OnThisThread, errors);
}

absl::Status VerifyResults(const Call& call, const VerifyScope& /*scope*/) {
  if (call.spec().verify != nullptr) return call.spec().verify(call);
  Call again = call;  // NOLINT(performance-unnecessary-copy-initialization): its outputs change.
  std::vector<HostTensor> outputs;
  for (const kernelserve::Operand& operand : Operands(again)) {
    if (operand.role == Role::kInput) continue;
    *operand.tensor = outputs.emplace_back(operand.tensor->dtype, operand.tensor->shape).view();
    if (operand.role == Role::kUpdate) FillState(*operand.tensor);
  }
  ErrorRecord errors;
  ComputeReference(again, errors);
  if (!errors.clear()) return BadValue(again, errors);
  const double epsilon = EpsilonOf(call);
  for (const Argument& argument : call.spec().arguments) {
    const bool is_written =
        argument.kind == Argument::kOutput || argument.kind == Argument::kUpdate;
    if (!is_written || !call[argument.name].present()) continue;
    KS_RETURN_IF_ERROR(
        Compare(argument.name, Line(call[argument.name]), Line(again[argument.name]), epsilon));
  }
  return absl::OkStatus();
}

}  // namespace kernelserve::host
