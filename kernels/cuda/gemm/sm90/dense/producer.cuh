#pragma once

// Fills the ring. One thread drives the copy engine. The warpgroup's other threads join in for what
// that cannot do: gathered tokens, and scales with any strides.
#include "kernels/cuda/gemm/sm90/dense/layout.cuh"
#include "kernels/cuda/primitives/cache_policy.cuh"
#include "kernels/cuda/primitives/dependent_launch.cuh"

namespace kernelserve::hopper::dense {

template <typename S>
class Producer {
 public:
  __device__ __forceinline__ explicit Producer(Ring<S> ring)
      : job_(ring.job), ring_(ring), schedule_(ring.job, ring.base) {}

  // For one thread, while the kernel before this one runs.
  __device__ __forceinline__ void CacheFirstWeights() const {
    const int kSteps =
        ((job_.x & 4 ? 128 : 48) << 10) / S::kWeightBytes;  // More would slow that kernel.
    const Item<S> item = schedule_.At(schedule_.first());
    const int first = schedule_.first_step();
    for (int step = first; step < min(first + kSteps, schedule_.end_step()); ++step) {
      for (const int index : {0, S::kRows / 2})
        PrefetchBox(job_.weight_map, step * S::kDepth, {item.Row(job_, index), 0, 0});
    }
  }

  __device__ __forceinline__ void Run() {
    if (lane() != 0 && !job_.copies_by_thread()) return;
    for (int index = schedule_.first(); index < schedule_.end(); index += schedule_.stride()) {
      const Item<S> item = schedule_.At(index);
      if (job_.copies_by_thread()) FindSources(item);
      for (int step = schedule_.first_step(); step < schedule_.end_step(); ++step) {
        ring_.Empty(ring_.stage).WaitOrTrap(ring_.parity ^ 1);
        if (lane() == 0) CopyBoxes(item, step * S::kDepth);
        if (job_.copies_by_thread()) CopyByThread(item, step);
        ring_.Advance();
      }
    }
    TriggerDependentLaunch();
    // The consumers wait without a limit, so this stays to trap if they are stuck.
    for (int left = job_.stages; left > 0; --left, ring_.Advance())
      ring_.Empty(ring_.stage).WaitOrTrap(ring_.parity ^ 1);
  }

 private:
  static __device__ __forceinline__ int lane() { return threadIdx.x - kConsumers; }

  __device__ __forceinline__ void FindSources(const Item<S>& item) const {
    SyncThreads(kProducerBarrier, kGroupThreads);
#pragma unroll 1
    for (int token = lane(); token < item.tokens.count; token += kGroupThreads)
      ring_.tail().sources[token] = job_.product().SourceRow(item.tokens.first + token);
    SyncThreads(kProducerBarrier, kGroupThreads);
  }

  __device__ __forceinline__ void CopyBoxes(const Item<S>& item, int k) const {
    constexpr uint64_t kEvictNormal = 0x1000000000000000;
    const Barrier full = ring_.Full(ring_.stage);
    const bool gathers = job_.product().gathers;
    const bool is_last = item.tokens.count <= job_.last_tokens;
    const int tokens = gathers ? 0 : is_last ? job_.last_tokens : S::kTokens;
    full.ArriveExpecting(S::kWeightBytes + tokens * kRowBytes);
#pragma unroll
    for (int index = 0; index < S::kRows; index += S::kRows / 2) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".L2::cache_hint [%0], [%1, {%2, %3, %4, 0}], [%5], %6;" ::"r"(ring_.Weights() +
                                                                         index * kRowBytes),
          "l"(&job_.weight_map), "r"(k), "r"(item.Row(job_, index)), "r"(item.tokens.expert),
          "r"(full.address), "l"(job_.reads_weights_once ? kEvictFirst : kEvictNormal)
          : "memory");
    }
    if (gathers) return;
    CopyBox(ring_.Tokens(), is_last ? job_.last_token_map : job_.token_map, k,
            {item.tokens.first, 0, 0}, full);
  }

  // What lies past the last token is left as it is, since its sums are never stored.
  __device__ __forceinline__ void CopyByThread(const Item<S>& item, int step) const {
    if (job_.product().gathers) GatherTokens(item.tokens.count, step);
    if (S::kFloat8 && job_.scales_blocks) CopyScales(item, step);
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(
                     ring_.Full(ring_.stage).address)
                 : "memory");
  }

  // Eight lanes take a token, and swizzle it as the copy engine would.
  __device__ __forceinline__ void GatherTokens(int count, int step) const {
    const GemmParams& p = job_.gemm();
    const int piece = lane() % 8, k = step * S::kDepth + piece * S::kDepth / 8;
    const auto* const from = static_cast<const typename S::T*>(p.a.data) + (k < p.k ? k : 0);
    const uint32_t to = ring_.Tokens() + (piece ^ lane() / 8 % 8) * 16;
    const auto stride = static_cast<int>(p.a.row_stride);
#pragma unroll 4
    for (int token = lane() / 8; token < count; token += kGroupThreads / 8) {
      CopyAsync(to + token * kRowBytes, from + int64_t{ring_.tail().sources[token]} * stride,
                k < p.k);
    }
  }

  __device__ __forceinline__ void CopyScales(const Item<S>& item, int step) const {
    const GemmParams& p = job_.gemm();
    const auto copy = [&](int place, const ScaleView& scale, int row, int64_t start) {
      const float* const from = static_cast<const float*>(scale.data) + start +
                                scale.Offset(row >> scale.row_shift, step);
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(ring_.Scales() + 4 * place),
                   "l"(from));
    };
#pragma unroll 1
    for (int i = lane(); p.b_scale.varies_with_k() && i < S::kRows; i += kGroupThreads) {
      copy(i, p.b_scale, min(item.Row(job_, i), static_cast<int>(p.n) - 1),
           item.tokens.expert * p.b_scale.batch_strides[0]);
    }
#pragma unroll 1
    for (int i = lane(); p.a_scale.varies_with_k() && i < item.tokens.count; i += kGroupThreads)
      copy(S::kRows + i, p.a_scale, ring_.tail().sources[i], 0);
  }

  const Job& job_;
  Ring<S> ring_;
  Schedule<S> schedule_;
};

}  // namespace kernelserve::hopper::dense
