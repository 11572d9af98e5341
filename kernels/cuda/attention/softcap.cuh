#pragma once

#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/attention/softcap.h"

namespace kernelserve {

// factor * tanh(x), given 2 x log2(e), as 1 - 2 / (1 + e^2x). It is off by about 1e-7; the tanh
// instruction is too coarse for float16.
__device__ __forceinline__ float TanhOfExponent(float exponent, float factor = 1) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(1 + FastExp2(exponent)));
  return fmaf(reciprocal, -2 * factor, factor);
}

}  // namespace kernelserve
