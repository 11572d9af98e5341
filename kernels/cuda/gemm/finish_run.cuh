#pragma once

// A GEMM's epilogue and gate, for a thread that holds the sums of 8 neighbouring columns.
// alpha has been applied already.
#include "kernels/common/params/gemm_params.h"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::fusion {

using Run = EightElements::Values;

// values[i] = map(values[i], i), with one copy of its code, and yet with the values in registers.
template <typename Map>
__device__ __forceinline__ void MapInTurn(Run& values, Map map) {
#pragma unroll 1
  for (int i = 0; i < EightElements::kWidth; ++i) {
    values = {values[1], values[2], values[3], values[4],
              values[5], values[6], values[7], map(values[0], i)};
  }
}

__device__ __forceinline__ void ActivateRun(Activation activation, Run& values) {
  if (activation == Activation::kSilu) {
#pragma unroll
    for (float& value : values) value = __fdividef(value, 1 + __expf(-value));
  } else if (activation != Activation::kNone) {
    MapInTurn(values, [&](float value, int /*i*/) { return Activate(activation, value); });
  }
}

__device__ __forceinline__ void AssumeFloat(DType dtype) {
  __builtin_assume(dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
                   dtype == DType::kBFloat16);
}

// Adds c and the bias.
__device__ __forceinline__ void AddToRun(const GemmParams& p, int row, int column, int expert,
                                         Run& values) {
  using Io = EightElements;
#pragma unroll 1
  for (int of_bias = 0; of_bias < 2; ++of_bias) {
    const MatrixView& view = of_bias != 0 ? p.bias : p.c;
    if (view.data == nullptr) continue;
    AssumeFloat(view.dtype);
    const int64_t first = of_bias != 0 ? expert * view.batch_strides[0] : row * view.row_stride;
    const Run addends = Io::Widen(view.dtype, Io::Load(view.dtype, view.data, first + column));
#pragma unroll
    for (int i = 0; i < Io::kWidth; ++i) values[i] += (of_bias != 0 ? 1 : p.beta) * addends[i];
  }
}

// For a whole warp, where the op FinishesInRuns. With a gate, each odd lane holds the second half's
// sums for the lane before it.
__device__ __forceinline__ void FinishRun(const FusedGemmParams& fused, bool has_epilogue,
                                          bool inside, int row, int column, int expert,
                                          Run values) {
  const GemmParams& p = fused.gemm;
  AssumeFloat(p.out.dtype);
  if (has_epilogue && inside) AddToRun(p, row, column, expert, values);
#pragma unroll 1
  for (int gating = has_epilogue ? 0 : 1; gating < (fused.gates ? 2 : 1); ++gating) {
    Run others;
    if (gating != 0) {
#pragma unroll
      for (int i = 0; i < EightElements::kWidth; i += 2) {  // Rounded as the parts would be.
        if (p.out.dtype == DType::kFloat32) break;
        const float2 two =
            p.out.dtype == DType::kFloat16
                ? Unpack<__half>(Pack<__half>(values[i], values[i + 1]))
                : Unpack<__nv_bfloat16>(Pack<__nv_bfloat16>(values[i], values[i + 1]));
        values[i] = two.x;
        values[i + 1] = two.y;
      }
    }
#pragma unroll
    for (int i = 0; i < EightElements::kWidth; ++i)
      others[i] = gating != 0 ? __shfl_xor_sync(kWholeWarp, values[i], 1) : 1;
    ActivateRun(gating != 0 ? fused.gate : p.activation, values);
#pragma unroll
    for (int i = 0; i < EightElements::kWidth; ++i) values[i] *= others[i];
  }
  if (inside && !(fused.gates && threadIdx.x % 2 != 0))
    EightElements::Store(p.out.dtype, p.out.data, row * p.out.row_stride + column, values);
}

// For any strides, with no gate.
__device__ __forceinline__ void FinishElements(const GemmParams& p, int row, int column, int expert,
                                               Run values) {
  MapInTurn(values, [&](float value, int i) {
    if (column + i < p.n) {
      StoreFloat(p.out.dtype, p.out.data, p.out.Offset(row, column + i),
                 p.Epilogue(row, column + i, value, expert));
    }
    return value;
  });
}

}  // namespace kernelserve::fusion
