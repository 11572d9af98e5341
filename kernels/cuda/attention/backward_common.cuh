#pragma once

#include "kernels/common/params/query_stats.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve {

// A redo is seldom needed, so it starts few blocks, which loop.
inline unsigned BackwardGrid(int64_t blocks, const BackwardScratch& scratch) {
  constexpr int64_t kMostRedoBlocks = 512;
  return LoopingGrid(scratch.is_redo ? std::min(blocks, kMostRedoBlocks) : blocks);
}

__device__ __forceinline__ bool IsNeeded(const BackwardScratch& scratch) {
  return !scratch.is_redo || *scratch.suspect != 0;
}

// Whether the forward pass left a used query a coarse LSE.
__device__ __forceinline__ bool IsCoarse(const AttentionHead& head, int query) {
  return query < head.sequence.q.length &&
         IsCoarse(head.p.lse.FloatAt(head.QueryRow(head.p.lse, query)));
}

// Along one of its axes, `step` elements of dbias from `first` on stand for the scores from there
// up to this. dbias has `size` along it, and the scores `count`.
__device__ __forceinline__ int SharersEnd(int size, int count, int first, int step = 1) {
  return size == 1 ? count : min(first + step, count);
}

// The dot product of two rows of float tensors, shared among kLanes lanes. All of them get it.
template <int kLanes>
__device__ __forceinline__ float RowDot(const HeadsView& a, int64_t a_row, const HeadsView& b,
                                        int64_t b_row, int channels) {
  float sum = 0;
#pragma unroll 4
  for (int d = threadIdx.x % kLanes; d < channels; d += kLanes) {
    sum += LoadFloat(a.dtype, a.data, a_row + d * a.channel_stride) *
           LoadFloat(b.dtype, b.data, b_row + d * b.channel_stride);
  }
  return SumOverLanes<kLanes>(sum);
}

}  // namespace kernelserve
