#pragma once

// Which tiles an attention kernel must visit, and which of a tile's scores count.
#include <cstdint>

#include "kernels/common/params/attention_head.h"
#include "kernels/cuda/attention/dropout.cuh"
#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::flash {

// Queries [first_query, query_end) against keys [first_key, key_end).
struct Patch {
  int first_query, query_end, first_key, key_end;

  __device__ __forceinline__ bool IsInBand(const Sequence& s) const {
    return query_end <= s.q.length &&
           ((first_key >= s.first_key && key_end <= s.prefix) ||
            (first_key >= s.KeyBegin(query_end - 1) && key_end <= s.KeyEnd(first_query)));
  }

  // Whether any block that its used rows touch is `on`. The whole warp calls this.
  __device__ __forceinline__ bool HasBlock(const AttentionHead& head, bool on) const {
    const AttentionParams& p = head.p;
    const int last_query = min(query_end, head.sequence.q.length) - 1,
              last_key = min(key_end, head.sequence.kv.length) - 1;
    if (last_query < first_query || last_key < first_key) return false;
    const int top = first_query / p.block_queries, left = first_key / p.block_keys;
    const int width = last_key / p.block_keys - left + 1,
              count = (last_query / p.block_queries - top + 1) * width;
    bool found = false;
    for (int i = threadIdx.x % kWarpSize; i < count; i += kWarpSize) {
      found |= head.BlockIsOn(top + i / width, left + i % width) == on;
    }
    return __any_sync(kWholeWarp, found);
  }
};

// The tiles of keys that a tile of queries has anything to do with.
template <int kQueries, int kKeys>
class KeyWalk {
 public:
  __device__ __forceinline__ KeyWalk(const Sequence& s, int first_query)
      : first_query_(first_query),
        begin_(s.KeyBegin(first_query)),
        end_(first_query < s.q.length ? s.SeenEnd(min(first_query + kQueries, s.q.length) - 1)
                                      : 0) {}

  // The first key of the first such tile from `key` on; end() or more if there is none.
  template <bool kOptions>
  __device__ __forceinline__ int From(const AttentionHead& head, int key) const {
    if constexpr (kOptions) {
      const int begin = begin_ / kKeys * kKeys;
      key = max(key, head.sequence.first_key / kKeys * kKeys);
      for (; (key = key < head.sequence.prefix ? key : max(key, begin)) < end_; key += kKeys) {
        const Patch patch{first_query_, first_query_ + kQueries, key, key + kKeys};
        if (!head.p.block_mask.present() || patch.HasBlock(head, true)) break;
      }
      return key;
    } else {
      return max(key, begin_);
    }
  }
  __device__ __forceinline__ int end() const { return end_; }

 private:
  int first_query_, begin_, end_;
};

// The queries and keys of a lane's share of a warp's patch of scores, whose rows are queries or,
// if kTransposed, keys. Sets of them are bits, numbered by Bit(). With dropout, the patch's first
// key is a multiple of 4.
template <typename Scores, bool kTransposed>
class Fragment {
 public:
  using Bits =
      std::conditional_t<(Scores::kLaneRows * Scores::kLaneColumns > 32), uint64_t, uint32_t>;

  __device__ __forceinline__ Fragment(int first_row, int first_column)
      : first_row_(first_row), first_column_(first_column) {}

  static constexpr __device__ Bits Bit(int row, int i) {
    return Bits{1} << (row * Scores::kLaneColumns + i);
  }
  __device__ __forceinline__ int Query(int row, int i) const {
    return kTransposed ? Column(i) : Row(row);
  }
  __device__ __forceinline__ int Key(int row, int i) const {
    return kTransposed ? Row(row) : Column(i);
  }

  __device__ __forceinline__ Patch patch() const {
    const int row_end = first_row_ + Scores::kLaneRows * 8,
              column_end = first_column_ + Scores::kLaneColumns * 4;
    return kTransposed ? Patch{first_column_, column_end, first_row_, row_end}
                       : Patch{first_row_, row_end, first_column_, column_end};
  }

  // The whole warp calls these three.
  template <bool kOptions>
  __device__ __forceinline__ Bits Hidden(const AttentionHead& head) const {
    Bits hidden = patch().IsInBand(head.sequence) ? 0 : OutOfBand(head.sequence);
    if constexpr (kOptions) {
      if (head.NeedsMask()) {
        Bits masked = 0;
        ForEachEntry<uint8_t>(head, head.p.mask, hidden, [&](int row, int i, uint8_t shown) {
          if (shown == 0) masked |= Bit(row, i);
        });
        hidden |= masked;
      }
      if (head.p.block_mask.present() && patch().HasBlock(head, false))
        hidden |= InOffBlocks(head, hidden);
    }
    return hidden;
  }

  __device__ __forceinline__ Bits Dropped(const AttentionHead& head) const {
    if (!head.p.dropout.present()) return 0;
    const uint2 seed = SeedOf(head.p.dropout);
    return kTransposed ? DroppedOfSharedRows(head, seed) : DroppedOfSharedColumns(head, seed);
  }

  // A score gets the same bits whether or not it is transposed.
  __device__ __forceinline__ void AddAlibiAndBias(const AttentionHead& head, Bits hidden,
                                                  Scores& scores) const {
    const AttentionParams& p = head.p;
    if (p.alibi_slopes.present()) {
      const float slope = head.Slope();
      const auto ahead = static_cast<float>(Query(0, 0) + head.sequence.position - Key(0, 0));
      ForEach([&](int row, int i) {
        const int more = kTransposed ? Scores::Column(i) - row * 8 : row * 8 - Scores::Column(i);
        scores.At(row, i) = fmaf(-slope, fabsf(ahead + more), scores.At(row, i));
      });
    }
    const auto add = [&](int row, int i, float bias) {
      scores.At(row, i) = __fadd_rn(scores.At(row, i), bias);
    };
    if (p.bias.dtype == DType::kFloat32) {
      ForEachEntry<float>(head, p.bias, hidden, add);
    } else if (p.bias.present()) {
      const bool is_float16 = p.bias.dtype == DType::kFloat16;
      ForEachEntry<uint16_t>(head, p.bias, hidden, [&](int row, int i, uint32_t bits) {
        add(row, i, is_float16 ? Unpack<__half>(bits).x : Unpack<__nv_bfloat16>(bits).x);
      });
    }
  }

  // Calls `visit(row, i)` for each score, unrolled, so that it may index registers.
  template <typename Visit>
  static __device__ __forceinline__ void ForEach(Visit visit) {
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; ++i) {
#pragma unroll
      for (int row = 0; row < Scores::kLaneRows; ++row) visit(row, i);
    }
  }

  static __device__ __forceinline__ void Set(Scores& scores, Bits which, float value) {
    if (!__any_sync(kWholeWarp, which != 0)) return;
    ForEach([&](int row, int i) {
      if ((which & Bit(row, i)) != 0) scores.At(row, i) = value;
    });
  }

 private:
  static constexpr int kCount = Scores::kLaneRows * Scores::kLaneColumns;

  __device__ __forceinline__ int Row(int row) const {
    return first_row_ + row * 8 + threadIdx.x % kWarpSize / 4;
  }
  __device__ __forceinline__ int Column(int i) const {
    return first_column_ + Scores::Column(i) + threadIdx.x % 4 * 2;
  }

  // Within a row, the lane's columns that are before `bound`.
  __device__ __forceinline__ uint32_t Before(int bound) const {
    const int ahead = max(bound - Column(0), 0);
    return (1U << min(ahead / 8 * 2 + min(ahead % 8, 2), +Scores::kLaneColumns)) - 1;
  }

  __device__ __forceinline__ Bits OutOfBand(const Sequence& s) const {
    constexpr uint32_t kRow = (1U << Scores::kLaneColumns) - 1;
    Bits hidden = 0;
#pragma unroll 1
    for (int row = 0; row < Scores::kLaneRows; ++row) {
      const int own = Row(row);
      uint32_t seen = 0;
      if constexpr (kTransposed) {
        if (own < s.kv.length) seen = Before(s.QueryEnd(own)) & ~Before(s.QueryBegin(own));
        if (s.InPrefix(own)) seen = Before(s.q.length);
      } else if (own < s.q.length) {
        seen = (Before(s.KeyEnd(own)) & ~Before(s.KeyBegin(own))) |
               (Before(s.prefix) & ~Before(s.first_key));
      }
      hidden |= Bits{~seen & kRow} << (row * Scores::kLaneColumns);
    }
    return hidden;
  }

  // It is rare, so it is a loop, which keeps the code small.
  __device__ __forceinline__ Bits InOffBlocks(const AttentionHead& head, Bits hidden) const {
    Bits bits = 0;
#pragma unroll 1
    for (int n = 0; n < kCount; ++n) {
      const int row = n / Scores::kLaneColumns, i = n % Scores::kLaneColumns;
      if ((hidden & Bit(row, i)) == 0 &&
          !head.BlockIsOn(Query(row, i) / head.p.block_queries, Key(row, i) / head.p.block_keys))
        bits |= Bit(row, i);
    }
    return bits;
  }

  // Calls `use(row, i, entry)` for each score. Those that are `hidden` are not read, and get 0.
  template <typename Entry, typename Use>
  __device__ __forceinline__ void ForEachEntry(const AttentionHead& head, const ScoresView& view,
                                               Bits hidden, Use use) const {
    struct alignas(2 * sizeof(Entry)) Pair {
      Entry entries[2];
    };
    const int64_t row_stride = 8 * (kTransposed ? view.key_stride : view.query_stride);
    const int64_t column_stride = kTransposed ? view.query_stride : view.key_stride;
    const Entry* const first = static_cast<const Entry*>(view.data) +
                               view.Offset(head.batch, head.head, Query(0, 0), Key(0, 0));
    if (!kTransposed && column_stride == 1 &&
        __all_sync(kWholeWarp,
                   hidden == 0 && reinterpret_cast<uintptr_t>(first) % sizeof(Pair) == 0)) {
#pragma unroll
      for (int n = 0; n < kCount; n += 2) {
        const int row = n / Scores::kLaneColumns, i = n % Scores::kLaneColumns;
        const Pair pair = reinterpret_cast<const Pair*>(first + row * row_stride)[i * 2];
        use(row, i, pair.entries[0]);
        use(row, i + 1, pair.entries[1]);
      }
      return;
    }
#pragma unroll
    for (int row = 0; row < Scores::kLaneRows; ++row) {
      const Entry* at = first + row * row_stride;
#pragma unroll
      for (int i = 0; i < Scores::kLaneColumns; ++i) {
        use(row, i, (hidden & Bit(row, i)) == 0 ? __ldg(at) : Entry{0});
        at += (i % 2 == 0 ? 1 : 7) * column_stride;
      }
    }
  }

  // One draw serves four keys of one query. Bit w says whether it drops the key w.
  static __device__ __forceinline__ uint32_t Draw(const AttentionHead& head, uint2 seed, int query,
                                                  int key) {
    const Dropout& dropout = head.p.dropout;
    uint32_t kept = 0;
    ShiftInKept(dropout, DrawDropout(seed, key / 4, query, head.head, head.batch), kept);
    return kept ^ 0xF;
  }

  // Two lanes hold those four keys. Each draws for every other row, and they swap halves.
  __device__ __forceinline__ Bits DroppedOfSharedColumns(const AttentionHead& head,
                                                         uint2 seed) const {
    constexpr int kPairs = Scores::kLaneColumns / 2;
    const int side = threadIdx.x % 2;
    Bits own = 0, given = 0;
#pragma unroll 4
    for (int n = 0; n < kCount / 4; ++n) {
      const int row = n / kPairs * 2 + side, i = n % kPairs * 2;
      const uint32_t drawn = Draw(head, seed, Row(row), Column(i));
      own |= Bits{drawn >> 2 * side & 3} << (row * Scores::kLaneColumns + i);
      given |= Bits{drawn >> 2 * (1 - side) & 3} << (row * Scores::kLaneColumns + i);
    }
    return own | __shfl_xor_sync(kWholeWarp, given, 1);
  }

  // Four lanes do. Each draws for every fourth score, and takes its own key's bit of all the draws.
  __device__ __forceinline__ Bits DroppedOfSharedRows(const AttentionHead& head, uint2 seed) const {
    constexpr auto kEveryFourth = static_cast<Bits>(0x1111111111111111);
    const int lane = threadIdx.x % kWarpSize, word = lane / 4 % 4;
    Bits drawn = 0, dropped = 0;
#pragma unroll 4
    for (int n = 0; n < kCount; n += 4) {
      const int row = n / Scores::kLaneColumns, i = n % Scores::kLaneColumns + word;
      drawn |= Bits{Draw(head, seed, Column(i), Row(row))} << n;
    }
#pragma unroll
    for (int n = 0; n < 4; ++n)
      dropped |= (__shfl_sync(kWholeWarp, drawn, (lane & ~12) | n * 4) >> word & kEveryFourth) << n;
    return dropped;
  }

  int first_row_, first_column_;
};

}  // namespace kernelserve::flash
