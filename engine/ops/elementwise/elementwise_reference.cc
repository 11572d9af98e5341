// The reference shares each formula with the kernels, but not their walk through the tensors. The
// tests hold the formulas to PyTorch.
#include <algorithm>
#include <limits>

#include "engine/ops/elementwise/elementwise.h"
#include "kernels/common/elementwise/formulas.h"

namespace kernelserve {
namespace {

// Products of complex numbers round more than once, and a GPU fuses some of those steps.
constexpr double kLeastComplexUlps = 8;

template <typename T>
using Inputs = std::array<T, kMostElementwiseInputs>;

// `value` is the formula's, for an op whose arithmetic is T.
template <typename T, typename Wide>
[[gnu::noinline]] ExactElement WithBound(Wide value, const ElementwiseRow& row, DType common) {
  if constexpr (std::is_integral_v<T>) {
    return {static_cast<long double>(common == DType::kNone ? value : Wrapped(common, value))};
  } else if constexpr (std::is_same_v<T, Complex>) {
    using Limits = std::numeric_limits<double>;
    ExactElement exact{value.real, value.imaginary};
    if (row.result == ElementwiseResult::kBool) return exact;
    exact.tolerance = std::max(row.ulps, kLeastComplexUlps) *
                      (exact.size() * Limits::epsilon() + Limits::denorm_min());
    return exact;
  } else {
    using Limits = std::numeric_limits<T>;
    const long double size = std::max<long double>(std::abs(value), row.error_floor);
    return {.real = value,
            .tolerance = row.ulps * (size * Limits::epsilon() + Limits::denorm_min())};
  }
}

template <typename Formula, typename T>
ExactElement Compute(const ElementwiseParams& p, const Inputs<T>& inputs, ErrorRecord* errors) {
  // A formula that claims the same bits everywhere is computed just as the kernels do.
  using Wide =
      std::conditional_t<std::is_floating_point_v<T> && Formula::kRow.ulps != 0, long double, T>;
  const Wide value = ApplyFormula<Formula, Wide>(
      [&](size_t input) { return inputs[input]; },
      [&](size_t attribute) { return Convert<T>(p.attributes[attribute]); }, errors, p.common);
  return WithBound<T>(value, Formula::kRow, p.common);
}

template <typename T>
ElementFormula FormulaIn(const ElementwiseParams& p, const Inputs<Tensor>& tensors,
                         ErrorRecord* errors) {
  ExactElement (*compute)(const ElementwiseParams&, const Inputs<T>&, ErrorRecord*) = nullptr;
  VisitFormula<ElementwiseFormulas>(p.formula, [&]<typename Formula>(Formula /*formula*/) {
    if constexpr (kComputesIn<Formula, T>) compute = Compute<Formula, T>;
  });
  return [=](const Dims& index) {
    Inputs<T> inputs = {};
    for (int i = 0; i < p.inputs; ++i) {
      const Tensor& tensor = tensors[i];
      inputs[i] = tensor.present() ? LoadAs<T>(tensor.dtype, tensor.data, OffsetOf(tensor, index))
                                   : p.numbers[i].As<T>();
      if (tensor.present() && p.common != DType::kNone) inputs[i] = Narrowed(p.common, inputs[i]);
    }
    return compute(p, inputs, errors);
  };
}

Inputs<Tensor> TensorsOf(const Elementwise& op) {
  Inputs<Tensor> tensors;
  for (int i = 0; i < op.row().input_count(); ++i) tensors[i] = op.Aligned(i);
  return tensors;
}

}  // namespace

ElementFormula ElementFormulaOf(const ElementwiseParams& p, const Inputs<Tensor>& tensors) {
  return WithType(p.arithmetic,
                  [&]<typename T>(T /*type*/) { return FormulaIn<T>(p, tensors, nullptr); });
}

ElementFormula ElementFormulaOf(const Elementwise& op) {
  return ElementFormulaOf(op.Params(), TensorsOf(op));
}

void CheckValues(const Elementwise& op, ErrorRecord& errors) {
  if (!op.divides_integers()) return;
  const ElementFormula compute = FormulaIn<int64_t>(op.Params(), TensorsOf(op), &errors);
  for (int64_t i = 0, count = op.out.elements(); i < count && errors.clear(); ++i)
    compute(RowPart(op.out, 1, i).start());
}

// A divisor is the second input. Any odd number will do, as none wraps to 0.
void MakePlausible(const Elementwise& op) {
  if (!op.divides_integers()) return;
  const Tensor divisor = WithoutBroadcast(op.inputs[1].tensor);
  for (int64_t i = 0; divisor.present() && i < divisor.elements(); ++i)
    StoreAs(divisor.dtype, divisor.data, i, LoadInteger(divisor.dtype, divisor.data, i) | 1);
}

}  // namespace kernelserve
