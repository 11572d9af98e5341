#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/common/numeric/dtype.h"
#include "kernels/common/numeric/philox.h"

namespace kernelserve {

// What the random ops draw from. Element i takes word i % 4 of block i / 4 or, if it needs more
// bits, all of block i. So no draw depends on another.
struct Draws {
  uint64_t seed = 0, offset = 0;

  KS_HOST_DEVICE PhiloxWords Block(uint64_t number) const {
    const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
    return Philox(seed, {low(number), low(number >> 32), low(offset), low(offset >> 32)});
  }

  // From 0 and below 1, with no more bits than `dtype` holds, or rounding could give 1.
  static KS_HOST_DEVICE float Uniform(uint32_t word, DType dtype) {
    const int bits = dtype == DType::kFloat32 ? 24 : dtype == DType::kFloat16 ? 11 : 8;
    return static_cast<float>(word & ~0U << (32 - bits)) * 0x1p-32F;
  }

  // Dropout zeroes the elements whose words are below this.
  static uint64_t Threshold(double chance) {
    return static_cast<uint64_t>(std::ceil(chance * 0x1p32));
  }

  static KS_HOST_DEVICE double Gumbel(uint32_t word) {
    return -std::log(-std::log((word + 0.5) * 0x1p-32));
  }

  // The Box-Muller transform. Its steps are ones that every device rounds alike, as its maths
  // library's are not.
  static KS_HOST_DEVICE std::array<float, 2> Normals(uint32_t for_radius, uint32_t for_angle) {
    const float radius =
        std::sqrt(-2 * Logarithm(std::fma(static_cast<float>(for_radius), 0x1p-32F, 0x1p-33F)));
    // The angle is the nearest quarter turn, and at most an eighth more or less.
    const uint32_t quarters = (for_angle + (1U << 29)) >> 30;
    const float rest = static_cast<float>(static_cast<int32_t>(for_angle << 2)) *
                       (std::numbers::pi_v<float> * 0x1p-33F);
    const float square = rest * rest;
    const float sine =
        rest * Series(square, {1, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880});
    const float cosine = Series(square, {1, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320});
    const float signed_radius = quarters >= 2 ? -radius : radius;
    return {signed_radius * (quarters % 2 == 0 ? cosine : -sine),
            signed_radius * (quarters % 2 == 0 ? sine : cosine)};
  }

 private:
  static KS_HOST_DEVICE float Series(float x, const std::array<float, 5>& c) {
    return std::fma(std::fma(std::fma(std::fma(c[4], x, c[3]), x, c[2]), x, c[1]), x, c[0]);
  }

  // Of a normal number above 0, as a power of 2 times something near 1.
  static KS_HOST_DEVICE float Logarithm(float x) {
    constexpr int32_t kRootOfHalf = 0x3F3504F3;
    const int32_t exponent = (std::bit_cast<int32_t>(x) - kRootOfHalf) >> 23;
    const auto near_one = std::bit_cast<float>(std::bit_cast<int32_t>(x) - exponent * (1 << 23));
    const float ratio = (near_one - 1) / (near_one + 1);
    return std::fma(static_cast<float>(exponent), std::numbers::ln2_v<float>,
                    ratio * Series(ratio * ratio, {2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9}));
  }
};

}  // namespace kernelserve
