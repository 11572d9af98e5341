#pragma once

// A lane's 32 scores in one step, and what the options do to them. In a set of them, bit n stands
// for Scores::values[n]: that is 4 j + 2 row + t, for the lane's column 8 j + t.
#include "kernels/common/params/attention_head.h"
#include "kernels/cuda/attention/sm90/backward/layout.cuh"
#include "kernels/cuda/attention/sm90/dropout.cuh"
#include "kernels/cuda/attention/softcap.cuh"

namespace kernelserve::hopper::backward {

inline constexpr uint32_t kAllScores = 0xFFFFFFFF;
inline constexpr int kLaneScores = kTileRows / 2;

__device__ __forceinline__ void ZeroAllBut(uint32_t kept, Scores& scores) {
#pragma unroll
  for (int n = 0; n < kLaneScores; ++n)
    scores.values[n] = (kept >> n & 1) != 0 ? scores.values[n] : 0;
}

template <Side kSide, bool kCut>
class Patch {
 public:
  __device__ __forceinline__ Patch(const AttentionParams& p, const Work& work, int warp,
                                   int first_column, int head)
      : p_(p),
        work_(work),
        row_(LaneRow(work, warp)),
        column_(first_column + Lane() % 4 * 2),
        head_(head) {}

  // Those that the lengths, the band and the prefix leave.
  __device__ __forceinline__ uint32_t InBand() const {
    const Band<kSide, kCut> band{work_.sequence};
    const auto of_row = [&](int row) {
      uint32_t met = Before(band.Prefix(row)) | (Before(band.End(row)) & ~Before(band.Begin(row)));
      if (kCut && !kKeepsKeys) met &= ~Before(band.s.first_key);
      if (kCut && kKeepsKeys && row < band.s.first_key) met = 0;
      return row < band.kept().length ? met & kFirstRow : 0;
    };
    return of_row(row_) | of_row(row_ + 8) << 2;
  }

  // Those of `visible` that the mask leaves.
  __device__ __forceinline__ uint32_t Unmasked(uint32_t visible) const {
    uint32_t on = 0;
    ForEachEntry<uint8_t>(p_.mask, visible,
                          [&](int n, uint32_t entry) { on |= min(entry, 1U) << n; });
    return on;
  }

  // One draw serves four keys of one query, which two or four lanes share. They take turns.
  __device__ __forceinline__ uint32_t NotDropped() const {
    const int lane = Lane();
    if constexpr (kKeepsKeys) {
      const int word = lane / 4 % 4;  // Of this lane's keys. It draws for score 4 j + word.
      const uint32_t drawn = Draw(row_ / 4 + word / 2 * 2, 0, column_ + word % 2, 8);
      uint32_t kept = 0;
#pragma unroll
      for (int n = 0; n < 4; ++n)
        kept |= (__shfl_sync(kWholeWarp, drawn, (lane & ~12) | n * 4) >> word & 0x11111111) << n;
      return kept;
    } else {
      const int row = lane % 2;  // That it draws for. Its keys have words 2 row and the next.
      const uint32_t drawn = Draw(column_ / 4, 2, row_ + row * 8, 0);
      const uint32_t other = __shfl_xor_sync(kWholeWarp, drawn, 1);
      return row == 0 ? (drawn & kFirstRow) | (other & kFirstRow) << 2
                      : (other >> 2 & kFirstRow) | (drawn & ~kFirstRow);
    }
  }

  // Turns dot products into scores, and multiplies `gradients` by the softcap's derivative.
  __device__ __forceinline__ void Rescore(uint32_t visible, Scores& scores,
                                          Scores& gradients) const {
    if (p_.softcap != 0) {
      Cap(scores, gradients);
    } else {
      scores.ForEach([&](float& score, int, int) { score *= p_.scale; });
    }
    if (p_.alibi_slopes.present()) AddAlibi(scores);
    if (p_.bias.dtype == DType::kFloat32) {
      ForEachEntry<float>(p_.bias, visible, [&](int n, float bias) { scores.values[n] += bias; });
    } else if (p_.bias.present()) {
      const bool is_float16 = p_.bias.dtype == DType::kFloat16;
      ForEachEntry<uint16_t>(p_.bias, visible, [&](int n, uint32_t bias) {
        scores.values[n] += is_float16 ? Unpack<__half>(bias).x : Unpack<__nv_bfloat16>(bias).x;
      });
    }
  }

 private:
  static constexpr bool kKeepsKeys = kSide == Side::kKeys;
  static constexpr uint32_t kFirstRow = 0x33333333;

  // Within kFirstRow, the scores whose columns are before `bound`.
  __device__ __forceinline__ uint32_t Before(int bound) const {
    const unsigned columns = max(bound - column_, 0);
    return __funnelshift_lc(kAllScores, 0, columns / 8 * 4 + min(columns % 8, 2U));
  }

  // Bit 4 j + w says whether word w of the draw that is j strides on keeps its weight.
  __device__ __forceinline__ uint32_t Draw(uint32_t group, int group_stride, uint32_t query,
                                           int query_stride) const {
    const uint32_t head = head_, batch = work_.batch;
    const uint2 seed = SeedOf(p_.dropout);
    uint32_t kept = 0;
#pragma unroll
    for (int j = kLaneScores / 4 - 1; j >= 0; --j) {
      const PhiloxWords words =
          DrawInDoubles(seed, group + j * group_stride, query + j * query_stride, head, batch);
      ShiftInKept(p_.dropout, words, kept);
    }
    return kept;
  }

  // Calls `use(n, entry)` for each score. Those that are not `visible` are not read, and get 0.
  template <typename Entry, typename Use>
  __device__ __forceinline__ void ForEachEntry(const ScoresView& view, uint32_t visible,
                                               Use use) const {
    const int64_t row_stride = kKeepsKeys ? view.key_stride : view.query_stride;
    const int64_t column_stride = kKeepsKeys ? view.query_stride : view.key_stride;
    const Entry* at = static_cast<const Entry*>(view.data) + view.Offset(work_.batch, head_, 0, 0) +
                      row_ * row_stride + column_ * column_stride;
#pragma unroll
    for (int n = 0; n < kLaneScores; ++n) {
      const Entry* const own = at + n / 2 % 2 * 8 * row_stride + n % 2 * column_stride;
      use(n, (visible >> n & 1) != 0 ? __ldg(own) : Entry{0});
      if (n % 4 == 3) at += 8 * column_stride;
    }
  }

  __device__ __forceinline__ void Cap(Scores& scores, Scores& gradients) const {
    const float to_exponent = __fdividef(2 * kLog2E * p_.scale, p_.softcap);
#pragma unroll
    for (int n = 0; n < kLaneScores; ++n) {
      const float tanh = TanhOfExponent(scores.values[n] * to_exponent);
      scores.values[n] = p_.softcap * tanh;
      gradients.values[n] *= fmaf(-tanh, tanh, 1);
    }
  }

  __device__ __forceinline__ void AddAlibi(Scores& scores) const {
    const float slope = p_.alibi_slopes.At(work_.batch, head_);
    const int position = work_.sequence.position;
    const float ahead = column_ - row_ + (kKeepsKeys ? position : -position);
    scores.ForEach([&](float& score, int row, int i) {
      score = fmaf(-slope, fabsf(ahead + (Scores::Column(i) - row * 8)), score);
    });
  }

  const AttentionParams& p_;
  const Work& work_;
  const int row_, column_, head_;
};

}  // namespace kernelserve::hopper::backward
