#pragma once

// Two warpgroups multiply one item, each half of its weight's rows by all of its tokens.
#include "kernels/cuda/gemm/sm90/dense/epilogue.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"

namespace kernelserve::hopper::dense {

// Multiply, with one more width.
template <typename T, bool kAdds, int kColumns>
__device__ __forceinline__ void MultiplyPiece(Sums<kColumns>& sums, Descriptor a, Descriptor b) {
  if constexpr (kColumns == 160) {
    static_assert(std::is_same_v<T, __nv_fp8_e4m3>);
    float(&d)[kColumns / 2] = sums.values;
    asm volatile("wgmma.mma_async.sync.aligned.m64n160k32.f32.e4m3.e4m3 {" KS_NAMES_128
                 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79}"
                 ", %80, %81, %82, 1, 1;"
                 : KS_SUMS_128, KS_EIGHT(64), KS_EIGHT(72)
                 : "l"(a.bits()), "l"(b.bits()), "n"(int{kAdds}));
  } else {
    Multiply<T, kAdds, false>(sums, a, b);
  }
}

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
      job_.scales_blocks ? MultiplyAndPromote<true>(steps) : MultiplyAndPromote<false>(steps);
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

  // Of this lane's sums, for a stage's 128 columns.
  struct StageScales {
    float of_rows[2], of_tokens[S::kTokens / 4];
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
    MultiplyPiece<T, kAdds>(sums, weights, tokens);
#pragma unroll
    for (int byte = 32; byte < kRowBytes; byte += 32)
      MultiplyPiece<T, true>(sums, weights.Plus(byte), tokens.Plus(byte));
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
  template <bool kScales>
  __device__ __forceinline__ void MultiplyAndPromote(int steps) {
    const int first_row = FirstRowOfGroup();
    Sums<S::kTokens> part = {};
#pragma unroll 1
    for (; steps > 0; --steps, ring_.Advance()) {
      WaitForStage();
#pragma unroll
      for (int tile = 0; tile < S::kRowTiles; ++tile) {
        // They are read ahead if the registers allow, since the products keep shared memory busy.
        constexpr bool kReadsAhead = kScales && S::kRowTiles == 1;
        StageScales scales = {};
        if constexpr (kReadsAhead) scales = ReadScales(OwnRow());
        part.Pin();
        BeginProducts();
        MultiplyTile<false>(part, first_row + 64 * tile);
        CommitProducts();
        WaitForProducts<0>();
        part.Pin();
        if constexpr (kScales && !kReadsAhead) scales = ReadScales(OwnRow() + 64 * tile);
        if (!kScales && tile == S::kRowTiles - 1) Release(ring_.stage);
        sums_[tile].ForEach([&](float& sum, int r, int i) {
          sum = kScales ? fmaf(part.At(r, i) * scales.of_tokens[i], scales.of_rows[r], sum)
                        : sum + part.At(r, i);
        });
        sums_[tile].Pin();
      }
      if constexpr (kScales) {
        __syncwarp();
        Release(ring_.stage);
      }
    }
  }

  __device__ __forceinline__ StageScales ReadScales(int row) const {
    const float* const all = &SharedAt<float>(ring_.Scales());
    StageScales scales{{all[row], all[row + 8]}};
#pragma unroll
    for (int i = 0; i < S::kTokens / 4; i += 2) {
      const auto two = *reinterpret_cast<const float2*>(all + S::kRows + 4 * i + 2 * InQuad());
      scales.of_tokens[i] = two.x;
      scales.of_tokens[i + 1] = two.y;
    }
    if constexpr (S::kRowTiles == 1) {
#pragma unroll
      for (int i = 0; i < S::kTokens / 4; ++i)
        asm volatile("" : "+f"(scales.of_tokens[i])::"memory");
    }
    return scales;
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

  template <bool kUsual>
  __device__ __forceinline__ void Finish(uint32_t staging, int first, int end) const {
    if (job_.stores_vectors) {
      Epilogue<S, true, kUsual>(ring_, item_.column).Run(staging, first, end);
    } else {
      Epilogue<S, false, kUsual>(ring_, item_.column).Run(staging, first, end);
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
      if (job_.is_usual && job_.splits == 1) {
        Finish<true>(staging, first, end);
      } else {
        Finish<false>(staging, first, end);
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
