// The steps around a mixture of experts' products. All their indices stay on the device.
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/team.cuh"

namespace kernelserve {
namespace {

constexpr int kBlockThreads = 1024, kScatterThreads = 256;

__global__ void __launch_bounds__(kBlockThreads)
    PlanGroups(const __grid_constant__ GroupedParams p, RowTiles tiles, int* rows,
               ErrorRecord* errors) {
  __shared__ int count;
  TriggerAndSync();
  const int slots = p.order.present() ? static_cast<int>(p.gemm.m) : 0;
  if (threadIdx.x == 0) count = 0;
  for (int slot = threadIdx.x; slot < slots; slot += kBlockThreads) rows[slot] = INT32_MAX;
  bool sound = true;
  for (int i = threadIdx.x; i <= p.experts; i += kBlockThreads) sound &= p.CheckOffset(i, *errors);
  __syncthreads();
  for (int row = threadIdx.x; row < slots; row += kBlockThreads) {
    const int slot = p.order[row];
    const int other = slot >= 0 && slot < slots ? atomicMin(rows + slot, row) : row;
    if (other == INT32_MAX) continue;
    errors->Report(ValueError::kSlot, max(row, other), slot);
    sound = false;
  }
  if (__syncthreads_and(sound)) {
    for (int expert = threadIdx.x; expert < p.experts; expert += kBlockThreads) {
      const int end = p.offsets[expert + 1];
      int first = p.offsets[expert];
      RowTile* tile = tiles.table + atomicAdd(&count, CeilDiv(end - first, tiles.height));
      for (; first < end; first += tiles.height)
        *tile++ = {expert, first, min(tiles.height, end - first)};
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) *tiles.count = count;
}

__global__ void Scatter(const __grid_constant__ GroupedParams p, const float* products,
                        const int* rows, const int* tile_count) {
  TriggerAndSync();
  if (*tile_count == 0) return;
  for (int64_t column = blockIdx.y * kScatterThreads + threadIdx.x; column < p.gemm.n;
       column += gridDim.y * kScatterThreads) {
    p.Scatter(blockIdx.x, column, products, rows);
  }
}

// Like Scatter, for a width that is a multiple of 4.
__global__ void ScatterFours(const __grid_constant__ GroupedParams p, const float* products,
                             const int* rows, const int* tile_count) {
  TriggerAndSync();
  if (*tile_count == 0) return;
  const int64_t token = blockIdx.x;
  for (int64_t column = 4 * (blockIdx.y * kScatterThreads + threadIdx.x); column < p.gemm.n;
       column += 4 * gridDim.y * kScatterThreads) {
    std::array<float, 4> sums = {};
#pragma unroll 4
    for (int r = 0; r < p.top_k; ++r) {
      const float* const from = products + __ldcg(rows + token * p.top_k + r) * p.gemm.n + column;
      const auto four =
          std::bit_cast<std::array<float, 4>>(__ldcg(reinterpret_cast<const float4*>(from)));
      const float weight = LoadFloat(p.weights.dtype, p.weights.data, p.weights.Offset(token, r));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += weight * four[i];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      StoreFloat(p.gemm.out.dtype, p.gemm.out.data, p.gemm.out.Offset(token, column + i), sums[i]);
  }
}

}  // namespace

cudaError_t LaunchPlanGroups(const GroupedParams& p, const RowTiles& tiles, int* rows,
                             ErrorRecord* errors, cudaStream_t stream) {
  return LaunchDependent(PlanGroups, 1, kBlockThreads, stream, p, tiles, rows, errors);
}

cudaError_t LaunchScatter(const GroupedParams& p, const float* products, const int* rows,
                          const int* tile_count, cudaStream_t stream) {
  const int width = p.gemm.n % 4 == 0 ? 4 : 1;
  const dim3 grid(p.gemm.m / p.top_k,
                  std::min<int64_t>(CeilDiv<int64_t>(p.gemm.n, width * kScatterThreads), 64));
  return LaunchDependent(width == 4 ? ScatterFours : Scatter, grid, kScatterThreads, stream, p,
                         products, rows, tile_count);
}

}  // namespace kernelserve
