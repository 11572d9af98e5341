#pragma once

// What the general kernel does to one step's scores, in a lane's two rows.
#include <numbers>

#include "kernels/cuda/attention/sm90/dropout.cuh"
#include "kernels/cuda/attention/sm90/layout.cuh"
#include "kernels/cuda/attention/softcap.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"

namespace kernelserve::hopper {

template <int kKeys>
__device__ __forceinline__ void ApplySoftcap(Sums<kKeys>& scores, float scale, float cap) {
  const float to_exponent = __fdividef(2 * std::numbers::log2e_v<float> * scale, cap);
  scores.ForEach([&](float& score, int, int) { score = TanhOfExponent(score * to_exponent, cap); });
}

inline constexpr int kNoKey = -1;

template <typename L>
class ScoreOptions {
 public:
  using Scores = Sums<L::kKeys>;

  // Starts the loads and draws the random words, while the scores are being computed. `works` and
  // `warp` are as in Consumer, and `fetched_bias` is as the last step's Adjust left it.
  __device__ __forceinline__ ScoreOptions(const Arguments& a, unsigned works, int warp, Step step,
                                          int fetched_bias)
      : a_(a), p_(a.p), work_(L::WorkAt(works)), rows_(L::RowsAt(works)), step_(step), warp_(warp) {
    if (!Has(Step::kRescore | kHides) && !p_.dropout.present()) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      // A row past the last copies it, so that whatever is read for it exists.
      const int row =
          rows_.first + max(min(warp * kWarpRows + r * 8 + Lane() / 4, work_.used_rows - 1), 0);
      queries_[r] = a.by_group.Divide(row);
      heads_[r] = rows_.head + row - queries_[r] * a.group;
    }
    if (!Has(Step::kHasKeys)) return;
    if (p_.bias.present()) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        bias_rows_[r] =
            reinterpret_cast<uintptr_t>(p_.bias.data) +
            p_.bias.Offset(rows_.batch, heads_[r], queries_[r], 0) * (HasNarrowBias() ? 2 : 4);
      }
    }
    if (HasNarrowBias() && fetched_bias != step.first_key) {
      WaitForCopies();
      StartCopyOfBias(step.first_key);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (p_.alibi_slopes.present()) slopes_[r] = p_.alibi_slopes.At(rows_.batch, heads_[r]);
      if (Has(Step::kMasked))
        shown_[r] = a.mask.WordsOf(rows_.batch, heads_[r], queries_[r], step.first_key)[Lane() % 4];
    }
    if (p_.dropout.present()) Draw();
  }

  // It also starts to fetch the bias of the keys that follow, which are nearly always the next.
  __device__ __forceinline__ void Adjust(Scores& scores, int& fetched_bias) const {
    if (Has(Step::kRescore) && Has(Step::kHasKeys)) Rescore(scores);
    fetched_bias = Has(Step::kLast) ? kNoKey : step_.first_key + L::kKeys;
    if (HasNarrowBias() && !Has(Step::kLast)) StartCopyOfBias(fetched_bias);
    if (!Has(kHides)) return;
    uint32_t shown[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      shown[r] = shown_[r] >> (step_.first_key % kGeneralTile / 4);
      if (!Has(Step::kCrossesBegin | Step::kCrossesEnd)) continue;
      const Sequence s{.kv = {.length = work_.kv_len},
                       .position = rows_.position,
                       .band = work_.band,
                       .first_key = rows_.first_key,
                       .chunk = p_.chunk};
      shown[r] &= (KeysBefore(rows_.prefix) & ~KeysBefore(s.first_key)) |
                  (KeysBefore(s.KeyEnd(queries_[r])) & ~KeysBefore(s.KeyBegin(queries_[r])));
    }
    scores.ForEach([&](float& score, int r, int i) {
      if ((shown[r] >> i & 1) == 0) score = -kInf;
    });
  }

  // The factor of the weights that are kept is in Work::value_scale.
  __device__ __forceinline__ void Drop(Fragment (&weights)[L::kKeys / 16]) const {
    if (!p_.dropout.present()) return;
#pragma unroll
    for (int pair = 0; pair < L::kKeys / 4; ++pair) {
      uint32_t halves;  // Each is filled with its own top bit.
      asm("prmt.b32 %0, %1, 0, 0xBB99;" : "=r"(halves) : "r"(kept_[pair % 2] << pair / 2));
      weights[pair / 4].words[pair % 4] &= halves;
    }
  }

 private:
  static constexpr int kPairs = L::kKeys / 8;  // In each of a lane's rows.
  static constexpr int kHides = Step::kMasked | Step::kCrossesBegin | Step::kCrossesEnd;

  __device__ __forceinline__ bool Has(int flags) const { return (step_.flags & flags) != 0; }
  __device__ __forceinline__ int FirstKey() const { return step_.first_key + Lane() % 4 * 2; }

  // A bit for each of the lane's columns whose key is before `key`.
  __device__ __forceinline__ uint32_t KeysBefore(int key) const {
    const int ahead = max(key - FirstKey(), 0);
    return __funnelshift_lc(~0U, 0, ahead / 8 * 2 + min(ahead % 8, 2));
  }

  __device__ __forceinline__ bool HasNarrowBias() const {
    return p_.bias.dtype == DType::kFloat16 || p_.bias.dtype == DType::kBFloat16;
  }
  __device__ __forceinline__ uint32_t BiasRow(int r) const {
    return L::Bias(warp_) + (r * 8 + Lane() / 4) * L::kBiasPitch;
  }

  // Each row comes in aligned chunks, and so keeps its place within the first. The tensor may end
  // within the row's last chunk, which therefore comes element by element.
  __device__ __forceinline__ void StartCopyOfBias(int first_key) const {
    __syncwarp();
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      // Rows that are not used would all ask for the last, and wait for each other.
      if (warp_ * kWarpRows + r * 8 + Lane() / 4 >= work_.used_rows) continue;
      const auto first = bias_rows_[r] + 2 * first_key;
      const int skew = first % 16, own = Lane() % 4 * 16, wanted = skew + 2 * L::kKeys;
      const int in_row = skew + 2 * (work_.kv_len - first_key), in_chunks = in_row & -16;
      const int bytes = min(wanted, in_chunks) - own;
      const uint32_t to = BiasRow(r) + own;
#pragma unroll
      for (int byte = 0; byte < L::kBiasPitch; byte += 64) {
        if (byte >= bytes) continue;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + byte),
                     "l"(first - skew + own + byte)
                     : "memory");
      }
#pragma unroll 1
      for (int byte = in_chunks + Lane() % 4 * 2; byte < min(wanted, in_row); byte += 8)
        SharedAt<uint16_t>(BiasRow(r) + byte) =
            __ldg(reinterpret_cast<const uint16_t*>(first - skew + byte));
    }
  }

  // One draw serves four keys, which two lanes hold. So each draws for one of their two rows, and
  // they swap halves. Pair j's two bits end up j places under the tops of a word's halves.
  __device__ __forceinline__ void Draw() {
    const bool is_odd = Lane() % 2 != 0;
    const auto query = static_cast<uint32_t>(is_odd ? queries_[1] : queries_[0]);
    const auto head = static_cast<uint32_t>(is_odd ? heads_[1] : heads_[0]);
    const auto batch = static_cast<uint32_t>(rows_.batch);
    const uint32_t first = static_cast<uint32_t>(FirstKey()) / 4;
    const uint2 seed = SeedOf(p_.dropout);
    uint32_t kept[4] = {};
#pragma unroll 8
    for (uint32_t pair = 0; pair < kPairs; ++pair) {
      const PhiloxWords words = DrawInDoubles(seed, first + 2 * pair, query, head, batch);
#pragma unroll
      for (int w = 0; w < 4; ++w) ShiftInKept(p_.dropout, words[w], kept[w]);
    }
    const uint32_t of_even = kept[0] | kept[1] << 16, of_odd = kept[2] | kept[3] << 16;
    const uint32_t swapped = __shfl_xor_sync(kWholeWarp, is_odd ? of_even : of_odd, 1);
    kept_[0] = (is_odd ? swapped : of_even) << (16 - kPairs);
    kept_[1] = (is_odd ? of_odd : swapped) << (16 - kPairs);
  }

  __device__ __forceinline__ void Rescore(Scores& scores) const {
    float scale = work_.raw_scale;  // Until something has applied it.
    if (p_.softcap != 0) {
      ApplySoftcap(scores, scale, p_.softcap);
      scale = 1;
    }
    if (p_.alibi_slopes.present()) {
      const int from = rows_.position - FirstKey();
      const float ahead[2] = {static_cast<float>(queries_[0] + from),
                              static_cast<float>(queries_[1] + from)};
      scores.ForEach([&](float& score, int r, int i) {
        score = fmaf(score, scale, -slopes_[r] * fabsf(ahead[r] - Scores::Column(i)));
      });
      scale = 1;
    }
    if (p_.bias.dtype == DType::kFloat32) {
      AddFloatBias(scores, scale);
    } else if (p_.bias.present()) {
      AddBias(scores, scale);
    } else if (scale != 1) {
      scores.ForEach([&](float& score, int, int) { score *= scale; });
    }
  }

  // What it adds past the last key is left over from other steps, and is hidden afterwards.
  __device__ __forceinline__ void AddBias(Scores& scores, float scale) const {
    // In shared memory: the lane's first pair of each row.
    const auto first_pair = [&](int r) -> uint32_t {
      return BiasRow(r) + bias_rows_[r] % 16 + Lane() % 4 * 4;
    };
    const uint32_t bias_at[2] = {first_pair(0), first_pair(1)};
    const auto add = [&](auto pair_at) {
#pragma unroll
      for (int n = 0; n < 2 * kPairs; ++n) {
        const float2 pair = Unpack<typename L::Dot>(pair_at(bias_at[n % 2] + n / 2 * 16));
        scores.values[2 * n] = fmaf(scores.values[2 * n], scale, pair.x);
        scores.values[2 * n + 1] = fmaf(scores.values[2 * n + 1], scale, pair.y);
        if (n % 8 == 7) __syncwarp();  // Or all the loads would go first, and spill.
      }
    };
    WaitForCopies();
    __syncwarp();
    if (a_.bias_in_pairs) return add([](uint32_t at) { return SharedAt<uint32_t>(at); });
    add([](uint32_t at) {
      return SharedAt<uint16_t>(at) | uint32_t{SharedAt<uint16_t>(at + 2)} << 16;
    });
  }

  // It would not fit in shared memory.
  __device__ __forceinline__ void AddFloatBias(Scores& scores, float scale) const {
    const int left = work_.kv_len - FirstKey();
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* row = reinterpret_cast<const float*>(bias_rows_[r]) + FirstKey();
      asm volatile("" : "+l"(row));  // Or each load would work out an address of its own.
#pragma unroll
      for (int i = 0; i < Scores::kLaneColumns; ++i) {
        const int column = Scores::Column(i);
        scores.At(r, i) = fmaf(scores.At(r, i), scale, column < left ? __ldg(row + column) : 0);
        if (i % 16 == 15) __syncwarp();
      }
    }
  }

  const Arguments& a_;
  const AttentionParams& p_;
  const Work& work_;
  const TileRows& rows_;
  const Step step_;
  const int warp_;
  int queries_[2] = {}, heads_[2] = {};
  uintptr_t bias_rows_[2] = {};
  float slopes_[2] = {};
  uint32_t shown_[2] = {~0U, ~0U}, kept_[2] = {};
};

// The plain kernels have none.
struct NoScoreOptions {
  __device__ __forceinline__ NoScoreOptions(const Arguments&, unsigned, int, Step, int) {}
};

}  // namespace kernelserve::hopper
