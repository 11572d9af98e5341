#pragma once

// Attention for sm_90a. One block stays on each multiprocessor and takes tiles of queries in turn.
//
// Tiles    q, k and v arrive by TMA; k and v each through a ring. Tiles that the band or a
//          mask hides are never loaded.
// Warps    0      the producer, which does all the scheduling.
//          1 to 3 give up their registers, and help to load small pages, or widen a float8 v.
//          4 on   consumer warpgroups: 64 queries each, with scores and output in float32.
// Sync     Each buffer has a barrier for "filled" and one for "freed". A consumer's softmax runs
//          beside the other consumers' products, and the pipeline does not drain between tiles of
//          queries.
// Edges    TMA gives zeros past a tensor's edge. Past a sequence's end it gives whatever is there,
//          so those scores are masked and those rows of v zeroed.
#include <numeric>

#include "kernels/cuda/attention/sm90/consumer.cuh"
#include "kernels/cuda/attention/sm90/producer.cuh"
#include "kernels/cuda/attention/sm90/stages.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/sm90/tensor_map.h"

namespace kernelserve::hopper {

static_assert(kPageMultiple % kSwizzleRows == 0);

template <typename L>
__global__ void __launch_bounds__(L::kThreads, 1) Forward(const __grid_constant__ Arguments a) {
  if (threadIdx.x == 0) {
    PrefetchMap(a.q);
    PrefetchMap(a.k);
    PrefetchMap(a.v);
    L::InitializeBarriers();
  }
  TriggerAndSync();
  __syncthreads();
  // The shuffle tells the compiler that a warp agrees on this.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  if (warp < kGroupWarps) {
    GiveUpRegistersTo<L::kProducerRegisters>();
    if (warp >= a.producers) {
      if constexpr (L::kIsFloat8) WidenLaterLanes(a.widening);
    } else if (L::kTuning.pages_in_bands || (!L::kIsFloat8 && a.p.paging.present())) {
      Producer<L, true>(a, warp).Run();
    } else {
      Producer<L, false>(a, warp).Run();
    }
  } else {
    TakeRegistersUpTo<L::kConsumerRegisters>();
    Consumer<L>(a, warp - kGroupWarps).Run();
  }
}

// The op as the kernel is to see it.
inline AttentionParams OnScratch(const Launch& launch) {
  const Scratch& scratch = launch.scratch;
  AttentionParams p = launch.p;
  if (launch.plan.gathers()) {
    p.k = scratch.k;
    p.v = scratch.v;
    p.kv_len = static_cast<int>(launch.plan.gathered_rows);
    p.paging = {};
  }
  if (launch.plan.splits()) {
    if (launch.plan.group > 1) p.q = scratch.q;
    p.out = scratch.out;
    p.row_max = scratch.row_max;
    p.row_sum = scratch.row_sum;
    p.lse = {};
    p.sinks = p.v_scale = {};  // The merge brings these in.
  }
  return p;
}

inline Arguments ArgumentsFor(const Launch& launch, int tile_keys) {
  const auto& [given, plan, scratch, context] = launch;
  const AttentionParams p = OnScratch(launch);
  const int box_rows = p.paging.present() ? std::gcd(p.paging.page_size, tile_keys) : tile_keys;
  const int64_t bias_strides = p.bias.batch_stride | p.bias.head_stride | p.bias.query_stride;
  return {
      .p = p,
      .packed_keys = p.cu_seqlens_kv.present() || plan.gathers(),
      .box_rows = box_rows,
      .producers = std::min(tile_keys / box_rows, kGroupWarps),
      .sequences = scratch.own,
      .turns = scratch.turns,
      .tiles_taken = context.counters,
      .group = plan.group,
      .parts = std::max(plan.parts, 1),
      .lanes = plan.Lanes(p),
      .by_group = Divisor(plan.group),
      .mask = scratch.mask,
      .bias_in_pairs = bias_strides % 2 == 0 && reinterpret_cast<uintptr_t>(p.bias.data) % 4 == 0,
      .tracks_max = given.row_max.present() || p.alibi_slopes.present()};
}

inline Extents ExtentsOfKeys(const Arguments& a, int channels) {
  const AttentionParams& p = a.p;
  if (p.paging.present()) return {channels, p.paging.page_size, p.kv_heads, p.paging.pages};
  return {channels, p.kv_len, p.kv_heads, a.packed_keys ? 1 : p.batch};
}

inline cudaError_t EncodeTensorMaps(Arguments& a, bool in_bands) {
  const AttentionParams& p = a.p;
  const Extents queries{p.head_dim, p.q_len * a.group, p.q_heads / a.group, QueryBatches(p)};
  if (const cudaError_t error = EncodeTensorMap(a.q, p.q, queries, kGroupRows)) return error;
  const auto encode = [&](CUtensorMap& map, const HeadsView& view, int channels) {
    const Extents extents = ExtentsOfKeys(a, channels);
    return in_bands ? EncodeMapOfPages(map, view, extents, a.box_rows)
                    : EncodeTensorMap(map, view, extents, a.box_rows);
  };
  if (const cudaError_t error = encode(a.k, p.k, p.head_dim)) return error;
  return encode(a.v, p.v, p.value_dim);
}

// The lanes of v that the blocks' first tiles read. The spare warps can keep ahead of the rest if
// each value serves many queries.
inline int LanesToWidenFirst(const Arguments& a, int blocks) {
  constexpr int64_t kFewestQueries = 2048;
  const int sharing = a.p.q_heads / a.p.kv_heads;
  if (!a.p.IsDense() || int64_t{a.p.q_len} * sharing < kFewestQueries) return a.widening.lanes();
  int last = 0;
  for (int block = 0; block < blocks; ++block)
    last = std::max(last, a.dense_order.Pick(block).lane);
  return last / sharing + 1;
}

template <typename L>
cudaError_t LaunchForward(const Launch& launch) {
  Arguments a = ArgumentsFor(launch, L::kKeys);
  const AttentionParams& p = a.p;
  const cudaStream_t stream = launch.context.stream;
  int blocks = launch.context.multiprocessors;
  if (a.sequences == nullptr) {
    a.dense_sequence = {.q = {0, p.q_len, p.q_len},
                        .kv = {0, p.kv_len, p.kv_len},
                        .position = p.reach.Position(p.q_len, p.kv_len),
                        .band = p.band,
                        .chunk = p.chunk};
    a.dense_order = TileOrder::Of(p, p.batch * p.q_heads, a.dense_sequence, L::kQueries, blocks);
    blocks = std::min(blocks, a.dense_order.lanes * a.dense_order.tiles);
  } else if (const cudaError_t error = LaunchPlanTurns(launch, L::kQueries)) {
    return error;
  }
  if constexpr (L::kIsFloat8) {
    a.widening = Widening::Of(p.v, ExtentsOfKeys(a, p.value_dim), launch.scratch.widened_values,
                              launch.scratch.widening_counters);
    a.widening.first_lanes = LanesToWidenFirst(a, blocks);
    a.p.v = a.widening.to;
    if (const cudaError_t error = LaunchWiden(a.widening, stream)) return error;
  }
  if (const cudaError_t error = EncodeTensorMaps(a, L::kTuning.pages_in_bands)) return error;
  return LaunchDependent(Forward<L>, blocks, {L::kThreads, L::kSharedBytes}, stream, a);
}

}  // namespace kernelserve::hopper
