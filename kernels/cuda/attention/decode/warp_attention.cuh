#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/common/params/attention_head.h"
#include "kernels/cuda/attention/decode/records.cuh"
#include "kernels/cuda/attention/decode/score_options.cuh"
#include "kernels/cuda/attention/decode/shape.cuh"
#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/primitives/widen_pair.cuh"

namespace kernelserve::decode {

// One warp's rows against some of a piece's keys.
//
// Both products are transposed: k and v are the tensor cores' 16-row operands, and the rows of q
// are their 8 columns. Few rows then waste little, and even the widest heads fit in registers.
// Lane l holds the scores and results of rows 2 * (l % 4) and the next, of each block of 8.
template <typename S>
class WarpAttention {
 public:
  // Starts to load the piece's rows from `first_row` on.
  __device__ __forceinline__ WarpAttention(const AttentionParams& p, const Schedule& schedule,
                                           const Piece& piece, int first_row)
      : p_(p), piece_(piece), rows_(piece.rows - first_row), options_(p, piece) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int row = block * 8 + Lane() / 4;
      const RowPlace place = PlaceOfRow(schedule, piece, first_row + row);
      LoadQuery(q_[block],
                p.q.Offset(piece.batch, place.head, piece.sequence.q.start + place.query),
                row < rows_ ? p.head_dim : 0);
    }
    const auto scale =
        static_cast<float>(double{p.scale} * p.ScaleAt(p.k_scale, piece.batch, piece.kv_head));
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const int query = PlaceOfRow(schedule, piece, first_row + Row(i)).query;
      first_seen_[i] = piece.sequence.KeyBegin(query);
      seen_[i] = max(min(piece.sequence.SeenEnd(query), piece.key_end) - first_seen_[i], 0);
      scale_[i] = scale;
      max_[i] = -kInf;
      // A row past the last copies it, so that whatever is read for it exists.
      if constexpr (S::kHasOptions)
        options_.SetRow(i, PlaceOfRow(schedule, piece, min(first_row + Row(i), piece.rows - 1)));
    }
  }

  // Says which keys the first call of Attend will bring.
  __device__ __forceinline__ void Expect(int first_key) {
    if constexpr (S::kHasOptions) options_.Load(first_key);
  }

  // Comes before the first keys, and waits for q. `parking` is S::kParkedBytes of shared memory.
  __device__ __forceinline__ void PrepareQueries(uint32_t parking) {
    if (S::kQuantized && p_.q.dtype == DType::kBFloat16) NarrowQueries();
    parked_ = parking + threadIdx.x * 8;
#pragma unroll
    for (int step = kHeldSteps; step < S::kHeadDim / 16; ++step)
      Parked(step) = {q_[0][2 * step], q_[0][2 * step + 1]};
  }

  // Takes in kStepKeys keys from `first_key` on, whose rows start at `k` and `v` in shared memory.
  // The next call will bring those from `next_key` on.
  __device__ __forceinline__ void Attend(int first_key, int next_key, uint32_t k, uint32_t v) {
    float scores[kBlocks][4] = {};
    WithCacheDType([&]<DType kDType>() { MultiplyKeys<kDType>(k, scores); });
    ScaleAndMask(first_key, scores);
    Expect(next_key);
    Weigh(scores);
    if constexpr (S::kHasOptions) options_.Drop(first_key, scores[0]);
    WithCacheDType([&]<DType kDType>() { MultiplyValues<kDType>(v, scores); });
  }

  // Writes a record of S::kRecordFloats for each row.
  __device__ __forceinline__ void Store(float* records) const {
    const float unboost = (p_.k.dtype == DType::kBFloat16 ? 1 : 1 / kHalfBoost) *
                          (S::kHasOptions ? p_.dropout.kept_scale : 1);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const float sum = OverKeys(sum_[i], [](float a, float b) { return a + b; });
      if (Row(i) >= rows_) continue;
      float* const record = records + Row(i) * S::kRecordFloats;
      if (Lane() < 4) *reinterpret_cast<float2*>(record + S::kValueDim) = {max_[i], sum};
#pragma unroll
      for (int n = 0; n < S::kValueDim / 8; ++n) {
        const int channel = S::kQuantized ? Lane() / 4 * 2 + n % 2 : Lane() / 4 + n % 2 * 8;
        record[n / 2 * 16 + channel] = out_[n / 2][i / 2][n % 2 * 2 + i % 2] * unboost;
      }
    }
  }

 private:
  static constexpr int kBlocks = S::kWarpRows / 8, kLaneRows = 2 * kBlocks;
  static constexpr int kHeldSteps = S::kHeadDim / 16 - S::kParkedWords / 2;
  static_assert(kBlocks == 1 || (S::kParkedWords == 0 && !S::kHasOptions));

  // Weights are at most 1. Raised by this, the many small ones of a long row survive in float16.
  static constexpr float kHalfBoost = 1 << 14;

  template <DType kDType>
  using Operand = std::conditional_t<kDType == DType::kBFloat16, __nv_bfloat16, __half>;

  static __device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }
  static __device__ __forceinline__ int Row(int i) { return i / 2 * 8 + Lane() % 4 * 2 + i % 2; }
  static __device__ __forceinline__ float PowerOfTwo(int exponent) {
    return __int_as_float((exponent + 127) << 23);
  }

  // Combines `value` over the eight lanes that hold the same rows.
  template <typename Combine>
  static __device__ __forceinline__ float OverKeys(float value, Combine combine) {
#pragma unroll
    for (int distance = 4; distance < kWarpSize; distance *= 2)
      value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
    return value;
  }

  static __device__ __forceinline__ uint32_t Transpose(uint32_t matrix) {
    uint32_t result;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(matrix));
    return result;
  }

  // A uniform branch around each product, which saves a kernel for each dtype.
  template <typename Body>
  __device__ __forceinline__ void WithCacheDType(Body body) const {
    if constexpr (S::kQuantized) {
      if (p_.k.dtype == DType::kFloat8E4M3) return body.template operator()<DType::kFloat8E4M3>();
      if (p_.k.dtype == DType::kFloat8E5M2) return body.template operator()<DType::kFloat8E5M2>();
      body.template operator()<DType::kInt8>();
    } else {
      if (p_.k.dtype == DType::kFloat16) return body.template operator()<DType::kFloat16>();
      body.template operator()<DType::kBFloat16>();
    }
  }

  // A lane gets four neighbouring channels of a quantised key, so it takes the same ones of q.
  __device__ __forceinline__ void LoadQuery(uint32_t (&q)[S::kHeadDim / 8], int64_t offset,
                                            int channels) const {
    const auto* const pairs = static_cast<const uint32_t*>(p_.q.data) + (offset >> 1);
#pragma unroll
    for (int n = 0; n < S::kHeadDim / 8; ++n) {
      const int pair = S::kQuantized ? n / 2 * 8 + Lane() % 4 * 2 + n % 2 : n * 4 + Lane() % 4;
      q[n] = n * 8 < channels ? pairs[pair] : 0;
    }
  }

  // A quantised cache is multiplied in float16. So a row of bfloat16 is scaled by a power of two
  // that takes it to the top of that range, where all within 2^-31 of its largest stay exact.
  __device__ __forceinline__ void NarrowQueries() {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      float largest = 0x1p-100F;
#pragma unroll
      for (const uint32_t pair : q_[block]) {
        const float2 wide = Unpack<__nv_bfloat16>(pair);
        largest = fmaxf(largest, fmaxf(fabsf(wide.x), fabsf(wide.y)));
      }
      const int exponent = (__float_as_int(MaxOverLanes<4>(largest)) >> 23) - 127 - 14;
      const float factor = PowerOfTwo(-exponent);
#pragma unroll
      for (uint32_t& pair : q_[block]) {
        const float2 wide = Unpack<__nv_bfloat16>(pair);
        pair = Pack<__half>(wide.x * factor, wide.y * factor);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i)
        scale_[2 * block + i] *= PowerOfTwo(__shfl_sync(kWholeWarp, exponent, 4 * Row(i)));
    }
  }

  __device__ __forceinline__ uint2& Parked(int step) const {
    return SharedAt<uint2>(parked_ + (step - kHeldSteps) * 8 * kThreads);
  }

  template <DType kDType>
  __device__ __forceinline__ void MultiplyKeys(uint32_t k, float (&scores)[kBlocks][4]) const {
    // A lone block alternates between two sums, so that a product need not wait for the last.
    float other[4] = {};
    const auto add = [&](int step, const uint32_t(&keys)[4]) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const uint2 q =
            step < kHeldSteps ? uint2{q_[block][2 * step], q_[block][2 * step + 1]} : Parked(step);
        Mma<Operand<kDType>, false>(kBlocks == 1 && step % 2 == 1 ? other : scores[block], keys,
                                    q.x, q.y);
      }
    };
    k += ChunkOffset<S>(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int n = 0; n < S::kHeadDim * S::kElementBytes / 32; ++n) {
      uint32_t words[4];
      LoadMatrices(words, ChunksOn(k, n));
      if constexpr (S::kQuantized) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint32_t upper = words[2 * half], lower = words[2 * half + 1];
          add(2 * n + half, {WidenPair<kDType, 0>(upper), WidenPair<kDType, 0>(lower),
                             WidenPair<kDType, 1>(upper), WidenPair<kDType, 1>(lower)});
        }
      } else {
        add(n, words);
      }
    }
    if constexpr (kBlocks == 1) {
#pragma unroll
      for (int n = 0; n < 4; ++n) scores[0][n] += other[n];
    }
  }

  // Score n of a block is of the lane's row n % 2, and of its key n / 2.
  template <typename Visit>
  static __device__ __forceinline__ void ForEach(float (&scores)[kBlocks][4], Visit visit) {
#pragma unroll
    for (int n = 0; n < 4 * kBlocks; ++n)
      visit(scores[n / 4][n % 4], n / 4 * 2 + n % 2, Lane() / 4 + n / 2 % 2 * 8);
  }

  __device__ __forceinline__ void ScaleAndMask(int first_key, float (&scores)[kBlocks][4]) const {
    ForEach(scores, [&](float& score, int i, int) { score *= scale_[i]; });
    if (p_.softcap != 0) {
      ForEach(scores, [&](float& score, int, int) {
        score = p_.softcap * tanhf(__fdividef(score, p_.softcap));
      });
    }
    if constexpr (S::kHasOptions) options_.Adjust(first_key, scores[0]);
    ForEach(scores, [&](float& score, int i, int key) {
      if (static_cast<unsigned>(first_key + key - first_seen_[i]) >= seen_[i]) score = -kInf;
    });
  }

  // Online softmax. Most steps find no new maximum, and skip the shuffles and the rescaling.
  __device__ __forceinline__ void Weigh(float (&scores)[kBlocks][4]) {
    bool outgrown = false;
    ForEach(scores, [&](float& score, int i, int) { outgrown |= score > max_[i]; });
    if (__any_sync(kWholeWarp, outgrown)) {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        const float own = fmaxf(scores[i / 2][i % 2], scores[i / 2][i % 2 + 2]);
        const float top =
            fmaxf(max_[i], OverKeys(own, [](float a, float b) { return fmaxf(a, b); }));
        const float decay = Weight(max_[i], top);
        max_[i] = top;
        sum_[i] *= decay;
#pragma unroll
        for (auto& blocks : out_) {
          blocks[i / 2][i % 2] *= decay;
          blocks[i / 2][i % 2 + 2] *= decay;
        }
      }
    }
    ForEach(scores, [&](float& score, int i, int) {
      score = Weight(score, max_[i]);
      sum_[i] += score;
    });
  }

  template <DType kDType>
  __device__ __forceinline__ void MultiplyValues(uint32_t v, const float (&weights)[kBlocks][4]) {
    constexpr float kBoost = kDType == DType::kBFloat16 ? 1 : kHalfBoost;
    uint32_t packed[kBlocks][2];
#pragma unroll
    for (int n = 0; n < 2 * kBlocks; ++n) {
      const float* const pair = &weights[n / 2][n % 2 * 2];
      packed[n / 2][n % 2] = Transpose(Pack<Operand<kDType>>(pair[0] * kBoost, pair[1] * kBoost));
    }
    const auto add = [&](int step, const uint32_t(&values)[4]) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block)
        Mma<Operand<kDType>, false>(out_[step][block], values, packed[block][0], packed[block][1]);
    };
    v += S::kQuantized ? ChunkOffset<S>(Lane() % 16, Lane() / 16)
                       : ChunkOffset<S>(Lane() / 16 * 8 + Lane() % 8, Lane() / 8 % 2);
#pragma unroll
    for (int n = 0; n < S::kValueDim * S::kElementBytes / 32; ++n) {
      uint32_t words[4];
      LoadMatricesTransposed(words, ChunksOn(v, n));
      if constexpr (S::kQuantized) {
        // A word has two channels of two keys. Even channels become the operand's upper 8 rows.
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint32_t early = __byte_perm(words[2 * half], 0, 0x3120),
                         late = __byte_perm(words[2 * half + 1], 0, 0x3120);
          add(2 * n + half, {WidenPair<kDType, 0>(early), WidenPair<kDType, 1>(early),
                             WidenPair<kDType, 0>(late), WidenPair<kDType, 1>(late)});
        }
      } else {
        add(n, words);
      }
    }
  }

  const AttentionParams& p_;
  const Piece& piece_;
  int rows_;
  ScoreOptions options_;
  uint32_t parked_ = 0;
  uint32_t q_[kBlocks][S::kHeadDim / 8];
  int first_seen_[kLaneRows];  // Each row's first key,
  unsigned seen_[kLaneRows];   // and how many it sees from there up to the piece's end.
  float scale_[kLaneRows], max_[kLaneRows];
  float sum_[kLaneRows] = {};  // Over this lane's keys.
  float out_[S::kValueDim / 16][kBlocks][4] = {};
};

}  // namespace kernelserve::decode
