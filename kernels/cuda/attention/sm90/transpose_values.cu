// A product in float8 needs v with its keys along the rows in memory. A block transposes one tile
// of one head, and a thread 32 keys of 4 channels. Keys past a sequence's end become zeros.
//
// Each 16 keys go in the order in which lanes hold their weights: 0, 1, 8, 9, then 2, 3, 10, 11 and
// so on. So the weights need no shuffles on their way from one product to the next.
#include "kernels/cuda/attention/sm90/stages.h"
#include "kernels/cuda/attention/tile_grid.cuh"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::hopper {
namespace {

constexpr int kThreadKeys = 32, kThreads = kTransposedTile / kThreadKeys * kWarpSize;

__global__ void __launch_bounds__(kThreads)
    TransposeValues(const __grid_constant__ AttentionParams p, const Sequence* sequences,
                    TileGrid grid, uint8_t* tiles, int64_t tiles_in_head) {
  TriggerAndSync();
  const auto [batch, head, first_key] =
      grid.Locate(blockIdx.x, p, sequences, &Sequence::kv, p.kv_heads, kTransposedTile);
  const Rows rows = sequences != nullptr ? sequences[batch].kv : Rows{0, p.kv_len, p.kv_len};
  if (first_key >= rows.length) return;
  const int own_key = threadIdx.x / kWarpSize * kThreadKeys, channel = threadIdx.x % kWarpSize * 4;
  const int keys = channel < p.value_dim ? rows.length - first_key - own_key : 0;
  const uint8_t* const from = static_cast<const uint8_t*>(p.v.data) + channel +
                              p.v.Offset(batch, head, rows.start + first_key + own_key);
  uint32_t words[kThreadKeys];
#pragma unroll
  for (int key = 0; key < kThreadKeys; ++key)
    words[key] =
        key < keys ? __ldcs(reinterpret_cast<const uint32_t*>(from + key * p.v.token_stride)) : 0;

  const int64_t tile = (rows.start + first_key) / kTransposedTile + batch * TilesBetweenBatches(p);
  uint8_t* const to = tiles + own_key +
                      ((head * tiles_in_head + tile) * kTransposedTile + channel) * kTransposedTile;
#pragma unroll
  for (int byte = 0; byte < 4; ++byte) {
    const auto quad = [&](int key) {
      const int pick = byte * 0x11 + 0x40;
      return __byte_perm(__byte_perm(words[key], words[key + 1], pick),
                         __byte_perm(words[key + 8], words[key + 9], pick), 0x5410);
    };
#pragma unroll
    for (int key = 0; key < kThreadKeys; key += 16) {
      *reinterpret_cast<uint4*>(to + byte * kTransposedTile + key) = {quad(key), quad(key + 2),
                                                                      quad(key + 4), quad(key + 6)};
    }
  }
}

}  // namespace

cudaError_t LaunchTransposeValues(const Launch& launch) {
  const auto& [p, plan, scratch, context] = launch;
  const TileGrid grid = TileGrid::OverKeys(p, kTransposedTile);
  return LaunchDependent(TransposeValues, grid.blocks(), kThreads, context.stream, p, scratch.own,
                         grid, static_cast<uint8_t*>(scratch.transposed_values),
                         TransposedTiles(p));
}

}  // namespace kernelserve::hopper
