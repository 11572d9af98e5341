#include "kernels/cpu/simd/softmax.h"

#include <cmath>
#include <cstdint>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/softmax.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kernelserve::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE Vector All(float value) { return hn::Set(kFloats, value); }

// exp(x) for x <= 89, as 2^n * exp(r) with |r| <= ln(2) / 2. Highway's Exp turns NaN into 0.
HWY_INLINE Vector Exp(Vector x) {
  // Adding this rounds to a whole number, and leaves 2^n's exponent field in the lowest bits.
  const Vector rounder = All(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, All(std::numbers::log2e_v<float>), rounder);
  const Vector n = hn::Sub(shifted, rounder);
  const Vector power =
      hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));

  // ln(2) in two parts, the first so short that its product with n is exact.
  const Vector r = hn::MulAdd(n, All(2.12194440e-4F), hn::MulAdd(n, All(-0.693359375F), x));
  Vector series = All(1.0F / 720);  // The next term is at most 1.2e-7.
  series = hn::MulAdd(series, r, All(1.0F / 120));
  series = hn::MulAdd(series, r, All(1.0F / 24));
  series = hn::MulAdd(series, r, All(1.0F / 6));
  series = hn::MulAdd(series, r, All(0.5F));
  series = hn::MulAdd(series, r, All(1));
  series = hn::MulAdd(series, r, All(1));
  return hn::IfThenZeroElse(hn::Lt(x, All(-87)), hn::Mul(series, power));  // Or it is subnormal.
}

void AdvanceVectors(const SoftmaxTile& tile) {
  const Vector scale = All(tile.scale);
  const int64_t stride = tile.columns;
  const int64_t end = tile.rows * stride;
  for (int64_t column = 0; column < stride; column += kLanes) {
    float* scores = tile.scores + column;
    const Vector old_max = hn::LoadU(kFloats, tile.max + column);
    Vector max = old_max;
    for (int64_t i = 0; i < end; i += stride) max = hn::Max(hn::LoadU(kFloats, scores + i), max);

    // The difference comes before the scale, so that no finite scale can overflow it upwards.
    const Vector shift = hn::IfThenZeroElse(hn::Eq(max, All(-INFINITY)), max);
    Vector sum = hn::Zero(kFloats);
    for (int64_t i = 0; i < end; i += stride) {
      const Vector weight = Exp(hn::Mul(hn::Sub(hn::LoadU(kFloats, scores + i), shift), scale));
      hn::StoreU(weight, kFloats, scores + i);
      sum = hn::Add(sum, weight);
    }
    const Vector rescale = Exp(hn::Mul(hn::Sub(old_max, shift), scale));
    sum = hn::MulAdd(hn::LoadU(kFloats, tile.sum + column), rescale, sum);
    hn::StoreU(max, kFloats, tile.max + column);
    hn::StoreU(sum, kFloats, tile.sum + column);
    hn::StoreU(rescale, kFloats, tile.rescale + column);
  }
}

void ExponentiateVectors(float* values, int count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(Exp(hn::LoadU(kFloats, values + i)), kFloats, values + i);
  }
}

float LargestOfVectors(const float* values, int count) {
  Vector max = All(-INFINITY);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector value = hn::LoadU(kFloats, values + i);
    max = hn::Max(max, hn::IfThenElse(hn::IsNaN(value), All(INFINITY), value));
  }
  return hn::GetLane(hn::MaxOfLanes(kFloats, max));
}

int KeepVectors(float* values, int count, float low, float high) {
  size_t kept = 0;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector value = hn::LoadU(kFloats, values + i);
    const auto inside = hn::And(hn::Ge(value, All(low)), hn::Le(value, All(high)));
    if (hn::AllFalse(kFloats, inside)) continue;
    kept += hn::CompressStore(value, inside, kFloats, values + kept);
  }
  return static_cast<int>(kept);
}

}  // namespace
}  // namespace kernelserve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelserve {

HWY_EXPORT(AdvanceVectors);
void AdvanceSoftmax(const SoftmaxTile& tile) { HWY_DYNAMIC_DISPATCH(AdvanceVectors)(tile); }

HWY_EXPORT(ExponentiateVectors);
void Exponentiate(float* values, int count) {
  HWY_DYNAMIC_DISPATCH(ExponentiateVectors)(values, count);
}

HWY_EXPORT(LargestOfVectors);
float Largest(const float* values, int count) {
  return HWY_DYNAMIC_DISPATCH(LargestOfVectors)(values, count);
}

HWY_EXPORT(KeepVectors);
int KeepBetween(float* values, int count, float low, float high) {
  return HWY_DYNAMIC_DISPATCH(KeepVectors)(values, count, low, high);
}

}  // namespace kernelserve
#endif
