#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/params/sequence.h"

// The order in which blocks take tiles of queries. It is plain C++, so that the host can test it.
namespace kernelserve::hopper {

// The tiles of some lanes, a lane being one head of one sequence. Lanes go in groups whose keys fit
// in L2. Within a group the last tiles, which a causal mask makes the longest, go first.
struct TileOrder {
  int lanes = 0;
  int tiles = 0;  // In a lane.
  int lanes_per_group = 1;

  struct Picked {
    int lane, tile;
  };

  // `blocks` will be left with nothing else to do. There are under 2^31 tiles in all, and at least
  // one.
  static KS_HOST_DEVICE TileOrder Of(const AttentionParams& p, int lanes, const Sequence& s,
                                     int tile_rows, int blocks) {
    const int tiles = CeilDiv(s.q.owned, tile_rows), sharing = p.q_heads / p.kv_heads;
    if (s.KeyEnd<false>(0) >= s.kv.length) return {lanes, tiles, sharing};  // No tile is longer.
    constexpr int kElementsInCache = 8 << 20;
    const int in_cache = kElementsInCache / (p.head_dim + p.value_dim) / std::max(s.kv.length, 1);
    // With fewer than two tiles for each block, the last group's longest would finish alone.
    const int to_balance = CeilDiv(CeilDiv(2 * blocks, tiles), sharing);
    return {lanes, tiles,
            std::min(std::max(std::max(in_cache, to_balance), 1), lanes / sharing) * sharing};
  }

  // Lanes that are left over join the last group.
  KS_HOST_DEVICE Picked Pick(int index) const {
    const int group = std::min(index / (lanes_per_group * tiles), lanes / lanes_per_group - 1);
    const int first_lane = group * lanes_per_group, rest = lanes - first_lane;
    const int size = rest - lanes_per_group < lanes_per_group ? rest : lanes_per_group;
    const int within = index - first_lane * tiles;
    return {first_lane + within % size, tiles - 1 - within / size};
  }
};

// Sequences of different lengths take turns, the one with the most keys first.
struct alignas(8) Turn {
  int batch;
  int tile_end;  // The count of its tiles and of all before it.
};

// The turn of sequence `own` among `count`, and its place. Each call is independent of the others.
struct Standing {
  int place = 0, tile_end = 0;
};
KS_HOST_DEVICE Standing StandingOf(int own, int count, const int* keys, const int* tiles) {
  Standing standing{0, tiles[own]};
  for (int other = 0; other < count; ++other) {
    const bool ahead = keys[other] > keys[own] || (keys[other] == keys[own] && other < own);
    standing.place += ahead ? 1 : 0;
    standing.tile_end += ahead ? tiles[other] : 0;
  }
  return standing;
}

}  // namespace kernelserve::hopper
