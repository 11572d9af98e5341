#pragma once

// Marks a function that both CPU and CUDA kernels call.
#ifdef __CUDACC__
#define KS_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define KS_HOST_DEVICE inline
#endif

// Keeps a GPU thread's small arrays in registers.
#ifdef __CUDA_ARCH__
#define KS_UNROLL _Pragma("unroll")
#else
#define KS_UNROLL
#endif

namespace kernelserve {

template <typename T>
KS_HOST_DEVICE constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
KS_HOST_DEVICE constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace kernelserve
