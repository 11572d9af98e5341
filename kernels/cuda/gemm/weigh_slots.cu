// The last step of a mixture of experts. A thread takes eight columns of a token.
#include "kernels/cuda/gemm/weigh_slots.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/warm_parameters.cuh"

namespace kernelserve {
namespace {

using Io = EightElements;

constexpr int kThreads = 128;

struct Weighing {
  MatrixView slots, weights, out;
  const int* refused;
  int top_k, width;
};

template <DType kDType>
__global__ void __launch_bounds__(kThreads, 4) WeighSlots(const __grid_constant__ Weighing p) {
  constexpr int kInFlight = kDType == DType::kFloat32 ? 4 : 8;
  TriggerDependentLaunch();
  WarmParameters(p);
  GridDependencySync();
  const int64_t token = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * Io::kWidth;
  if (column >= p.width) return;
  const int refused = *p.refused;
  Io::Values sums = {};
  for (int first = 0; first < p.top_k; first += kInFlight) {
    Io::Raw rows[kInFlight];
    float weights[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < p.top_k)
        rows[i] = Io::Load(kDType, p.slots.data, (token * p.top_k + first + i) * p.width + column);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t at = p.weights.Offset(token, min(first + i, p.top_k - 1));
      weights[i] = LoadFloat(p.weights.dtype, p.weights.data, at);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i >= p.top_k) break;
      const Io::Values values = Io::Widen(kDType, rows[i]);
#pragma unroll
      for (int n = 0; n < Io::kWidth; ++n) sums[n] += weights[i] * values[n];
    }
  }
  const DType dtype = p.out.dtype;
  __builtin_assume(dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
                   dtype == DType::kBFloat16);
  if (refused == 0) Io::Store(dtype, p.out.data, token * p.out.row_stride + column, sums);
}

}  // namespace

cudaError_t LaunchWeighSlots(const GroupedParams& p, const MatrixView& slots, const int* refused,
                             cudaStream_t stream) {
  const int width = static_cast<int>(p.gemm.n);
  return LaunchDependent(
      slots.dtype == DType::kFloat32 ? WeighSlots<DType::kFloat32> : WeighSlots<DType::kBFloat16>,
      dim3(p.gemm.m / p.top_k, CeilDiv(width, kThreads * Io::kWidth)), kThreads, stream,
      {slots, p.weights, p.gemm.out, refused, p.top_k, width});
}

}  // namespace kernelserve
