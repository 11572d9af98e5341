#pragma once

#include "kernels/common/elementwise/float32.h"
#include "kernels/common/numeric/activation.h"

// The formulas of FormulaId. Their ops have rules of their own, in engine/ops/elementwise, so these
// rows say only what the kernels need.
namespace kernelserve::formulas {

struct Copy {
  static constexpr ElementwiseRow kRow{.kinds = kAllKinds};

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    return x;
  }
};

// For formulas that are computed in float32 alone.
struct InFloat32 {
  static constexpr ElementwiseRow kRow{.inputs = {{{"a"}, {"b"}}}};
};

struct Scale : InFloat32 {
  static constexpr ElementwiseRow kRow{.attributes = {{{"alpha"}}}};
  KS_HOST_DEVICE static float Apply(float x, float alpha) { return x * alpha; }
};

struct Gate : InFloat32 {
  static constexpr ElementwiseRow kRow{.inputs = {{{"gate"}, {"up"}}},
                                       .attributes = {{{"limit"}, {"up_offset"}, {"activation"}}}};

  // These two keep NaN.
  KS_HOST_DEVICE static float AtMost(float x, float limit) { return x > limit ? limit : x; }
  KS_HOST_DEVICE static float Up(float up, float limit, float offset) {
    return (up < -limit ? -limit : AtMost(up, limit)) + offset;
  }

  KS_HOST_DEVICE static float Apply(float gate, float up, float limit, float up_offset,
                                    float activation) {
    return Activate(static_cast<Activation>(static_cast<int>(activation)), AtMost(gate, limit)) *
           Up(up, limit, up_offset);
  }
};

// The usual gate, with no branch for each element.
struct SiluGate : InFloat32 {
  static constexpr ElementwiseRow kRow{.inputs = {{{"gate"}, {"up"}}},
                                       .attributes = {{{"limit"}, {"up_offset"}, {"alpha"}}}};
  KS_HOST_DEVICE static float Apply(float gate, float up, float limit, float up_offset,
                                    float alpha) {
    const float x = Gate::AtMost(gate, limit);
    return x / (1 + Exponential(-alpha * x)) * Gate::Up(up, limit, up_offset);
  }
};

struct Quantize : InFloat32 {
  KS_HOST_DEVICE static float Apply(float x, float scale) { return x / scale; }
};

struct Dequantize : InFloat32 {
  KS_HOST_DEVICE static float Apply(float x, float scale) { return x * scale; }
};

struct DequantizeBit : InFloat32 {
  KS_HOST_DEVICE static float Apply(float bit, float scale) { return (2 * bit - 1) * scale; }
};

// These take zero points and groups of any size. `dtype` is the quantised one.
constexpr ElementwiseRow AffineRow(const char* name) {
  return {
      .name = name, .inputs = {{{"x"}, {"scale"}, {"zero_point"}}}, .attributes = {{{"dtype"}}}};
}

struct QuantizeAffine : InFloat32 {
  static constexpr ElementwiseRow kRow = AffineRow("quantize");

  KS_HOST_DEVICE static float Apply(float x, float scale, float zero_point, float dtype) {
    const float steps = x / scale;
    const auto to = static_cast<DType>(static_cast<int>(dtype));
    if (IsFloat8(to) || to == DType::kFloat4E2M1) return steps;
    return (isnan(steps) ? 0 : rintf(steps)) + zero_point;
  }
};

struct DequantizeAffine : InFloat32 {
  static constexpr ElementwiseRow kRow = AffineRow("dequantize");

  KS_HOST_DEVICE static float Apply(float x, float scale, float zero_point, float dtype) {
    const bool is_bit = static_cast<DType>(static_cast<int>(dtype)) == DType::kBit;
    return ((is_bit ? 2 * x - 1 : x) - zero_point) * scale;
  }
};

struct FakeQuantize : InFloat32 {
  static constexpr ElementwiseRow kRow = AffineRow("fake_quantize");

  KS_HOST_DEVICE static float Apply(float x, float scale, float zero_point, float dtype) {
    const float code = QuantizeAffine::Apply(x, scale, zero_point, dtype);
    return (Stored(static_cast<DType>(static_cast<int>(dtype)), code) - zero_point) * scale;
  }

  KS_HOST_DEVICE static float Stored(DType dtype, float code) {
    if (dtype == DType::kUInt8) return RoundAndClamp(code, 0, 255);
    if (dtype == DType::kInt4) return RoundAndClamp(code, -8, 7);
    if (dtype == DType::kFloat4E2M1) return Float4ToFloat(SubByteCode(dtype, code));
    return FromQuantized(dtype, ToQuantized(dtype, code));
  }
};

using Conversions = FormulaList<Copy, Scale, Gate, SiluGate, Quantize, Dequantize, DequantizeBit,
                                QuantizeAffine, DequantizeAffine, FakeQuantize>;
static_assert(Conversions::kSize == kFirstTableFormula);

}  // namespace kernelserve::formulas
