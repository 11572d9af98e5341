#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/common/dtype.h"
#include "kernels/common/host_device.h"

namespace kernelserve {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Float elements whose dtype is known only at run time. The branch is uniform, and it saves a
// template instance for each mix of dtypes.
__device__ __forceinline__ float LoadFloat(DType dtype, const void* data, int64_t index) {
  if (dtype == DType::kFloat32) return static_cast<const float*>(data)[index];
  if (dtype == DType::kFloat16) return __half2float(static_cast<const __half*>(data)[index]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[index]);
}

__device__ __forceinline__ void StoreFloat(DType dtype, void* data, int64_t index, float value) {
  if (dtype == DType::kFloat32) {
    static_cast<float*>(data)[index] = value;
  } else if (dtype == DType::kFloat16) {
    static_cast<__half*>(data)[index] = __float2half_rn(value);
  } else {
    static_cast<__nv_bfloat16*>(data)[index] = __float2bfloat16_rn(value);
  }
}

// Combines `value` over each aligned group of kLanes lanes; all of them get the result.
template <int kLanes, typename T, typename Combine>
__device__ __forceinline__ T ReduceLanes(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

template <int kLanes>
__device__ __forceinline__ float MaxOverLanes(float value) {
  return ReduceLanes<kLanes>(value, [](float a, float b) { return fmaxf(a, b); });
}

template <int kLanes, typename T>
__device__ __forceinline__ T SumOverLanes(T value) {
  return ReduceLanes<kLanes>(value, [](T a, T b) { return a + b; });
}

// The grid for a kernel whose blocks loop over `items`, of which there may be more than 2^31.
inline unsigned LoopingGrid(int64_t items) {
  return static_cast<unsigned>(std::min<int64_t>(items, int64_t{1} << 20));
}

}  // namespace kernelserve
