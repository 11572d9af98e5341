#pragma once

#include "kernels/common/attention_head.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/warp.cuh"

namespace kernelserve {

// The stats of the head's query 0.
__device__ __forceinline__ const QueryStats* StatsOf(const AttentionHead& head,
                                                     const QueryStats* stats) {
  const AttentionParams& p = head.p;
  const int64_t batch = p.cu_seqlens_q.present() ? 0 : head.batch;
  return stats + (batch * p.q_heads + head.head) * p.q_len + head.sequence.q.start;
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
