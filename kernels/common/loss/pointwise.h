#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/common/host_device.h"

namespace kernelserve {

// A loss with a term for each element.
struct PointwiseLoss {
  enum Kind : uint8_t {
    kGiven,  // The input is the term.
    kSquared,
    kAbsolute,
    kSmoothL1,
    kHuber,
    kBinary,
    kBinaryWithLogits,
    kKlDiv,
    kPoisson,
    kGaussian,
    kRanking,
    kHinge,
  };

  Kind kind = kGiven;
  double setting = 0;     // beta, delta, eps or margin
  bool has_logs = false;  // log_target or log_input
  bool is_full = false;

  // `z` is pos_weight, var or input2. A caller may give `kind` as a constant.
  template <typename T>
  KS_HOST_DEVICE T Term(Kind known_kind, T x, T y, T z) const {
    using std::abs, std::exp, std::log, std::log1p;
    constexpr T kTwoPi = 2 * std::numbers::pi_v<T>, kLeastLog = -100;
    const auto given = static_cast<T>(setting);
    const T distance = abs(x - y);
    switch (known_kind) {
      case kGiven:
        break;
      case kSquared:
        return distance * distance;
      case kAbsolute:
        return distance;
      case kSmoothL1:
        return distance < given ? distance * distance * (1 / (2 * given)) : distance - given / 2;
      case kHuber:
        return distance < given ? distance * distance / 2 : (distance - given / 2) * given;
      case kBinary:
        return (y - 1) * AtLeast(log1p(-x), kLeastLog) - y * AtLeast(log(x), kLeastLog);
      case kBinaryWithLogits:
        return BinaryWithLogits(x, y, z);
      case kKlDiv:
        return has_logs ? exp(y) * (y - x) : (y == 0 ? 0 : y * log(y)) - y * x;
      case kPoisson: {
        const T loss = has_logs ? exp(x) - y * x : x - y * log(x + given);
        return !is_full || y <= 1 ? loss : loss + y * log(y) - y + log(kTwoPi * y) / 2;
      }
      case kGaussian:
        z = AtLeast(z, given);
        return (log(z) + distance * distance / z + (is_full ? log(kTwoPi) : 0)) / 2;
      case kRanking:
        return AtLeast(given - y * (x - z), T{0});
      case kHinge:
        return (y != 1 ? AtLeast(given - x, T{0}) : 0) + (y != -1 ? x : 0);
    }
    return x;
  }

  // NaN stays NaN.
  template <typename T>
  static KS_HOST_DEVICE T AtLeast(T value, T least) {
    return value < least ? least : value;
  }

  template <typename T>
  static KS_HOST_DEVICE T BinaryWithLogits(T x, T y, T positive_weight) {
    const T rest = std::log1p(std::exp(-std::abs(x)));
    const T if_false = AtLeast(x, T{0}) + rest, if_true = AtLeast(-x, T{0}) + rest;
    // The same, but the first form does not cancel, and the second has PyTorch's infinities.
    return std::isfinite(x) ? (1 - y) * if_false + positive_weight * y * if_true
                            : (1 - y) * x + (1 + (positive_weight - 1) * y) * if_true;
  }
};

}  // namespace kernelserve
