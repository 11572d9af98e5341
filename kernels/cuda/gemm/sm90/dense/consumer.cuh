#pragma once

// Two warpgroups multiply one item, each half of its weight's rows by all of its tokens.
#include "kernels/cuda/gemm/sm90/dense/epilogue.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"

namespace kernelserve::hopper::dense {

template <typename S>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(Ring<S>& ring, const Item<S>& item)
      : job_(ring.job), ring_(ring), item_(item) {}

  // After a block's last item the ring is free to stage the sums.
  __device__ __forceinline__ void Run(int steps, bool is_last) {
    const Factors factors = LoadFactors();
#pragma unroll
    for (auto& sums : sums_) sums.ForEach([](float& sum, int, int) { sum = 0; });
    if constexpr (S::kFloat8) {
      MultiplyAndPromote(steps);
    } else {
      MultiplyInPlace(steps);
    }
    SyncThreads(kConsumerBarrier, kConsumers);
    Share(factors);
    Store(is_last ? ring_.base : ring_.TailAddress(), is_last ? job_.ring_tokens : kChunkTokens);
  }

 private:
  using T = typename S::T;

  // Of the token and the weight's row that have this thread's number.
  struct Factors {
    float token_scale = 1, row_scale = 1, bias = 0;
    int target = 0;
  };

  static __device__ __forceinline__ int InQuad() { return threadIdx.x % 4; }
  static __device__ __forceinline__ int FirstRowOfGroup() {
    return __shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0) * (S::kRows / 2);
  }
  static __device__ __forceinline__ int OwnRow() {
    return threadIdx.x / kGroupThreads * (S::kRows / 2) +
           threadIdx.x % kGroupThreads / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
  }

  // They are on their way during the products.
  __device__ __forceinline__ Factors LoadFactors() const {
    const GroupedParams& groups = job_.product();
    const GemmParams& p = job_.gemm();
    const int token = item_.tokens.first + min(int(threadIdx.x), item_.tokens.count - 1);
    Factors factors{.target = groups.weights.present() ? groups.order[token] : token};
    if (!job_.has_factors) return factors;
    const int row = min(item_.Row(job_, threadIdx.x % S::kRows), static_cast<int>(p.n) - 1);
    const int expert = item_.tokens.expert;
    if (p.a_scale.present()) factors.token_scale = p.a_scale.OfSum(groups.SourceRow(token));
    if (p.b_scale.present() && !p.b_scale.varies_with_k()) {
      factors.row_scale = static_cast<const float*>(
          p.b_scale.data)[expert * p.b_scale.batch_strides[0] +
                          p.b_scale.Offset(row >> p.b_scale.row_shift, 0)];
    }
    if (p.bias.data != nullptr) {
      factors.bias = LoadFloat(p.bias.dtype, p.bias.data,
                               expert * p.bias.batch_strides[0] + row * p.bias.column_stride);
    }
    return factors;
  }

  __device__ __forceinline__ void Share(const Factors& factors) const {
    typename S::Tail& tail = ring_.tail();
    if (threadIdx.x < S::kTokens) {
      tail.targets[threadIdx.x] = factors.target;
      tail.token_scales[threadIdx.x] = factors.token_scale;
    }
    if (threadIdx.x < S::kRows) {
      tail.row_scales[threadIdx.x] = factors.row_scale * job_.gemm().alpha;
      tail.biases[threadIdx.x] = factors.bias;
    }
  }

  __device__ __forceinline__ void WaitForStage() const {
    ring_.Full(ring_.stage).Wait(ring_.parity);
    if (job_.product().gathers) FenceSharedAccesses();
  }
  __device__ __forceinline__ void Release(int stage) const {
    if (threadIdx.x % kWarpSize == 0) ring_.Empty(stage).Arrive();
  }

  // 64 rows of the weight by all tokens, over a stage.
  template <bool kAdds>
  __device__ __forceinline__ void MultiplyTile(Sums<S::kTokens>& sums, int first_row) const {
    const Descriptor weights = Descriptor::Of(ring_.Weights() + first_row * kRowBytes);
    const Descriptor tokens = Descriptor::Of(ring_.Tokens());
    Multiply<T, kAdds, false>(sums, weights, tokens);
#pragma unroll
    for (int byte = 32; byte < kRowBytes; byte += 32)
      Multiply<T, true, false>(sums, weights.Plus(byte), tokens.Plus(byte));
  }

  __device__ __forceinline__ void MultiplyInPlace(int steps) {
    const int first_row = FirstRowOfGroup();
    int previous = -1;
#pragma unroll
    for (auto& sums : sums_) sums.Pin();
#pragma unroll 1
    for (; steps > 0; --steps, ring_.Advance()) {
      WaitForStage();
      BeginProducts();
#pragma unroll
      for (int tile = 0; tile < S::kRowTiles; ++tile)
        MultiplyTile<true>(sums_[tile], first_row + 64 * tile);
      CommitProducts();
      WaitForProducts<1>();
      if (previous >= 0) Release(previous);
      previous = ring_.stage;
    }
    WaitForProducts<0>();
#pragma unroll
    for (auto& sums : sums_) sums.Pin();
    if (previous >= 0) Release(previous);
  }

  // The tensor cores keep only some 14 bits of a sum of float8 products, so each stage's is added
  // in float32. The other warpgroup's products run meanwhile.
  __device__ __forceinline__ void MultiplyAndPromote(int steps) {
    const int first_row = FirstRowOfGroup();
    Sums<S::kTokens> part = {};
#pragma unroll 1
    for (; steps > 0; --steps, ring_.Advance()) {
      WaitForStage();
#pragma unroll
      for (int tile = 0; tile < S::kRowTiles; ++tile) {
        part.Pin();
        BeginProducts();
        MultiplyTile<false>(part, first_row + 64 * tile);
        CommitProducts();
        WaitForProducts<0>();
        part.Pin();
        if (job_.scales_blocks) {
          AddScaled(sums_[tile], part, OwnRow() + 64 * tile);
          sums_[tile].Pin();
          __syncwarp();
          if (tile == S::kRowTiles - 1) Release(ring_.stage);
        } else {
          if (tile == S::kRowTiles - 1) Release(ring_.stage);
#pragma unroll
          for (int i = 0; i < S::kTokens / 2; ++i) sums_[tile].values[i] += part.values[i];
          sums_[tile].Pin();
        }
      }
    }
  }

  __device__ __forceinline__ void AddScaled(Sums<S::kTokens>& sums, Sums<S::kTokens>& part,
                                            int row) const {
    const float* const scales = &SharedAt<float>(ring_.Scales());
    const float of_rows[] = {scales[row], scales[row + 8]};
#pragma unroll
    for (int i = 0; i < S::kTokens / 4; i += 2) {
      const auto of_tokens =
          *reinterpret_cast<const float2*>(scales + S::kRows + 4 * i + 2 * InQuad());
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        sums.At(r, i) = fmaf(part.At(r, i) * of_tokens.x, of_rows[r], sums.At(r, i));
        sums.At(r, i + 1) = fmaf(part.At(r, i + 1) * of_tokens.y, of_rows[r], sums.At(r, i + 1));
      }
    }
  }

  // Turns the tokens from `first` to `end` around.
  __device__ __forceinline__ void Stage(uint32_t staging, int first, int end) {
    const uint32_t own = staging + (2 * InQuad() - first) * S::kPitchBytes + 4 * OwnRow();
#pragma unroll
    for (int chunk = 0; chunk < S::kTokens; chunk += kChunkTokens) {
      if (chunk < first || chunk >= end) continue;
#pragma unroll
      for (int n = 0; n < 8 * S::kRowTiles; ++n) {
        const int tile = n / 8, r = n / 4 % 2, i = chunk / 4 + n % 4;
        asm volatile(
            "st.shared.f32 [%0], %1;" ::"r"(own + Sums<S::kTokens>::Column(i) * S::kPitchBytes +
                                            4 * (64 * tile + 8 * r)),
            "f"(sums_[tile].At(r, i))
            : "memory");
      }
    }
  }

  __device__ __forceinline__ void Store(uint32_t staging, int capacity) {
#pragma unroll 1
    for (int first = 0; first < item_.tokens.count; first += capacity) {
      const int end = min(first + capacity, item_.tokens.count);
      if (first > 0) SyncThreads(kConsumerBarrier, kConsumers);
      Stage(staging, first, end);
      if (job_.splits > 1) {
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
      } else {
        SyncThreads(kConsumerBarrier, kConsumers);
      }
      if (job_.stores_vectors) {
        Epilogue<S, true>(ring_, item_.column).Run(staging, first, end);
      } else {
        Epilogue<S, false>(ring_, item_.column).Run(staging, first, end);
      }
      // The other blocks may still be reading this one's sums.
      if (job_.splits > 1)
        asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    }
  }

  const Job& job_;
  Ring<S>& ring_;
  const Item<S>& item_;
  Sums<S::kTokens> sums_[S::kRowTiles];
};

}  // namespace kernelserve::hopper::dense
