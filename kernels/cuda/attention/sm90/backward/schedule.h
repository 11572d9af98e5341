#pragma once

// What a block of the backward pass keeps, what streams past it, and the order in which blocks take
// their work. It is plain C++, so that the host can test it.
#include <algorithm>
#include <cstdint>

#include "kernels/common/params/sequence.h"

namespace kernelserve::hopper::backward {

inline constexpr int kTileRows = 64;  // Streamed in a step, and kept by a consumer.
inline constexpr int kConsumers = 2, kBlockRows = kConsumers * kTileRows;

// What is kept. Kept rows are the rows of the scores, and streamed ones are their columns.
enum class Side { kQueries, kKeys };

// The streamed tiles [0, prefix) and [begin, end), where prefix <= begin <= end.
struct Tiles {
  int prefix = 0, begin = 0, end = 0;

  KS_HOST_DEVICE int count() const { return prefix + end - begin; }
  KS_HOST_DEVICE int At(int index) const { return index < prefix ? index : index - prefix + begin; }

  // A range of indices that has all of `part`, which is for some of the same kept rows.
  KS_HOST_DEVICE int BeginOf(Tiles part) const {
    return prefix > 0 || part.begin == part.end ? 0 : part.begin - begin;
  }
  KS_HOST_DEVICE int EndOf(Tiles part) const {
    return part.begin == part.end ? part.prefix : part.end - begin + prefix;
  }
};

// A sequence as one side sees it. kCut is as in Sequence.
template <Side kSide, bool kCut = true>
struct Band {
  static constexpr bool kKeepsKeys = kSide == Side::kKeys;
  const Sequence& s;

  KS_HOST_DEVICE const Rows& kept() const { return kKeepsKeys ? s.kv : s.q; }
  KS_HOST_DEVICE const Rows& streamed() const { return kKeepsKeys ? s.q : s.kv; }

  // A used row meets columns [0, Prefix) and [Begin, End). The second may be empty or reversed.
  // The first leaves left padding to the caller.
  KS_HOST_DEVICE int Prefix(int row) const {
    if (!kKeepsKeys) return s.prefix;
    return row < s.prefix ? s.q.length : 0;
  }
  KS_HOST_DEVICE int Begin(int row) const {
    return kKeepsKeys ? s.QueryBegin<kCut>(row) : s.KeyBegin<kCut>(row);
  }
  KS_HOST_DEVICE int End(int row) const {
    return kKeepsKeys ? s.QueryEnd<kCut>(row) : s.KeyEnd<kCut>(row);
  }

  // Those that any used row of `rows` from `first` on meets.
  KS_HOST_DEVICE Tiles TilesOf(int first, int rows) const {
    const int last = std::min(first + rows, kept().length) - 1;
    if (last < first) return {};
    const int prefix = CeilDiv(Prefix(first), kTileRows);
    const int begin = std::max(Begin(first) / kTileRows, prefix),
              end = CeilDiv(End(last), kTileRows);
    if (Begin(first) >= End(last) || begin >= end) return {prefix, prefix, prefix};
    return {prefix, begin, end};
  }

  KS_HOST_DEVICE int blocks() const { return CeilDiv(kept().owned, kBlockRows); }

  // A causal mask gives the last queries and the first keys the most to do, so they go first.
  KS_HOST_DEVICE int FirstRowOf(int rank) const {
    return (kKeepsKeys ? rank : blocks() - 1 - rank) * kBlockRows;
  }
};

// The most pieces of `piece_rows` that the sequences on a side with `rows` can make.
KS_HOST_DEVICE int64_t MostPieces(const AttentionParams& p, int rows, int piece_rows) {
  return p.cu_seqlens_q.present() ? rows / piece_rows + p.batch
                                  : int64_t{p.batch} * CeilDiv(rows, piece_rows);
}

// kBlockRows kept rows, of any head.
struct alignas(8) RowBlock {
  int batch, rank;
};

struct Queue {
  int blocks;
  int sorted_heads;  // The last KV heads.
  unsigned taken;    // Beyond the first item of each block of threads.
};

// An item is a RowBlock, a KV head, and a part of the query heads that read it. Most items go
// sequence by sequence and head by head, so that what they stream is in L2. Those of the last heads
// go longest first, so that all multiprocessors finish together.
struct Schedule {
  Queue* queue;
  RowBlock* in_order;
  RowBlock* longest_first;
  int capacity;  // Of each.
  int parts, heads_in_part;

  struct Item {
    RowBlock block;
    int kv_head, part;
  };

  // `blocks_of(batch)` is that sequence's count.
  template <typename BlocksOf>
  KS_HOST_DEVICE Item Pick(unsigned index, unsigned kv_heads, unsigned blocks,
                           unsigned sorted_heads, BlocksOf blocks_of) const {
    const unsigned place = index / parts, heads = kv_heads - sorted_heads;
    const int part = static_cast<int>(index - place * parts);
    if (place >= blocks * heads) {
      const unsigned within = place - blocks * heads;
      return {longest_first[within / sorted_heads], static_cast<int>(heads + within % sorted_heads),
              part};
    }
    const RowBlock near = in_order[place / heads];
    const unsigned within = near.rank * heads + place % heads, count = blocks_of(near.batch);
    return {{near.batch, static_cast<int>(within % count)}, static_cast<int>(within / count), part};
  }
};

// Enough heads to keep the others busy while one block does the longest item, unless that is too
// short to matter. `work` is the sum over one KV head's items.
KS_HOST_DEVICE int HeadsToSort(int kv_heads, float work, int longest, int multiprocessors) {
  constexpr float kNegligible = 1.0F / 16;
  const float heads = static_cast<float>(longest) * static_cast<float>(multiprocessors) / work;
  return heads < kNegligible ? 0 : std::min(static_cast<int>(heads) + 1, kv_heads);
}

// A block sums dk and dv over all the query heads that read its keys, unless that leaves too few
// items to share out. Then each part of those heads gets a sum of its own.
inline int HeadsInPart(const AttentionParams& p, int multiprocessors) {
  const int sharing = p.q_heads / p.kv_heads;
  if (p.batch_invariant) return sharing;
  const int64_t items =
      int64_t{p.cu_seqlens_q.present() ? 1 : p.batch} * p.kv_heads * CeilDiv(p.kv_len, kBlockRows);
  // A little under two each, so that a power of two will do.
  const int64_t parts = CeilDiv<int64_t>(multiprocessors * 15 / 8, std::max<int64_t>(items, 1));
  return static_cast<int>(CeilDiv<int64_t>(sharing, parts));
}

}  // namespace kernelserve::hopper::backward
