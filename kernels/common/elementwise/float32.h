#pragma once

// The functions that models spend most on. In float32 they have no branch or call, so that a CPU's
// compiler vectorises them, and on a GPU they take few enough instructions to keep up with memory.
#include "kernels/common/elementwise/row.h"

namespace kernelserve::formulas {

KS_HOST_DEVICE auto Exponential(auto x) { return exp(x); }
KS_HOST_DEVICE auto Logarithm(auto x) { return log(x); }
KS_HOST_DEVICE auto HyperbolicTangent(auto x) { return tanh(x); }

// For a divisor from 1 to 2, within 2 last places.
KS_HOST_DEVICE auto Quotient(auto dividend, auto divisor) { return dividend / divisor; }

// These two may be 1e-5 off, and give 0 for a subnormal result.
KS_HOST_DEVICE float RoughExponential(float x);
KS_HOST_DEVICE float RoughReciprocal(float x);

#ifdef __CUDA_ARCH__

KS_HOST_DEVICE float Quotient(float dividend, float divisor) {
  return dividend * RoughReciprocal(divisor);
}

KS_HOST_DEVICE float RoughExponential(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}

KS_HOST_DEVICE float RoughReciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#else

// exp(x) = 2^power * (1 + rest)
struct SplitExponential {
  KS_HOST_DEVICE explicit SplitExponential(float x) {
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the lowest bits.
    const float shifted = x * 1.44269504F + kRounder;
    power = static_cast<int32_t>(std::bit_cast<uint32_t>(shifted) - 0x4B400000);
    // ln(2) in two parts, the first so short that its product is exact.
    const float r =
        (x - (shifted - kRounder) * 0.693359375F) + (shifted - kRounder) * 2.12194440e-4F;
    const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
    rest = r + r * r * (0.5F + r * (1.0F / 6 + r * tail));
  }

  KS_HOST_DEVICE static float TwoTo(int32_t power) {
    return std::bit_cast<float>((static_cast<uint32_t>(power) + 127) << 23);
  }

  int32_t power;
  float rest;
};

KS_HOST_DEVICE float Exponential(float x) {
  const float raised = x < -105 ? -105 : x;
  const SplitExponential split(raised > 90 ? 90 : raised);
  const int32_t half = split.power >> 1;  // In two steps, for subnormals and for overflow.
  return (1 + split.rest) * SplitExponential::TwoTo(half) *
         SplitExponential::TwoTo(split.power - half);
}

KS_HOST_DEVICE float HyperbolicTangent(float x) {
  const SplitExponential split(fabsf(x) > 10 ? 20 : 2 * fabsf(x));
  const float scale = SplitExponential::TwoTo(split.power);
  const float less_one = scale * split.rest + (scale - 1);
  return copysignf(less_one / (less_one + 2), x);
}

KS_HOST_DEVICE float Logarithm(float x) {
  constexpr uint32_t kRootOfAHalf = 0x3F3504F3;
  const bool is_tiny = x < 0x1p-126F;
  const uint32_t bits = std::bit_cast<uint32_t>(x * (is_tiny ? 0x1p24F : 1)) - kRootOfAHalf;
  const float power = static_cast<float>(static_cast<int32_t>(bits) >> 23) - (is_tiny ? 24.0F : 0);
  const float f = std::bit_cast<float>((bits & 0x7FFFFF) + kRootOfAHalf) - 1;
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const float s = f / (2 + f);
  const float z = s * s;
  const float series = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
  const float result = power * 0.693359375F + (f - (s * (f - series) + power * 2.12194440e-4F));
  const float of_others = x == 0 ? -kInf : x < 0 ? NAN : x;
  return x > 0 && x < kInf ? result : of_others;
}

KS_HOST_DEVICE float RoughExponential(float x) { return Exponential(x); }
KS_HOST_DEVICE float RoughReciprocal(float x) { return 1 / x; }

#endif

// A GPU has one instruction for it, which a CPU without FMA would call a library for.
KS_HOST_DEVICE float MultiplyAndAdd(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  return fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

// The normal distribution's CDF. The polynomial is a minimax fit of its tail over exp(-x^2 / 2),
// with a relative error of 8.4e-7.
KS_HOST_DEVICE float NormalCdf(float x) {
  const float t = RoughReciprocal(MultiplyAndAdd(fabsf(x), 0.2625F, 1));
  float sum = MultiplyAndAdd(t, -0.0698912535F, 0.210126561F);
  sum = MultiplyAndAdd(t, sum, -0.0834777894F);
  sum = MultiplyAndAdd(t, sum, 0.152431769F);
  sum = MultiplyAndAdd(t, sum, 0.0788669782F);
  sum = MultiplyAndAdd(t, sum, 0.107376837F);
  sum = MultiplyAndAdd(t, sum, 0.104567311F);
  const float tail = t * sum * RoughExponential(-0.5F * x * x);
  return x < 0 ? tail : 1 - tail;
}

}  // namespace kernelserve::formulas
