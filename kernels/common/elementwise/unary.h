#pragma once

#include "kernels/common/elementwise/float32.h"

namespace kernelserve::formulas {

// A function that is defined on complex numbers too, and for which integers become float32.
constexpr ElementwiseRow AnalyticRow(const char* name, const char* summary, double ulps = 4) {
  return {.name = name, .summary = summary, .kinds = kFloats | kComplexes, .ulps = ulps};
}

// One that gives the same bits on every backend, and keeps integers as they are.
constexpr ElementwiseRow ExactRow(const char* name, const char* summary, unsigned kinds = kReals) {
  return {.name = name, .summary = summary, .kinds = kinds, .ulps = 0};
}

constexpr ElementwiseRow PredicateRow(const char* name, const char* summary) {
  return {.name = name,
          .summary = summary,
          .kinds = kAllKinds,
          .result = ElementwiseResult::kBool,
          .ulps = 0};
}

struct Abs {
  static constexpr ElementwiseRow kRow{.name = "abs",
                                       .summary = "|x|",
                                       .kinds = kReals | kComplexes,
                                       .result = ElementwiseResult::kReal,
                                       .ulps = 0};

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    if constexpr (std::is_integral_v<T>) {
      return x < 0 ? 0 - Modular(x) : Modular(x);
    } else {
      return std::abs(x);
    }
  }
};

struct Neg {
  static constexpr ElementwiseRow kRow = ExactRow("neg", "-x", kReals | kComplexes);
  KS_HOST_DEVICE static auto Apply(auto x) { return -Modular(x); }
};

struct Sign {
  static constexpr ElementwiseRow kRow =
      ExactRow("sign", "1 above 0, -1 below it, and otherwise 0", kBools | kReals);
  KS_HOST_DEVICE static int Apply(auto x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }
};

struct Reciprocal {
  static constexpr ElementwiseRow kRow = AnalyticRow("reciprocal", "1 / x", 0);
  KS_HOST_DEVICE static auto Apply(auto x) { return decltype(x){1} / x; }
};

struct Square {
  static constexpr ElementwiseRow kRow = ExactRow("square", "x * x", kReals | kComplexes);
  KS_HOST_DEVICE static auto Apply(auto x) { return Modular(x) * Modular(x); }
};

struct Cube {
  static constexpr ElementwiseRow kRow = ExactRow("cube", "x * x * x", kReals | kComplexes);
  KS_HOST_DEVICE static auto Apply(auto x) { return Modular(x) * Modular(x) * Modular(x); }
};

struct Sqrt {
  static constexpr ElementwiseRow kRow = AnalyticRow("sqrt", "The square root", 0);
  KS_HOST_DEVICE static auto Apply(auto x) { return sqrt(x); }
};

struct Rsqrt {
  static constexpr ElementwiseRow kRow = AnalyticRow("rsqrt", "1 / sqrt(x)");
  KS_HOST_DEVICE static auto Apply(auto x) { return Reciprocal::Apply(sqrt(x)); }
};

struct Cbrt {
  static constexpr ElementwiseRow kRow{.name = "cbrt", .summary = "The real cube root"};
  KS_HOST_DEVICE static auto Apply(auto x) { return cbrt(x); }
};

struct Exp {
  static constexpr ElementwiseRow kRow{.name = "exp",
                                       .summary = "e to the power of each element",
                                       .kinds = kFloats | kComplexes,
                                       .in_every_kernel = true};
  KS_HOST_DEVICE static auto Apply(auto x) { return Exponential(x); }
};

struct Exp2 {
  static constexpr ElementwiseRow kRow = AnalyticRow("exp2", "2 to the power of each element");

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    if constexpr (kIsComplex<T>) {
      return exp(x * std::numbers::ln2);
    } else {
      return exp2(x);
    }
  }
};

struct Expm1 {
  static constexpr ElementwiseRow kRow = AnalyticRow("expm1", "exp(x) - 1, accurate near 0");

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    if constexpr (kIsComplex<T>) {
      return std::abs(x) < 1 ? 2.0 * exp(x / 2.0) * sinh(x / 2.0) : exp(x) - 1.0;
    } else {
      return expm1(x);
    }
  }
};

struct Log {
  static constexpr ElementwiseRow kRow = AnalyticRow("log", "The natural logarithm");
  KS_HOST_DEVICE static auto Apply(auto x) { return Logarithm(x); }
};

struct Log2 {
  static constexpr ElementwiseRow kRow = AnalyticRow("log2", "The logarithm to base 2");

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    if constexpr (kIsComplex<T>) {
      return log(x) / std::numbers::ln2;
    } else {
      return log2(x);
    }
  }
};

struct Log10 {
  static constexpr ElementwiseRow kRow = AnalyticRow("log10", "The logarithm to base 10");
  KS_HOST_DEVICE static auto Apply(auto x) { return log10(x); }
};

struct Log1p {
  static constexpr ElementwiseRow kRow = AnalyticRow("log1p", "log(1 + x), accurate near 0");

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
    if constexpr (kIsComplex<T>) {
      return std::abs(x) < 0.5 ? 2.0 * atanh(x / (x + 2.0)) : log(x + 1.0);
    } else {
      return log1p(x);
    }
  }
};

struct Sin {
  static constexpr ElementwiseRow kRow = AnalyticRow("sin", "The sine, of radians");
  KS_HOST_DEVICE static auto Apply(auto x) { return sin(x); }
};

struct Cos {
  static constexpr ElementwiseRow kRow = AnalyticRow("cos", "The cosine, of radians");
  KS_HOST_DEVICE static auto Apply(auto x) { return cos(x); }
};

struct Tan {
  static constexpr ElementwiseRow kRow = AnalyticRow("tan", "The tangent, of radians", 8);
  KS_HOST_DEVICE static auto Apply(auto x) { return tan(x); }
};

struct Sinh {
  static constexpr ElementwiseRow kRow = AnalyticRow("sinh", "The hyperbolic sine");
  KS_HOST_DEVICE static auto Apply(auto x) { return sinh(x); }
};

struct Cosh {
  static constexpr ElementwiseRow kRow = AnalyticRow("cosh", "The hyperbolic cosine");
  KS_HOST_DEVICE static auto Apply(auto x) { return cosh(x); }
};

struct Tanh {
  static constexpr ElementwiseRow kRow = AnalyticRow("tanh", "The hyperbolic tangent");
  KS_HOST_DEVICE static auto Apply(auto x) { return HyperbolicTangent(x); }
};

struct Asin {
  static constexpr ElementwiseRow kRow = AnalyticRow("asin", "The inverse of sin");
  KS_HOST_DEVICE static auto Apply(auto x) { return asin(x); }
};

struct Acos {
  static constexpr ElementwiseRow kRow = AnalyticRow("acos", "The inverse of cos");
  KS_HOST_DEVICE static auto Apply(auto x) { return acos(x); }
};

struct Atan {
  static constexpr ElementwiseRow kRow = AnalyticRow("atan", "The inverse of tan");
  KS_HOST_DEVICE static auto Apply(auto x) { return atan(x); }
};

struct Asinh {
  static constexpr ElementwiseRow kRow = AnalyticRow("asinh", "The inverse of sinh");
  KS_HOST_DEVICE static auto Apply(auto x) { return asinh(x); }
};

struct Acosh {
  static constexpr ElementwiseRow kRow = AnalyticRow("acosh", "The inverse of cosh", 8);
  KS_HOST_DEVICE static auto Apply(auto x) { return acosh(x); }
};

struct Atanh {
  static constexpr ElementwiseRow kRow = AnalyticRow("atanh", "The inverse of tanh");
  KS_HOST_DEVICE static auto Apply(auto x) { return atanh(x); }
};

struct Floor {
  static constexpr ElementwiseRow kRow = ExactRow("floor", "Rounds down");
  KS_HOST_DEVICE static int64_t Apply(int64_t x) { return x; }
  KS_HOST_DEVICE static auto Apply(auto x) { return floor(x); }
};

struct Ceil {
  static constexpr ElementwiseRow kRow = ExactRow("ceil", "Rounds up");
  KS_HOST_DEVICE static int64_t Apply(int64_t x) { return x; }
  KS_HOST_DEVICE static auto Apply(auto x) { return ceil(x); }
};

struct Round {
  static constexpr ElementwiseRow kRow{
      .name = "round",
      .summary = "Rounds to the nearest, and a tie to even, at some number of decimal places",
      .attributes = {{{"decimals", 0, ElementwiseAttribute::kInteger}}},
      .kinds = kReals,
      .ulps = 0};

  static const char* Refusal(const ElementwiseParams& p) {
    if (IsInteger(p.common) && p.attributes[0] != 0) return "for integers it must be 0";
    return fabs(p.attributes[0]) > 400 ? "it must be from -400 to 400" : nullptr;
  }

  KS_HOST_DEVICE static int64_t Apply(int64_t x, int64_t /*decimals*/) { return x; }

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x, T decimals) {
    // By products, since devices differ in the last bit of pow.
    double power = 1;
    for (int left = static_cast<int>(fabs(decimals)); left > 0; --left) power *= 10;
    const auto factor = static_cast<T>(power);
    return decimals < 0 ? rint(x / factor) * factor : rint(x * factor) / factor;
  }
};

struct Trunc {
  static constexpr ElementwiseRow kRow = ExactRow("trunc", "Rounds toward 0");
  KS_HOST_DEVICE static int64_t Apply(int64_t x) { return x; }
  KS_HOST_DEVICE static auto Apply(auto x) { return trunc(x); }
};

struct Frac {
  static constexpr ElementwiseRow kRow{
      .name = "frac", .summary = "x - trunc(x)", .refuses_integers = true, .ulps = 0};
  KS_HOST_DEVICE static auto Apply(auto x) { return x - trunc(x); }
};

struct Erf {
  static constexpr ElementwiseRow kRow{.name = "erf", .summary = "The error function"};
  KS_HOST_DEVICE static auto Apply(auto x) { return erf(x); }
};

struct Erfc {
  static constexpr ElementwiseRow kRow{.name = "erfc", .summary = "1 - erf(x)", .ulps = 8};
  KS_HOST_DEVICE static auto Apply(auto x) { return erfc(x); }
};

struct Lgamma {
  static constexpr ElementwiseRow kRow{
      .name = "lgamma", .summary = "log |gamma(x)|", .ulps = 16, .error_floor = 1};

  template <typename T>
  KS_HOST_DEVICE static T Apply(T x) {
#ifdef __CUDA_ARCH__
    return lgamma(x);
#else
    int sign = 0;  // Plain lgamma writes it to a global, which threads would race for.
    return static_cast<T>(lgamma_r(static_cast<double>(x), &sign));
#endif
  }
};

struct Logit {
  static constexpr ElementwiseRow kRow{
      .name = "logit",
      .summary = "log(x / (1 - x)). With eps, x is first clamped from eps to 1 - eps.",
      .attributes = {{{"eps", -1, ElementwiseAttribute::kOptional}}},
      .takes_dtype = true,
      .error_floor = 1};

  template <typename T>
  KS_HOST_DEVICE static T Apply(DType dtype, T x, T eps) {
    // The reference, which computes in a wider type, has to clamp to the same bound.
    const T most = dtype == DType::kFloat64 ? static_cast<T>(1 - static_cast<double>(eps))
                                            : static_cast<T>(1 - static_cast<float>(eps));
    if (eps >= 0) x = x < eps ? eps : x > most ? most : x;
    return log(x / (1 - x));
  }
};

struct LogicalNot {
  static constexpr ElementwiseRow kRow = PredicateRow("logical_not", "Whether it is 0");
  KS_HOST_DEVICE static bool Apply(auto x) { return x == decltype(x){0}; }
};

struct BitwiseNot {
  static constexpr ElementwiseRow kRow{.name = "bitwise_not",
                                       .summary = "Flips each bit",
                                       .kinds = kBools | kIntegers,
                                       .takes_dtype = true,
                                       .ulps = 0};
  KS_HOST_DEVICE static int64_t Apply(DType dtype, int64_t x) {
    return dtype == DType::kBool ? 1 - x : ~x;
  }
};

struct IsNan {
  static constexpr ElementwiseRow kRow = PredicateRow("isnan", "Whether it is NaN");
  static bool Apply(std::complex<double> z) { return isnan(z.real()) || isnan(z.imag()); }
  KS_HOST_DEVICE static bool Apply(int64_t /*x*/) { return false; }
  KS_HOST_DEVICE static bool Apply(auto x) { return isnan(x); }
};

struct IsInf {
  static constexpr ElementwiseRow kRow = PredicateRow("isinf", "Whether it is infinite");
  static bool Apply(std::complex<double> z) { return isinf(z.real()) || isinf(z.imag()); }
  KS_HOST_DEVICE static bool Apply(int64_t /*x*/) { return false; }
  KS_HOST_DEVICE static bool Apply(auto x) { return isinf(x); }
};

using Unary = FormulaList<Exp, Abs, Neg, Sign, Reciprocal, Square, Cube, Sqrt, Rsqrt, Cbrt, Exp2,
                          Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Sinh, Cosh, Tanh, Asin,
                          Acos, Atan, Asinh, Acosh, Atanh, Floor, Ceil, Round, Trunc, Frac, Erf,
                          Erfc, Lgamma, Logit, LogicalNot, BitwiseNot, IsNan, IsInf>;

}  // namespace kernelserve::formulas
