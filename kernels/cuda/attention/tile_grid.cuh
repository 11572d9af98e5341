#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/params/sequence.h"

namespace kernelserve {

// The tiles of one side of an attention op, in the order in which blocks take them: the longest
// first, within groups of heads whose other side fits in L2.
//
// A lane is one head of one sequence, or of all sequences if they are packed. The host cannot see
// packed lengths, so sequence b's tiles are numbered from start / tile_rows + b, which leaves room
// for any lengths at the cost of one idle block for each sequence.
struct TileGrid {
  int64_t lanes;
  int tiles;  // In a lane.
  int lanes_per_group;
  bool last_tile_first;

  static TileGrid OverQueries(const AttentionParams& p, int tile_rows) {
    return Make(p, p.q_heads, p.q_len, tile_rows, p.kv_len, p.q_heads / p.kv_heads, true);
  }
  static TileGrid OverKeys(const AttentionParams& p, int tile_rows) {
    return Make(p, p.kv_heads, p.kv_len, tile_rows, int64_t{p.q_len} * (p.q_heads / p.kv_heads), 1,
                false);
  }

  KS_HOST_DEVICE int64_t blocks() const { return lanes * tiles; }

  template <typename Index>
  struct Picked {
    Index lane;
    int tile;
  };

  template <typename Index>
  __device__ __forceinline__ Picked<Index> Pick(Index block) const {
    const Index first_lane = block / tiles / lanes_per_group * lanes_per_group;
    const Index group_size = std::min<Index>(lanes_per_group, lanes - first_lane);
    const Index index = block - first_lane * tiles;
    const int rank = index / group_size;
    return {first_lane + index % group_size, last_tile_first ? tiles - 1 - rank : rank};
  }

  struct Tile {
    int batch, head;
    int first_row;  // Within the sequence. The block is idle unless the sequence owns this row.
  };

  template <typename Index>
  __device__ __forceinline__ Tile Locate(Index block, const AttentionParams& p,
                                         const Sequence* sequences, Rows Sequence::* side,
                                         int heads, int tile_rows) const {
    const auto [lane, tile] = Pick(block);
    const int head = lane % heads;
    if (!p.cu_seqlens_q.present()) return {static_cast<int>(lane / heads), head, tile * tile_rows};
    const auto first_tile = [&](int batch) {
      return (sequences[batch].*side).start / tile_rows + batch;
    };
    int batch = 0;
    for (int end = p.batch; end - batch > 1;) {
      const int middle = (batch + end) / 2;
      (first_tile(middle) <= tile ? batch : end) = middle;
    }
    const int own_tile = std::min(tile - first_tile(batch), kMaxAttentionCount / tile_rows);
    return {batch, head, own_tile * tile_rows};
  }

 private:
  static TileGrid Make(const AttentionParams& p, int heads, int rows, int tile_rows,
                       int64_t rows_read, int lanes_sharing_them, bool last_tile_first) {
    constexpr int64_t kBytesInCache = int64_t{16} << 20;
    const bool packed = p.cu_seqlens_q.present();
    const int64_t lanes = int64_t{heads} * (packed ? 1 : p.batch);
    const int64_t bytes_read = std::max<int64_t>(rows_read, 1) * (p.head_dim + p.value_dim) * 2;
    const int64_t group = std::max<int64_t>(kBytesInCache / bytes_read, 1) * lanes_sharing_them;
    return {.lanes = lanes,
            .tiles = packed ? rows / tile_rows + p.batch : CeilDiv(rows, tile_rows),
            .lanes_per_group =
                static_cast<int>(std::clamp<int64_t>(std::min(group, lanes), 1, INT32_MAX)),
            .last_tile_first = last_tile_first};
  }
};

}  // namespace kernelserve
