// Reads the index tensors where they live, so that the host never has to. A block takes a sequence,
// and is as large as its page table or its mask asks for.
#include <algorithm>

#include "kernels/common/params/seen_pages.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve {
namespace {

constexpr int kMostThreads = 512;

// Leaves out the keys that a padding mask hides at either end. Most have no holes, and the kernels
// after this one then need not read them. The whole block calls this.
__device__ void ApplyMaskOfKeys(const AttentionParams& p, int batch, Sequence& s) {
  __shared__ int begin, end, count;
  if (threadIdx.x == 0) begin = s.kv.length, end = 0, count = 0;
  __syncthreads();
  int own_begin = s.kv.length, own_end = 0, own_count = 0;
#pragma unroll 8
  for (int key = s.first_key + threadIdx.x; key < s.kv.length; key += blockDim.x) {
    const bool shown = p.mask.IsTrue(p.mask.Offset(batch, 0, 0, key));
    own_begin = shown ? min(own_begin, key) : own_begin;
    own_end = shown ? key + 1 : own_end;
    own_count += shown ? 1 : 0;
  }
  own_begin = ReduceLanes<kWarpSize>(own_begin, [](int a, int b) { return min(a, b); });
  own_end = ReduceLanes<kWarpSize>(own_end, [](int a, int b) { return max(a, b); });
  own_count = SumOverLanes<kWarpSize>(own_count);
  if (threadIdx.x % kWarpSize == 0) {
    atomicMin(&begin, own_begin);
    atomicMax(&end, own_end);
    atomicAdd(&count, own_count);
  }
  __syncthreads();
  s.kv.length = max(end, s.first_key);
  if (s.chunk == 0) s.first_key = min(begin, s.kv.length);  // Chunks count from it.
  s.prefix = min(s.prefix, s.kv.length) > s.first_key ? min(s.prefix, s.kv.length) : 0;
  s.mask_is_applied = count == s.kv.length - s.first_key;
}

__global__ void __launch_bounds__(kMostThreads, 1)
    PlanSequences(const __grid_constant__ AttentionParams p, Sequence* sequences,
                  ErrorRecord* errors) {
  TriggerAndSync();
  for (int batch = blockIdx.x; batch < p.batch; batch += gridDim.x) {
    Sequence sequence = PlanSequence(p, batch, *errors);
    if (HasMaskOfKeys(p) && sequence.q.length > 0) ApplyMaskOfKeys(p, batch, sequence);
    const bool pages_valid =
        __syncthreads_and(CheckSeenPages(p, sequence, batch, *errors, threadIdx.x, blockDim.x));
    if (threadIdx.x == 0) sequences[batch] = pages_valid ? sequence : Sequence();
  }
}

}  // namespace

cudaError_t LaunchPlanSequences(const AttentionParams& params, Sequence* sequences,
                                ErrorRecord* errors, cudaStream_t stream) {
  const int items =
      std::max(params.paging.max_pages, HasMaskOfKeys(params) ? params.kv_len / 4 : 0);
  const int threads = std::clamp(RoundUp(items, kWarpSize), kWarpSize, kMostThreads);
  return LaunchDependent(PlanSequences, LoopingGrid(std::max(params.batch, 1)), threads, stream,
                         params, sequences, errors);
}

}  // namespace kernelserve
