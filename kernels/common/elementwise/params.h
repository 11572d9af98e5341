#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/common/elementwise/loop.h"
#include "kernels/common/numeric/typed_element.h"
#include "kernels/common/params/value_error.h"

namespace kernelserve {

inline constexpr int kMostElementwiseAttributes = 3;

// The first ids in the list of formulas, for the ops that have rules of their own.
enum FormulaId : uint8_t {
  kCopyFormula,
  kScaleFormula,
  kGateFormula,
  kSiluGateFormula,
  kQuantizeFormula,
  kDequantizeFormula,
  kDequantizeBitFormula,
  kQuantizeAffineFormula,
  kDequantizeAffineFormula,
  kFakeQuantizeFormula,
  kFirstTableFormula,
};

// out = formula(inputs..., attributes...), for each element.
struct ElementwiseParams {
  StridedLoop loop;
  int formula = kCopyFormula;
  int inputs = 1;
  Arithmetic arithmetic = Arithmetic::kFloat;

  // If set, tensors are cast to it as they are read, and integer results wrap. Otherwise they
  // saturate.
  DType common = DType::kNone;

  std::array<Number, kMostElementwiseInputs> numbers;  // For inputs that are no tensors.
  std::array<double, kMostElementwiseAttributes> attributes = {};
};

// out = cast(x / scale), where each scale is the largest size among its elements over `limit`.
struct QuantizeParams {
  ElementwiseParams divide;
  float limit = 0;  // 0 if the scales are given, or `range` finds them.

  // Writes every scale once, where `divide` meets it for each element. Its input is the zero
  // points, if those are found.
  StridedLoop scales;

  // For the formulas that take zero points: the codes that found scales span. Unset if both are 0.
  struct {
    float least = 0, most = 0;
  } range;

  // The bits of the largest size in a run. They order as integers, with NaN on top.
  KS_HOST_DEVICE uint32_t LargestIn(const StridedLoop::Place<2>& place) const {
    const StridedLoop& loop = divide.loop;
    uint32_t largest = 0;
    for (int i = 0; i < loop.Length(place); ++i) {
      const float value =
          LoadFloat(loop.inputs[0].dtype, loop.inputs[0].data, loop.Offset(place, 0, i));
      largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7FFFFFFF);
    }
    return largest;
  }

  // The run's scale, while it holds those bits.
  KS_HOST_DEVICE uint32_t* LargestSoFar(const StridedLoop::Place<2>& place) const {
    return static_cast<uint32_t*>(divide.loop.inputs[StridedLoop::kScales].data) +
           divide.loop.Offset(place, StridedLoop::kScales);
  }

  // Clears a run of scales, or turns them from largest sizes into scales.
  KS_HOST_DEVICE void SetScales(int64_t run, bool clear) const {
    const auto place = scales.Locate<1>(run);
    for (int i = 0; i < scales.Length(place); ++i) {
      float& scale = static_cast<float*>(scales.out.data)[scales.OutOffset(place, i)];
      scale = clear ? 0 : scale / limit == 0 ? 1 : scale / limit;
    }
  }
};

}  // namespace kernelserve
