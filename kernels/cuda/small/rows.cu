// Norms and softmax. A block takes a row, and holds it in registers if it fits.
#include "kernels/cuda/early_start.cuh"
#include "kernels/cuda/eight_elements.cuh"
#include "kernels/cuda/small/launch.h"
#include "kernels/cuda/team.cuh"

namespace kernelserve {
namespace {

constexpr int kHeld = 2, kMostThreads = 1024;

// Rows are floats, so the branches for other dtypes can go.
struct EightFloats : EightElements {
  static __device__ __forceinline__ DType AsFloat(DType dtype) {
    __builtin_assume(dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
                     dtype == DType::kBFloat16);
    return dtype;
  }
  static __device__ __forceinline__ Raw Load(DType dtype, const void* data, int64_t index) {
    return EightElements::Load(dtype == DType::kFloat32 ? DType::kFloat32 : DType::kFloat16, data,
                               index);
  }
  static __device__ __forceinline__ Values Widen(DType dtype, const Raw& raw) {
    return EightElements::Widen(AsFloat(dtype), raw);
  }
  static __device__ __forceinline__ void Store(DType dtype, void* data, int64_t index,
                                               const Values& values) {
    EightElements::Store(AsFloat(dtype), data, index, values);
  }
};

template <typename Io>
__global__ void __launch_bounds__(kMostThreads)
    NormalizeRows(const __grid_constant__ RowParams p, int64_t first_row) {
  TakeTurnInStream();
  RowWorker<Io, kHeld, BlockTeam>(p, first_row + blockIdx.x, {}).Run();
}

}  // namespace

bool FitsVectors(const RowParams& p) {
  return p.shape[0] % 8 == 0 &&
         std::ranges::all_of(std::array{p.x, p.residual, p.weight, p.bias, p.out, p.sum},
                             HasAlignedRuns<RowParams::View>);
}

cudaError_t LaunchSmall(const RowParams& p, const SmallLaunch& launch) {
  const int64_t chunks = launch.vectors ? p.shape[0] / 8 : p.shape[0];
  const auto threads = static_cast<int>(std::min<int64_t>(
      RoundUp<int64_t>(CeilDiv<int64_t>(chunks, kHeld), kWarpSize), kMostThreads));
  for (int64_t first = 0; first < p.rows; first += INT32_MAX) {
    const cudaError_t error =
        LaunchEarly(launch.vectors ? NormalizeRows<EightFloats> : NormalizeRows<SingleElements>,
                    std::min<int64_t>(p.rows - first, INT32_MAX), threads, launch.stream, p, first);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

}  // namespace kernelserve
