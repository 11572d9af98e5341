// Picks each token's experts, a warp to a token, and sorts the choices by expert.
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/team.cuh"
#include "kernels/cuda/primitives/warm_parameters.cuh"

namespace kernelserve {
namespace {

constexpr int kMostRouteWarps = 16, kSortThreads = 1024;
constexpr int kSharedBytes = 40 << 10;

// Up to this many choices, the block that makes them also sorts them, which saves a launch.
constexpr int kMostSlotsInOneBlock = 256;

// A slot's place is the number of slots that come before it.
__device__ __forceinline__ void SortByCounting(const RouteParams& p) {
  __shared__ int chosen[kMostSlotsInOneBlock];
  const int slots = p.tokens * p.top_k;
  __syncthreads();
  for (int slot = threadIdx.x; slot < slots; slot += blockDim.x)
    chosen[slot] = p.chosen.At(slot / p.top_k, slot % p.top_k);
  __syncthreads();
  if (threadIdx.x == 0) p.offsets[0] = 0;
  for (int item = threadIdx.x; item < slots + p.experts; item += blockDim.x) {
    const int expert = item < slots ? chosen[item] : item - slots;
    int lower = 0, same = 0;
#pragma unroll 8
    for (int slot = 0; slot < slots; ++slot) {
      lower += chosen[slot] < expert;
      same += chosen[slot] == expert && slot < item;
    }
    if (item < slots) {
      p.order[lower + same] = item;
    } else {
      p.counts[expert] = same;
      p.offsets[expert + 1] = lower + same;
    }
  }
}

// Only the first `warps` have scratch memory, and take tokens.
__global__ void __launch_bounds__(kMostRouteWarps* kWarpSize)
    RouteTokens(const __grid_constant__ RouteParams p, int warps, bool sorts, ErrorRecord* errors) {
  extern __shared__ uint32_t scratch[];
  TriggerDependentLaunch();
  WarmParameters(p);
  GridDependencySync();
  const int warp = threadIdx.x / kWarpSize;
  for (int token = blockIdx.x * warps + warp; warp < warps && token < p.tokens;
       token += gridDim.x * warps) {
    TokenRouter(p, token, WarpTeam(), scratch + warp * p.ScratchWords()).Run(*errors);
  }
  if (sorts) SortByCounting(p);
}

// A block lists one expert's slots. Each warp counts those in its own run of slots, and then
// writes them after the earlier warps'.
__global__ void __launch_bounds__(kSortThreads) SortSlots(const __grid_constant__ RouteParams p) {
  __shared__ int of_warps[kSortThreads / kWarpSize];
  TriggerAndSync();
  const int expert = blockIdx.x, slots = p.tokens * p.top_k;
  const int warp = threadIdx.x / kWarpSize, lane = WarpTeam::lane();
  const int run = CeilDiv(slots, kSortThreads) * kWarpSize;
  const bool is_dense = p.chosen.stride == 1 && p.chosen.row_stride == p.top_k;
  const auto for_each_slot = [&](auto visit) {
    constexpr int kInFlight = 8;
    const int end = min((warp + 1) * run, slots);
    for (int first = warp * run; first < end; first += kInFlight * kWarpSize) {
      int chosen[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int slot = first + i * kWarpSize + lane;
        chosen[i] = slot >= end ? INT32_MAX
                    : is_dense  ? p.chosen.data[slot]
                                : p.chosen.At(slot / p.top_k, slot % p.top_k);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) visit(first + i * kWarpSize + lane, chosen[i]);
    }
  };
  int lower = 0, same = 0;
  for_each_slot([&](int /*slot*/, int chosen) {
    lower += chosen < expert;
    same += chosen == expert;
  });
  same = SumOverLanes<kWarpSize>(same);
  if (lane == 0) of_warps[warp] = same;
  int next = BlockTeam::Reduce(lower, [](int a, int b) { return a + b; });
  const int count = SumOverLanes<kWarpSize>(of_warps[lane]);
  if (threadIdx.x == 0) {
    if (expert == 0) p.offsets[0] = 0;
    p.counts[expert] = count;
    p.offsets[expert + 1] = next + count;
  }
  next += SumOverLanes<kWarpSize>(lane < warp ? of_warps[lane] : 0);
  if (same == 0) return;
  for_each_slot([&](int slot, int chosen) {
    const unsigned owners = __ballot_sync(kWholeWarp, chosen == expert);
    if (chosen == expert) p.order[next + __popc(owners & ((1U << lane) - 1))] = slot;
    next += __popc(owners);
  });
}

}  // namespace

cudaError_t LaunchRoute(const RouteParams& p, ErrorRecord* errors, cudaStream_t stream) {
  const int warp_bytes = p.ScratchWords() * static_cast<int>(sizeof(uint32_t));
  const int most_warps = std::min(kSharedBytes / warp_bytes, kMostRouteWarps);
  const bool sorts = p.tokens <= most_warps && p.tokens * p.top_k <= kMostSlotsInOneBlock;
  const int warps = sorts ? most_warps : std::min(most_warps, 4);
  const cudaError_t error =
      LaunchDependent(RouteTokens, sorts ? 1 : LoopingGrid(CeilDiv(p.tokens, warps)),
                      {(sorts ? kMostRouteWarps : warps) * kWarpSize, warps * warp_bytes}, stream,
                      p, warps, sorts, errors);
  if (error != cudaSuccess || sorts) return error;
  return LaunchDependent(SortSlots, p.experts, kSortThreads, stream, p);
}

}  // namespace kernelserve
