#pragma once

// GEMM of 16-bit or float8 operands on wgmma, for one matrix or for groups. It computes the
// transpose, so that a tile can have as few tokens as 32.
//
// Tile       128 or 256 rows of the weight by 32 to 192 tokens, in stages of 128 bytes along k.
// Warps      0-7   two consumer warpgroups, each with half of the rows.
//            8-11  the producer.
// Schedule   Blocks stay resident and take tiles in turn. With too few tiles to fill the card, a
//            cluster of blocks splits each one's k instead.
// Start      With few tokens, a block leaves room for one of the next kernel's.
// Edges      Copies fill what lies past a matrix with zeros. The output may have any alignment.
#include "kernels/cuda/gemm/sm90/dense/consumer.cuh"
#include "kernels/cuda/gemm/sm90/dense/groups.cuh"
#include "kernels/cuda/gemm/sm90/dense/producer.cuh"
#include "kernels/cuda/primitives/warm_parameters.cuh"

namespace kernelserve::hopper::dense {

template <typename S>
__global__ void __launch_bounds__(kThreads, S::kBlocks) Gemm(const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char shared[];
  Ring<S> ring{job, static_cast<uint32_t>(__cvta_generic_to_shared(shared))};
  if (threadIdx.x < job.stages) {
    ring.Full(threadIdx.x).Initialize(job.copies_by_thread() ? 1 + kCopiers : 1);
    ring.Empty(threadIdx.x).Initialize(kConsumers / kWarpSize);
    FenceSharedAccesses();
  }
  if (threadIdx.x == kConsumers) {
    PrefetchMap(job.weight_map);
    if (!job.product().gathers) {
      PrefetchMap(job.token_map);
      PrefetchMap(job.last_token_map);
    }
    if (!job.is_grouped()) Producer<S>(ring).CacheFirstWeights();
  }
  WarmParameters(job);
  // An operand that has no scales in blocks keeps these.
  for (int at = job.scales_offset + 4 * threadIdx.x; at < job.tail_offset; at += 4 * kThreads)
    SharedAt<float>(ring.base + at) = 1;
  auto* const taken = reinterpret_cast<uint32_t*>(shared);
  ClearSlots(job.product(), taken);
  GridDependencySync();
  if (job.is_grouped() && !PlanGroups(job, S::kTokens, taken, GroupStarts(job, ring.base))) return;

  if (__shfl_sync(kWholeWarp, threadIdx.x >= kConsumers, 0)) {
    if constexpr (S::kTakesRegisters) GiveUpRegistersTo<40>();
    Producer<S>(ring).Run();
  } else {
    if constexpr (S::kTakesRegisters) TakeRegistersUpTo<232>();
    const Schedule<S> schedule(job, ring.base);
#pragma unroll 1
    for (int index = schedule.first(); index < schedule.end(); index += schedule.stride()) {
      const Item<S> item = schedule.At(index);
      Consumer<S>(ring, item)
          .Run(schedule.end_step() - schedule.first_step(),
               index + schedule.stride() >= schedule.end());
    }
  }
}

}  // namespace kernelserve::hopper::dense
