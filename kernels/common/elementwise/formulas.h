#pragma once

// Every elementwise formula, and the code that runs one on any device.
#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "kernels/common/elementwise/activations.h"
#include "kernels/common/elementwise/binary.h"
#include "kernels/common/elementwise/conversions.h"
#include "kernels/common/elementwise/logic.h"
#include "kernels/common/elementwise/ternary.h"
#include "kernels/common/elementwise/unary.h"

namespace kernelserve {

using ElementwiseFormulas =
    JoinedFormulas<formulas::Conversions, formulas::Unary, formulas::Activations, formulas::Binary,
                   formulas::Logic, formulas::Ternary>;

template <typename Formula>
inline constexpr int kInputsOf = Formula::kRow.input_count();

template <typename Formula>
inline constexpr int kAttributesOf = Formula::kRow.attribute_count();

template <typename Formula>
concept DividesIntegers = requires { &Formula::DividesByZero; };

// Most conversions have no name.
template <typename Formula>
inline constexpr bool kInEveryKernel =
    Formula::kRow.name == nullptr || Formula::kRow.in_every_kernel;

// For the host.
inline bool IsInEveryKernel(int formula) {
  static constexpr auto kById = ElementwiseFormulas::Table(
      []<typename Formula>(Formula /*formula*/) { return kInEveryKernel<Formula>; });
  return kById[formula];
}

template <typename Formula>
inline constexpr bool kTakesDType = Formula::kRow.takes_dtype;

template <typename Formula, typename T>
inline constexpr bool kNeedsTheHost = std::is_same_v<T, Complex> && !kInEveryKernel<Formula>;

// Whether the formula is ever computed in T.
template <typename Formula, typename T>
inline constexpr bool kComputesIn =
    std::is_base_of_v<formulas::InFloat32, Formula>
        ? std::is_same_v<T, float>
        : (Formula::kRow.kinds & (std::is_same_v<T, int64_t>   ? kBools | kIntegers
                                  : std::is_same_v<T, Complex> ? kComplexes
                                                               : kFloats)) != 0;

template <typename Formula, typename T, typename... Arguments>
KS_HOST_DEVICE T Evaluate([[maybe_unused]] DType common, Arguments... arguments) {
  if constexpr (kNeedsTheHost<Formula, T>) {
    const auto result = Evaluate<Formula, std::complex<double>>(
        common, std::complex<double>(arguments.real, arguments.imaginary)...);
    return {result.real(), result.imag()};
  } else if constexpr (kTakesDType<Formula>) {
    return static_cast<T>(Formula::Apply(common, arguments...));
  } else {
    return static_cast<T>(Formula::Apply(arguments...));
  }
}

// `input(i)` gives the formula's input i, and `attribute(i)` likewise. With `errors`, inputs that
// it refuses are reported there, and give 0.
template <typename Formula, typename T, typename Input, typename Attribute>
KS_HOST_DEVICE T ApplyFormula(Input input, Attribute attribute, ErrorRecord* errors = nullptr,
                              DType common = DType::kFloat32) {
  const auto apply = [&]<size_t... kInputs, size_t... kAttributes>(
                         std::index_sequence<kInputs...> /*inputs*/,
                         std::index_sequence<kAttributes...> /*attributes*/) -> T {
    if constexpr (std::is_integral_v<T> && DividesIntegers<Formula>) {
      if (Formula::DividesByZero(input(kInputs)...)) {
        if (errors != nullptr) errors->Report(ValueError::kDivisionByZero, 0);
        return 0;
      }
    }
    return Evaluate<Formula, T>(common, T{input(kInputs)}..., T{attribute(kAttributes)}...);
  };
  return apply(std::make_index_sequence<kInputsOf<Formula>>(),
               std::make_index_sequence<kAttributesOf<Formula>>());
}

template <typename T, typename Place>
KS_HOST_DEVICE void StoreRun(const ElementwiseParams& p, const Place& place, int length,
                             std::array<T, StridedLoop::kRun>& results) {
  const StridedLoop& loop = p.loop;
  const StridedView& out = loop.out;
  if (IsSubByte(out.dtype)) {  // A run owns its bytes.
    const int bits = ElementBits(out.dtype);
    uint32_t codes = 0;
    for (int i = 0; i < length; ++i)
      codes |= SubByteCode(out.dtype, OnTheWayTo(out.dtype, results[i])) << i * bits;
    for (int byte = 0; byte * 8 < length * bits; ++byte)
      static_cast<uint8_t*>(out.data)[loop.OutOffset(place) * bits / 8 + byte] = codes >> 8 * byte;
    return;
  }
  for (int i = 0; i < length; ++i) {
    if constexpr (std::is_integral_v<T>) {
      if (p.common != DType::kNone) results[i] = Wrapped(p.common, results[i]);
    }
    StoreAs(out.dtype, out.data, loop.OutOffset(place, i), results[i]);
  }
}

// Computes one run, for any dtypes and strides. T is the type of `p.arithmetic`. The formulas
// that are in every kernel have a copy of their own, so that the others cost them no registers.
template <typename T, bool kHasThoseInEveryKernel>
KS_HOST_DEVICE void ComputeRun(const ElementwiseParams& p, int64_t run, ErrorRecord& errors) {
  const StridedLoop& loop = p.loop;
  const auto place = loop.Locate<kMostElementwiseInputs>(run);
  const int length = loop.Length(place);
  const bool has_groups = !kHasThoseInEveryKernel && std::is_same_v<T, float> && loop.HasGroups();
  std::array<std::array<T, StridedLoop::kRun>, kMostElementwiseInputs> values;
  for (int input = 0; input < p.inputs; ++input) {
    const StridedView& view = loop.inputs[input];
    const bool narrows = p.common != DType::kNone && view.dtype != p.common;
    for (int i = 0; i < length; ++i) {
      if (view.dtype == DType::kNone) {
        values[input][i] = p.numbers[input].As<T>();
        continue;
      }
      const T value = LoadAs<T>(
          view.dtype, view.data,
          has_groups && input > 0 ? loop.GroupOffset(run, input, i) : loop.Offset(place, input, i));
      values[input][i] = narrows ? Narrowed(p.common, value) : value;
    }
  }

  std::array<T, StridedLoop::kRun>& results = values[0];
  const auto apply = [&]<typename Formula>(Formula /*formula*/, int i) {
    results[i] = ApplyFormula<Formula, T>(
        [&](size_t input) { return values[input][i]; },
        [&](size_t attribute) { return Convert<T>(p.attributes[attribute]); }, &errors, p.common);
  };
  VisitFormula<ElementwiseFormulas>(p.formula, [&]<typename Formula>(Formula formula) {
    if constexpr (!kComputesIn<Formula, T> || kInEveryKernel<Formula> != kHasThoseInEveryKernel) {
      return;
    } else if constexpr (kHasThoseInEveryKernel) {
      for (int i = 0; i < length; ++i) apply(formula, i);
    } else {
#ifdef __CUDA_ARCH__
#pragma unroll 1  // Copies of so many formulas would make the kernel several times as large.
#endif
      for (int i = 0; i < length; ++i) apply(formula, i);
    }
  });

  StoreRun(p, place, length, results);
}

}  // namespace kernelserve
