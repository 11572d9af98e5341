// Plain loops, which the compiler vectorises once for each instruction set.
#include "kernels/cpu/simd/formulas.h"

#include "kernels/common/elementwise/formulas.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/formulas.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kernelserve::HWY_NAMESPACE {
namespace {

namespace f = formulas;

template <typename... Formulas>
struct Vectorised {
  template <typename Formula>
  static constexpr bool kHas = (std::is_same_v<Formula, Formulas> || ...);
};

using Common =
    Vectorised<f::Copy, f::Scale, f::SiluGate, f::Add, f::Subtract, f::Multiply, f::Div, f::Minimum,
               f::Maximum, f::Exp, f::Log, f::Tanh, f::Abs, f::Neg, f::Reciprocal, f::Square,
               f::Cube, f::Sqrt, f::Rsqrt, f::Sigmoid, f::Relu, f::Relu6, f::LeakyRelu, f::Gelu,
               f::GeluTanh, f::Silu, f::Hardswish, f::Hardsigmoid, f::Hardtanh, f::Eq, f::Ne, f::Gt,
               f::Ge, f::Lt, f::Le, f::Where, f::Clamp, f::MaskedFill>;

template <typename Formula, size_t... kInputs, size_t... kAttributes>
HWY_INLINE void Loop(const float* const* inputs, const float* attributes, float* HWY_RESTRICT out,
                     int count, std::index_sequence<kInputs...> /*inputs*/,
                     std::index_sequence<kAttributes...> /*attributes*/) {
  const std::array lines = {inputs[kInputs]...};
  [[maybe_unused]] const std::array<float, sizeof...(kAttributes)> values = {
      attributes[kAttributes]...};
  for (int i = 0; i < count; ++i)
    out[i] = static_cast<float>(Formula::Apply(lines[kInputs][i]..., values[kAttributes]...));
}

template <typename Formula>
HWY_FLATTEN void ApplyToLine(const float* const* inputs, const float* attributes, float* out,
                             int count) {
  Loop<Formula>(inputs, attributes, out, count, std::make_index_sequence<kInputsOf<Formula>>(),
                std::make_index_sequence<kAttributesOf<Formula>>());
}

template <typename Formula>
constexpr LineFormula LineFormulaOf() {
  // The others mostly call the C library, so one copy of each will do.
  constexpr bool kIsPlain = kComputesIn<Formula, float> && !kTakesDType<Formula> &&
                            !std::is_base_of_v<f::InFloat32, Formula>;
  if constexpr (Common::kHas<Formula> || (kIsPlain && HWY_TARGET == HWY_STATIC_TARGET))
    return ApplyToLine<Formula>;
  return nullptr;
}

template <typename... Formulas>
constexpr std::array<LineFormula, sizeof...(Formulas)> TableOf(FormulaList<Formulas...> /*list*/) {
  return {LineFormulaOf<Formulas>()...};
}

LineFormula FormulaById(int formula) {
  static constexpr auto kById = TableOf(ElementwiseFormulas());
  return kById[formula];
}

using Term = ReductionRule::Term;
using Combiner = ReductionRule::Combiner;

// A kPower of 0 takes the values as they are.
template <Combiner kCombiner, int kPower>
HWY_FLATTEN void ReduceLines(const float* values, int rows, int columns,
                             double* HWY_RESTRICT totals) {
  constexpr ReductionRule kRule{.combiner = kCombiner};
  for (int row = 0; row < rows; ++row, values += columns) {
    for (int i = 0; i < columns; ++i) {
      const double x = values[i];
      totals[i] = kRule.Combine(totals[i], kPower == 0 ? x : kPower == 1 ? std::abs(x) : x * x);
    }
  }
}

LineReduction ReductionByRule(const ReductionRule& rule) {
  if (rule.term == Term::kValue) {
    if (rule.combiner == Combiner::kLargest) return ReduceLines<Combiner::kLargest, 0>;
    if (rule.combiner == Combiner::kSmallest) return ReduceLines<Combiner::kSmallest, 0>;
    return rule.combiner == Combiner::kSum ? ReduceLines<Combiner::kSum, 0> : nullptr;
  }
  if (rule.term != Term::kPowerOfSize || rule.combiner != Combiner::kSum) return nullptr;
  if (rule.power == 1) return ReduceLines<Combiner::kSum, 1>;
  return rule.power == 2 ? ReduceLines<Combiner::kSum, 2> : nullptr;
}

// FloatToFloat16, with no branch.
HWY_INLINE uint16_t ToFloat16(float value) {
  const auto all = std::bit_cast<uint32_t>(value);
  const uint32_t size = all & 0x7FFFFFFF;
  const uint32_t normal = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  // Beside a half, the last place is that of a subnormal float16.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - 0x3F000000;
  const uint32_t finite = size < (113U << 23) ? subnormal : std::min(normal, 0x7C00U);
  return static_cast<uint16_t>((all >> 16 & 0x8000) | (size > 0x7F800000 ? 0x7E00 : finite));
}

HWY_FLATTEN void Narrow(const float* HWY_RESTRICT from, DType dtype, void* to, int count) {
  auto* const halves = static_cast<uint16_t*>(to);
  if (dtype == DType::kBool) {
    for (int i = 0; i < count; ++i) static_cast<uint8_t*>(to)[i] = from[i] != 0 ? 1 : 0;
  } else if (dtype == DType::kFloat16) {
    for (int i = 0; i < count; ++i) halves[i] = ToFloat16(from[i]);
  } else {
    for (int i = 0; i < count; ++i) halves[i] = FloatToBFloat16(from[i]);
  }
}

}  // namespace
}  // namespace kernelserve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelserve {

HWY_EXPORT(FormulaById);
LineFormula FindLineFormula(int formula) {
  const LineFormula best = HWY_DYNAMIC_DISPATCH(FormulaById)(formula);
  return best != nullptr ? best : HWY_STATIC_DISPATCH(FormulaById)(formula);
}

HWY_EXPORT(ReductionByRule);
LineReduction FindLineReduction(const ReductionRule& rule) {
  return HWY_DYNAMIC_DISPATCH(ReductionByRule)(rule);
}

HWY_EXPORT(Narrow);
void NarrowLine(const float* from, DType dtype, void* to, int count) {
  HWY_DYNAMIC_DISPATCH(Narrow)(from, dtype, to, count);
}

}  // namespace kernelserve
#endif
