#pragma once

#include <cmath>
#include <numbers>

#include "kernels/common/numeric/activation.h"

namespace kernelserve {

// The derivative of an activation other than kNone.
template <typename T>
KS_HOST_DEVICE T Slope(Activation activation, T x) {
  constexpr T kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kCubic = 0.044715;
  if (activation == Activation::kRelu) return x <= 0 ? 0 : 1;
  if (activation == Activation::kGelu) {
    const T density = kRootOfTwoOverPi * std::exp(-x * x / 2);
    return (std::erfc(-x * (std::numbers::sqrt2_v<T> / 2)) + x * density) / 2;
  }
  // The others are sigmoid(z), or x times it.
  const bool is_cubic = activation == Activation::kGeluTanh;
  const T z = is_cubic ? 2 * kRootOfTwoOverPi * (x + kCubic * x * x * x) : x;
  const T rise = is_cubic ? 2 * kRootOfTwoOverPi * (1 + 3 * kCubic * x * x) : 1;
  const T small = std::exp(-std::abs(z)), larger = 1 / (1 + small), smaller = small * larger;
  if (activation == Activation::kSigmoid) return larger * smaller;
  return z < 0 ? smaller * (1 + x * larger * rise) : larger * (1 + x * smaller * rise);
}

}  // namespace kernelserve
