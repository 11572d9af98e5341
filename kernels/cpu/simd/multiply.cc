#include "kernels/cpu/simd/multiply.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/multiply.cc"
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

// The sums, one row of b and one value of a must fit in the registers: AVX2 has 16, others 32.
constexpr int kWidestTile = HWY_TARGET == HWY_AVX2 ? 2 : 4;

// kRows x kVectors sums stay in registers for the whole depth. The loops over them must unroll.
template <int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const BlockProduct& product, int first_row, int64_t first_column) {
  std::array<std::array<Vector, kVectors>, kRows> sums;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);

  const float* a = product.a + first_row * product.a_row_stride;
  const float* b = product.b + first_column;
  for (int k = 0; k < product.depth; ++k, a += product.a_depth_stride, b += product.b_stride) {
    std::array<Vector, kVectors> b_row;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) b_row[v] = hn::LoadU(kFloats, b + v * kLanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = hn::Set(kFloats, a[row * product.a_row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(factor, b_row[v], sums[row][v]);
    }
  }

  const int64_t c_stride = product.c_stride;
  const bool accumulate = product.accumulate;
  float* c = product.c + first_row * c_stride + first_column;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    float* to = c + i / kVectors * c_stride + i % kVectors * kLanes;
    const Vector sum = sums[i / kVectors][i % kVectors];
    hn::StoreU(accumulate ? hn::Add(sum, hn::LoadU(kFloats, to)) : sum, kFloats, to);
  }
}

// Covers the rows from `row` on with the tallest tiles that fit.
template <int kRows, int kVectors>
void MultiplyRows(const BlockProduct& product, int row, int64_t column) {
  for (; row + kRows <= product.rows; row += kRows) {
    MultiplyTile<kRows, kVectors>(product, row, column);
  }
  if constexpr (kRows > 1)
    MultiplyRows<(kRows > 2 ? kRows - 2 : 1), kVectors>(product, row, column);
}

// Likewise for the columns. One strip of b stays in the L1 cache while a passes over it.
template <int kVectors>
void MultiplyColumns(const BlockProduct& product, int64_t column) {
  for (; column + kVectors * kLanes <= product.columns; column += kVectors * kLanes) {
    MultiplyRows<kRegisterRows, kVectors>(product, 0, column);
  }
  if constexpr (kVectors > 1) MultiplyColumns<kVectors / 2>(product, column);
}

void MultiplyVectors(const BlockProduct& product) { MultiplyColumns<kWidestTile>(product, 0); }

float DotVectors(const float* left, const float* right, int count) {
  constexpr int kChains = 4;  // Hides the latency of each addition.
  std::array<Vector, kChains> sums = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats),
                                      hn::Zero(kFloats)};
  int64_t i = 0;
  while (i + kChains * kLanes <= count) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain, i += kLanes) {
      sums[chain] =
          hn::MulAdd(hn::LoadU(kFloats, left + i), hn::LoadU(kFloats, right + i), sums[chain]);
    }
  }
  const Vector lanes = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  float sum = hn::GetLane(hn::SumOfLanes(kFloats, lanes));
  for (; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

void AddScaledVectors(float* values, float factor, const float* addend, int count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector sum = hn::MulAdd(hn::Set(kFloats, factor), hn::LoadU(kFloats, addend + i),
                                  hn::LoadU(kFloats, values + i));
    hn::StoreU(sum, kFloats, values + i);
  }
}

void ScaleVectors(float* block, int rows, int columns, const float* factors) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const Vector factor = hn::LoadU(kFloats, factors + column);
    for (int64_t row = 0; row < rows; ++row) {
      float* values = block + row * columns + column;
      hn::StoreU(hn::Mul(hn::LoadU(kFloats, values), factor), kFloats, values);
    }
  }
}

}  // namespace
}  // namespace kernelserve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelserve {

HWY_EXPORT(MultiplyVectors);
void Multiply(const BlockProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyVectors)(product); }

HWY_EXPORT(DotVectors);
float Dot(const float* left, const float* right, int count) {
  return HWY_DYNAMIC_DISPATCH(DotVectors)(left, right, count);
}

HWY_EXPORT(AddScaledVectors);
void AddScaled(float* values, float factor, const float* addend, int count) {
  HWY_DYNAMIC_DISPATCH(AddScaledVectors)(values, factor, addend, count);
}

HWY_EXPORT(ScaleVectors);
void ScaleColumns(float* block, int rows, int columns, const float* factors) {
  HWY_DYNAMIC_DISPATCH(ScaleVectors)(block, rows, columns, factors);
}

}  // namespace kernelserve
#endif
