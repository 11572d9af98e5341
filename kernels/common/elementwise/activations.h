#pragma once

#include "kernels/common/elementwise/unary.h"

namespace kernelserve::formulas {

// For an activation that takes floats alone. Its tail toward 0 may pass through numbers too small
// to keep all their bits, so errors are measured against no less than 1e-30.
constexpr ElementwiseRow ActivationRow(const char* name, const char* summary, double ulps,
                                       ElementwiseAttribute first = {},
                                       ElementwiseAttribute second = {}) {
  return {.name = name,
          .summary = summary,
          .attributes = {first, second},
          .refuses_integers = true,
          .ulps = ulps,
          .error_floor = 1e-30};
}

// Where exp takes a rounded argument, that rounding error is multiplied by the argument.
inline constexpr double kUlpsOfATail = 256;

struct Sigmoid {
  static constexpr ElementwiseRow kRow = AnalyticRow("sigmoid", "1 / (1 + exp(-x))");

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    if constexpr (kIsComplex<T>) {
      return 1.0 / (1.0 + exp(-x));
    } else {
      // exp(-x) would overflow while the result is still above 0.
      const T small = Exponential(-fabs(x));
      return Quotient(x < 0 ? small : 1, 1 + small);
    }
  }
};

struct Relu {
  static constexpr ElementwiseRow kRow = ExactRow("relu", "max(x, 0)");
  KS_HOST_DEVICE static auto Apply(auto x) { return x < 0 ? 0 : x; }
};

struct Relu6 {
  static constexpr ElementwiseRow kRow = ExactRow("relu6", "x, clamped from 0 to 6");
  KS_HOST_DEVICE static auto Apply(auto x) { return x < 0 ? 0 : x > 6 ? 6 : x; }
};

struct LeakyRelu {
  static constexpr ElementwiseRow kRow = ActivationRow(
      "leaky_relu", "x above 0, and otherwise negative_slope * x", 0, {"negative_slope", 0.01});
  KS_HOST_DEVICE static auto Apply(auto x, auto slope) { return x > 0 ? x : x * slope; }
};

struct Prelu : LeakyRelu {
  static constexpr ElementwiseRow kRow{
      .name = "prelu",
      .summary = "x above 0, and otherwise x times its channel's weight",
      .inputs = {{{"input"}, {.name = "weight", .is_per_channel = true}}},
      .refuses_integers = true,
      .refuses_mixes = true,
      .ulps = 0};
};

struct Elu {
  static constexpr ElementwiseRow kRow =
      ActivationRow("elu", "x above 0, and otherwise alpha * (exp(x) - 1)", 4, {"alpha", 1});
  KS_HOST_DEVICE static auto Apply(auto x, auto alpha) { return x > 0 ? x : alpha * expm1(x); }
};

struct Selu {
  static constexpr ElementwiseRow kRow = ActivationRow("selu", "1.0507 * elu(x, 1.6733)", 4);

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    return static_cast<T>(1.0507009873554805) * Elu::Apply(x, static_cast<T>(1.6732632423543772));
  }
};

constexpr ElementwiseRow GeluRow(const char* approximate = nullptr) {
  ElementwiseRow row =
      ActivationRow("gelu", "x times the normal distribution's CDF, or that approximated with tanh",
                    kUlpsOfATail);
  row.mode = {"approximate", approximate, "none"};
  return row;
}

// Both avoid the usual 1 + erf and 1 + tanh, which cancel for negative x.
struct Gelu {
  static constexpr ElementwiseRow kRow = GeluRow();

  KS_HOST_DEVICE static float Apply(float x) { return x * NormalCdf(x); }

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    return x / 2 * erfc(x * static_cast<T>(-std::numbers::sqrt2 / 2));
  }
};

struct GeluTanh {
  static constexpr ElementwiseRow kRow = GeluRow("tanh");

  KS_HOST_DEVICE static float Apply(float x) {
    const float exponent = x * MultiplyAndAdd(x * x, -0.0713548163F, -1.59576912F);
    return x * RoughReciprocal(1 + RoughExponential(exponent));
  }

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    constexpr auto kFactor = static_cast<T>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    return x * Sigmoid::Apply(kFactor * (x + static_cast<T>(0.044715) * x * x * x));
  }
};

struct Silu {
  static constexpr ElementwiseRow kRow{.name = "silu",
                                       .summary = "x * sigmoid(x)",
                                       .kinds = kFloats | kComplexes,
                                       .refuses_integers = true,
                                       .ulps = 8,
                                       .error_floor = 1e-30};
  KS_HOST_DEVICE static auto Apply(auto x) { return x * Sigmoid::Apply(x); }
};

struct Mish {
  static constexpr ElementwiseRow kRow = ActivationRow("mish", "x * tanh(softplus(x))", 8);
  KS_HOST_DEVICE static auto Apply(auto x) { return x * tanh(log1p(exp(x))); }
};

struct Softplus {
  static constexpr ElementwiseRow kRow = [] {
    ElementwiseRow row = ActivationRow(
        "softplus", "log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold",
        kUlpsOfATail, {"beta", 1}, {"threshold", 20});
    row.takes_dtype = true;
    return row;
  }();

  // It jumps at the threshold, so the reference has to round the product as the kernels do.
  template <typename T>
  KS_HOST_DEVICE static T Apply(DType common, T x, T beta, T threshold) {
    const T scaled = beta * x;
    if ((common == DType::kFloat64 ? scaled : static_cast<float>(scaled)) > threshold) return x;
    return (Relu::Apply(scaled) + log1p(exp(-fabs(scaled)))) / beta;
  }
};

struct Softsign {
  static constexpr ElementwiseRow kRow{.name = "softsign",
                                       .summary = "x / (1 + |x|)",
                                       .kinds = kFloats | kComplexes,
                                       .refuses_bools = true,
                                       .ulps = 0};
  KS_HOST_DEVICE static auto Apply(auto x) { return x / (1 + std::abs(x)); }
};

struct Hardswish {
  static constexpr ElementwiseRow kRow = ActivationRow("hardswish", "x * relu6(x + 3) / 6", 0);
  KS_HOST_DEVICE static auto Apply(auto x) { return x * Relu6::Apply(x + 3) / 6; }
};

struct Hardsigmoid {
  static constexpr ElementwiseRow kRow = ActivationRow("hardsigmoid", "relu6(x + 3) / 6", 0);
  KS_HOST_DEVICE static auto Apply(auto x) { return Relu6::Apply(x + 3) / 6; }
};

struct Hardtanh {
  static constexpr ElementwiseRow kRow{.name = "hardtanh",
                                       .summary = "x, clamped from min_val to max_val",
                                       .attributes = {{{"min_val", -1}, {"max_val", 1}}},
                                       .kinds = kReals,
                                       .ulps = 0};

  static const char* Refusal(const ElementwiseParams& p) {
    return p.attributes[0] <= p.attributes[1] ? nullptr : "min_val must be at most max_val";
  }
  KS_HOST_DEVICE static auto Apply(auto x, auto least, auto most) {
    return x < least ? least : x > most ? most : x;
  }
};

struct Hardshrink {
  static constexpr ElementwiseRow kRow{.name = "hardshrink",
                                       .summary = "0 where |x| is at most lambd, and otherwise x",
                                       .attributes = {{{"lambd", 0.5}}},
                                       .refuses_integers = true,
                                       .rounds_numbers = true,
                                       .ulps = 0};
  KS_HOST_DEVICE static auto Apply(auto x, auto lambd) { return fabs(x) <= lambd ? 0 : x; }
};

struct Softshrink {
  static constexpr ElementwiseRow kRow =
      ActivationRow("softshrink", "x, moved toward 0 by at most lambd", 0, {"lambd", 0.5});

  static const char* Refusal(const ElementwiseParams& p) {
    const double lambd = Narrowed(p.common, p.attributes[0]);
    return lambd >= 0 && isfinite(lambd) ? nullptr
                                         : "it must be 0 or more, and finite in the input's dtype";
  }
  KS_HOST_DEVICE static auto Apply(auto x, auto lambd) {
    return fabs(x) <= lambd ? 0 : x - copysign(lambd, x);
  }
};

struct Tanhshrink {
  static constexpr ElementwiseRow kRow{.name = "tanhshrink",
                                       .summary = "x - tanh(x)",
                                       .kinds = kFloats | kComplexes,
                                       .refuses_bools = true,
                                       .ulps = 8};

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    if (!(std::abs(x) < 1)) return x - tanh(x);
    // Near 0 that cancels. Lambert's continued fraction has tanh(x) = x / (1 + rest).
    T rest{0};
    for (int odd = 21; odd > 1; odd -= 2) rest = x * x / (static_cast<T>(odd) + rest);
    return x * rest / (T{1} + rest);
  }
};

struct Threshold {
  static constexpr ElementwiseRow kRow{
      .name = "threshold",
      .summary = "value where x is at most the threshold, and otherwise x",
      .attributes = {{{"threshold", ElementwiseAttribute::kRequired},
                      {"value", ElementwiseAttribute::kRequired}}},
      .kinds = kReals,
      .ulps = 0};
  KS_HOST_DEVICE static auto Apply(auto x, auto threshold, auto value) {
    return x <= threshold ? value : x;
  }
};

using Activations = FormulaList<Sigmoid, Relu, Relu6, LeakyRelu, Prelu, Elu, Selu, Gelu, GeluTanh,
                                Silu, Mish, Softplus, Softsign, Hardswish, Hardsigmoid, Hardtanh,
                                Hardshrink, Softshrink, Tanhshrink, Threshold>;

}  // namespace kernelserve::formulas
