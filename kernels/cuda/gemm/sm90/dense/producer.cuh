#pragma once

// Fills the ring. One thread drives the copy engine. The other three warps copy what that cannot:
// gathered tokens, and scales with any strides. A lone warp issues an instruction only every few
// cycles, so each works out all that it can before an item's first stage.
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
    constexpr int kSteps = (48 << 10) / S::kWeightBytes;  // More would slow that kernel.
    const Item<S> item = schedule_.At(schedule_.first());
    const int first = schedule_.first_step();
    for (int step = first; step < min(first + kSteps, schedule_.end_step()); ++step) {
      for (const int index : {0, S::kRows / 2})
        PrefetchBox(job_.weight_map, step * S::kDepth, {item.Row(job_, index), 0, 0});
    }
  }

  __device__ __forceinline__ void Run() {
    if (__shfl_sync(kWholeWarp, copier() < 0, 0)) {
      if (!IsElected()) return;
      ForEachItem([&](const Item<S>& item) { CopyBoxes(item); });
      TriggerDependentLaunch();
      Drain();
    } else if (job_.copies_by_thread()) {
      ForEachItem([&](const Item<S>& item) { CopyByThread(item); });
      Drain();
    }
  }

 private:
  // Where one scale of each stage comes from. It is null if there is none to copy.
  struct ScaleSource {
    const float* from = nullptr;
    int stride = 0;
  };
  static constexpr int kOwnScales = S::kFloat8 ? CeilDiv(S::kRows + S::kTokens, kCopiers) : 1;

  static __device__ __forceinline__ int copier() {
    return static_cast<int>(threadIdx.x) - (kThreads - kCopiers);
  }

  template <typename Body>
  __device__ __forceinline__ void ForEachItem(Body body) {
#pragma unroll 1
    for (int index = schedule_.first(); index < schedule_.end(); index += schedule_.stride())
      body(schedule_.At(index));
  }

  template <typename Body>
  __device__ __forceinline__ void ForEachFreeStage(Body body) {
    const int end = schedule_.end_step();
#pragma unroll 1
    for (int step = schedule_.first_step(); step < end; ++step, ring_.Advance()) {
      ring_.Empty(ring_.stage).WaitOrTrap(ring_.parity ^ 1);
      body(step, ring_.Full(ring_.stage));
    }
  }

  // The consumers wait without a limit, so this stays to trap if they are stuck.
  __device__ __forceinline__ void Drain() {
    for (int left = job_.stages; left > 0; --left, ring_.Advance())
      ring_.Empty(ring_.stage).WaitOrTrap(ring_.parity ^ 1);
  }

  __device__ __forceinline__ void CopyBoxes(const Item<S>& item) {
    constexpr uint64_t kEvictNormal = 0x1000000000000000;
    const uint64_t policy = job_.reads_weights_once ? kEvictFirst : kEvictNormal;
    const bool is_last = item.tokens.count <= job_.last_tokens;
    const int tokens = job_.product().gathers ? 0 : is_last ? job_.last_tokens : S::kTokens;
    const CUtensorMap& token_map = is_last ? job_.last_token_map : job_.token_map;
    const int rows[] = {item.Row(job_, 0), item.Row(job_, S::kRows / 2)};
    ForEachFreeStage([&](int step, Barrier full) {
      const int k = step * S::kDepth;
      full.ArriveExpecting(S::kWeightBytes + tokens * kRowBytes);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t to = ring_.Weights() + half * S::kWeightBytes / 2;
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
            ".L2::cache_hint [%0], [%1, {%2, %3, %4, 0}], [%5], %6;" ::"r"(to),
            "l"(&job_.weight_map), "r"(k), "r"(rows[half]), "r"(item.tokens.expert),
            "r"(full.address), "l"(policy)
            : "memory");
      }
      if (tokens > 0) CopyBox(ring_.Tokens(), token_map, k, {item.tokens.first, 0, 0}, full);
    });
  }

  // What lies past the last token is left as it is, since its sums are never stored.
  __device__ __forceinline__ void CopyByThread(const Item<S>& item) {
    SyncThreads(kProducerBarrier, kCopiers);
#pragma unroll 1
    for (int token = copier(); token < item.tokens.count; token += kCopiers)
      ring_.tail().sources[token] = job_.product().SourceRow(item.tokens.first + token);
    SyncThreads(kProducerBarrier, kCopiers);
    ScaleSource scales[kOwnScales];
    if constexpr (S::kFloat8) {
#pragma unroll
      for (int i = 0; i < kOwnScales; ++i) scales[i] = SourceOfScale(item, copier() + i * kCopiers);
    }
    const int gathered = job_.product().gathers ? item.tokens.count : 0;
    ForEachFreeStage([&](int step, Barrier full) {
      if (gathered > 0) GatherTokens(gathered, step);
#pragma unroll
      for (int i = 0; i < kOwnScales; ++i) {
        if (scales[i].from == nullptr) continue;
        const uint32_t to = ring_.Scales() + 4 * (copier() + i * kCopiers);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to),
                     "l"(scales[i].from + int64_t{step} * scales[i].stride));
      }
      asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full.address)
                   : "memory");
    });
  }

  // Eight lanes take a token, and swizzle it as the copy engine would.
  __device__ __forceinline__ void GatherTokens(int count, int step) const {
    constexpr int kAtOnce = S::kFloat8 ? 2 : 4, kPerTurn = kCopiers / 8;
    const GemmParams& p = job_.gemm();
    const int piece = copier() & 7, k = step * S::kDepth + piece * (S::kDepth / 8);
    const bool inside = k < static_cast<int>(p.k);
    const auto* const from = static_cast<const typename S::T*>(p.a.data) + (inside ? k : 0);
    const auto stride = static_cast<int>(p.a.row_stride);
#pragma unroll 1
    for (int first = copier() >> 3; first < count; first += kAtOnce * kPerTurn) {
      int sources[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        sources[i] = ring_.tail().sources[min(first + i * kPerTurn, S::kTokens - 1)];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int token = first + i * kPerTurn;
        if (token < count) {
          CopyAsync(ring_.Tokens() + token * kRowBytes + (piece ^ (token & 7)) * 16,
                    from + int64_t{sources[i]} * stride, inside);
        }
      }
    }
  }

  // For a place among a stage's scales.
  __device__ __forceinline__ ScaleSource SourceOfScale(const Item<S>& item, int place) const {
    const GemmParams& p = job_.gemm();
    const auto source = [](const ScaleView& scale, int row, int64_t start) {
      if (!scale.varies_with_k()) return ScaleSource();
      return ScaleSource{
          static_cast<const float*>(scale.data) + start + scale.Offset(row >> scale.row_shift, 0),
          static_cast<int>(scale.column_stride)};
    };
    if (place < S::kRows) {
      return source(p.b_scale, min(item.Row(job_, place), static_cast<int>(p.n) - 1),
                    item.tokens.expert * p.b_scale.batch_strides[0]);
    }
    if (place - S::kRows >= item.tokens.count) return {};
    return source(p.a_scale, ring_.tail().sources[place - S::kRows], 0);
  }

  const Job& job_;
  Ring<S> ring_;
  Schedule<S> schedule_;
};

}  // namespace kernelserve::hopper::dense
