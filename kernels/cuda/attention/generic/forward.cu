// Attention for any dtype, head size, strides and options. One block computes 16 queries of one
// head, for 128 of the output's channels.
//
// Tiles    Keys come 32 at a time, and q and k 64 channels at a time, through shared memory. A tile
//          in which no query sees a key is not loaded.
// Warps    Each of 4 warps owns 4 queries. For scores a lane is a key; for the output, 4 channels.
// Softmax  Online. Sums are float32 and scores are float64, so no finite scale overflows.
// Edges    Loads past a sequence's used rows give 0, as do those of keys that are not readable.
#include "kernels/common/params/attention_head.h"
#include "kernels/common/params/query_stats.h"
#include "kernels/common/params/sequence.h"
#include "kernels/cuda/attention/tile_grid.cuh"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve {
namespace {

constexpr int kWarps = 4, kRowsPerWarp = 4, kThreads = kWarps * kWarpSize;
constexpr int kTileQueries = kWarps * kRowsPerWarp, kTileKeys = kWarpSize;
constexpr int kChannelStep = 64;
constexpr int kValuesPerLane = 4, kTileValues = kValuesPerLane * kWarpSize;

struct SharedStorage {
  float q[kTileQueries][kChannelStep];
  float k[kTileKeys][kChannelStep + 1];  // Padded, so that lanes read different banks.
  float v[kTileKeys][kTileValues];
  float weights[kTileQueries][kTileKeys];
};

// Fills `tile`, starting at (token, channel). A warp takes a row.
template <int kColumns, int kRows, int kPitch, typename RowOffset, typename Readable>
__device__ void LoadTile(float (&tile)[kRows][kPitch], const HeadsView& view, RowOffset row_offset,
                         int token, Readable readable, int channel, int channel_end) {
#pragma unroll 2
  for (int row = threadIdx.x / kWarpSize; row < kRows; row += kWarps) {
    const bool row_inside = readable(token + row);
    const int64_t offset = row_inside ? row_offset(view, token + row) : 0;
    for (int column = threadIdx.x % kWarpSize; column < kColumns; column += kWarpSize) {
      const bool inside = row_inside && channel + column < channel_end;
      tile[row][column] =
          inside ? LoadNumber(view.dtype, view.data, offset + view.ChannelOffset(channel + column))
                 : 0;
    }
  }
}

// One query's running softmax, and the lane's channels of its output.
struct RowState {
  double max = -kInf;
  float sum = 0;  // Over this lane's keys.
  float out[kValuesPerLane] = {};

  // Takes in one score from each lane, and returns this lane's weight.
  __device__ float Add(double score) {
    const double top =
        fmax(max, ReduceLanes<kWarpSize>(score, [](double a, double b) { return fmax(a, b); }));
    const auto weigh = [top](double value) {
      return value == -kInf ? 0.0F : expf(static_cast<float>(value - top));
    };
    const float decay = weigh(max), weight = weigh(score);
    max = top;
    sum = sum * decay + weight;
    for (float& value : out) value *= decay;
    return weight;
  }
};

__device__ void AddKeys(const AttentionHead& head, SharedStorage& shared,
                        RowState (&rows)[kRowsPerWarp], int first_query, int first_key,
                        int first_value) {
  const AttentionParams& p = head.p;
  const int lane = threadIdx.x % kWarpSize, warp_row = threadIdx.x / kWarpSize * kRowsPerWarp;
  const int key = first_key + lane;
  const auto query_row = [&](const HeadsView& view, int token) {
    return head.QueryRow(view, token);
  };
  const auto key_row = [&](const HeadsView& view, int token) { return head.KeyRow(view, token); };
  const auto queries = [&](int token) { return token < head.sequence.q.length; };
  const auto keys = [&](int token) { return head.IsReadable(token); };
  unsigned visible = 0;
#pragma unroll 1
  for (int r = 0; r < kRowsPerWarp; ++r)
    visible |= head.Visible(first_query + warp_row + r, key) << r;
  if (__syncthreads_or(visible) == 0) return;

  LoadTile<kTileValues>(shared.v, p.v, key_row, first_key, keys, first_value, p.value_dim);
  float dots[kRowsPerWarp] = {};
  for (int channel = 0; channel < p.head_dim; channel += kChannelStep) {
    if (channel > 0) __syncthreads();
    LoadTile<kChannelStep>(shared.q, p.q, query_row, first_query, queries, channel, p.head_dim);
    LoadTile<kChannelStep>(shared.k, p.k, key_row, first_key, keys, channel, p.head_dim);
    __syncthreads();
#pragma unroll 8
    for (int d = 0; d < kChannelStep; ++d) {
      for (int r = 0; r < kRowsPerWarp; ++r)
        dots[r] += shared.q[warp_row + r][d] * shared.k[lane][d];
    }
  }

#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r) {
    const int query = first_query + warp_row + r;
    double score = -kInf;
    if ((visible >> r & 1) != 0) {
      score = head.ScoreScale() * dots[r];
      if (p.softcap != 0) score = p.softcap * tanhf(static_cast<float>(score) / p.softcap);
      score += head.Addend(query, key);
    }
    shared.weights[warp_row + r][lane] = rows[r].Add(score) * head.DropoutFactor(query, key);
  }
  __syncwarp();
#pragma unroll 4
  for (int n = 0; n < kTileKeys; ++n) {
    for (int r = 0; r < kRowsPerWarp; ++r) {
      for (int c = 0; c < kValuesPerLane; ++c) {
        rows[r].out[c] += shared.weights[warp_row + r][n] * shared.v[n][c * kWarpSize + lane];
      }
    }
  }
}

__device__ void AttendTile(const AttentionHead& head, SharedStorage& shared, int first_query,
                           int first_value) {
  const AttentionParams& p = head.p;
  const Sequence& s = head.sequence;
  RowState rows[kRowsPerWarp];
  if (first_query < s.q.length) {
    const int band_begin = s.KeyBegin(first_query);
    const int end = s.SeenEnd(min(first_query + kTileQueries, s.q.length) - 1);
    for (int key = s.first_key; (key = key < s.prefix ? key : max(key, band_begin)) < end;
         key += kTileKeys) {
      AddKeys(head, shared, rows, first_query, key, first_value);
    }
  }

  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r) {
    const int query = first_query + threadIdx.x / kWarpSize * kRowsPerWarp + r;
    if (query >= s.q.owned) continue;
    const float factor = head.FinishRow(query, rows[r].max, SumOverLanes<kWarpSize>(rows[r].sum),
                                        first_value == 0 && lane == 0);
    for (int c = 0; c < kValuesPerLane; ++c) {
      const int channel = first_value + c * kWarpSize + lane;
      if (channel >= p.value_dim) continue;
      StoreFloat(p.out.dtype, p.out.data,
                 head.QueryRow(p.out, query) + channel * p.out.channel_stride,
                 factor == 0 ? 0 : rows[r].out[c] * factor);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    GenericAttention(const __grid_constant__ AttentionParams p, const Sequence* sequences,
                     TileGrid grid, int64_t blocks) {
  __shared__ SharedStorage shared;
  for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    const TileGrid::Tile tile =
        grid.Locate(block, p, sequences, &Sequence::q, p.q_heads, kTileQueries);
    AttendTile({p, sequences[tile.batch], tile.batch, tile.head}, shared, tile.first_row,
               blockIdx.y * kTileValues);
  }
}

constexpr int kTilesToRedo = kThreads / kTileQueries;  // That a block looks at together.

// Each thread looks at some queries' LSEs, and then the block computes the tiles that need it.
// Tiles go by batch, head and query.
__global__ void __launch_bounds__(kThreads, 2)
    RedoCoarseTiles(const __grid_constant__ AttentionParams p, int tiles, ErrorRecord* errors) {
  __shared__ SharedStorage shared;
  const int in_head = CeilDiv(p.q_len, kTileQueries);
  const auto locate = [&](unsigned tile) {
    const int lane = tile / in_head;
    return TileGrid::Tile{lane / p.q_heads, lane % p.q_heads,
                          static_cast<int>(tile % in_head) * kTileQueries};
  };
  const auto is_coarse = [&](unsigned index) {
    const TileGrid::Tile tile = locate(min(index, tiles - 1));
    const int query =
        min(tile.first_row + static_cast<int>(threadIdx.x) % kTileQueries, p.q_len - 1);
    return !(fabsf(p.lse.FloatAt(p.lse.Offset(tile.batch, tile.head, query))) < kCoarseLseInHalves);
  };
  bool any = false;
  TriggerAndSync();
#pragma unroll 4
  for (unsigned index = blockIdx.x + threadIdx.x / kTileQueries * gridDim.x; index < tiles;
       index += kTilesToRedo * gridDim.x)
    any |= is_coarse(index);
  if (__syncthreads_or(any) == 0) return;
  for (unsigned index = blockIdx.x; index < tiles; index += gridDim.x) {
    if (__syncthreads_or(is_coarse(index)) == 0) continue;
    const TileGrid::Tile tile = locate(index);
    const Sequence sequence = PlanSequence(p, tile.batch, *errors);
    for (int channel = 0; channel < p.value_dim; channel += kTileValues)
      AttendTile({p, sequence, tile.batch, tile.head}, shared, tile.first_row, channel);
  }
}

// A block has one head's run of kThreads queries.
__global__ void __launch_bounds__(kThreads, 2)
    RedoSpoiltTiles(const __grid_constant__ AttentionParams p, const Sequence* sequences,
                    TileGrid grid) {
  __shared__ SharedStorage shared;
  const TileGrid::Tile run =
      grid.Locate<int>(blockIdx.x, p, sequences, &Sequence::q, p.q_heads, kThreads);
  const AttentionHead head(p, sequences[run.batch], run.batch, run.head);
  const int query = run.first_row + threadIdx.x;
  const bool spoilt =
      query < head.sequence.q.length && isnan(p.out.FloatAt(head.QueryRow(p.out, query)));
  if (__syncthreads_or(spoilt) == 0) return;
  for (int index = 0; index < kTilesToRedo; ++index) {
    if (__syncthreads_or(spoilt && index == threadIdx.x / kTileQueries) != 0)
      AttendTile(head, shared, run.first_row + index * kTileQueries, 0);
  }
}

}  // namespace

cudaError_t LaunchRedoSpoiltRows(const AttentionParams& params, const Sequence* sequences,
                                 cudaStream_t stream) {
  const TileGrid grid = TileGrid::OverQueries(params, kThreads);
  RedoSpoiltTiles<<<grid.blocks(), kThreads, 0, stream>>>(params, sequences, grid);
  return cudaGetLastError();
}

cudaError_t LaunchRedoCoarseRows(const AttentionParams& params, ErrorRecord* errors,
                                 cudaStream_t stream) {
  const int64_t tiles =
      int64_t{params.batch} * params.q_heads * CeilDiv(params.q_len, kTileQueries);
  if (tiles > INT32_MAX) return cudaErrorInvalidValue;
  constexpr int64_t kMostBlocks = 256;  // All start at once.
  return LaunchDependent(RedoCoarseTiles, std::min(tiles, kMostBlocks), kThreads, stream, params,
                         tiles, errors);
}

cudaError_t LaunchGenericAttention(const AttentionParams& params, const Sequence* sequences,
                                   cudaStream_t stream) {
  const TileGrid grid = TileGrid::OverQueries(params, kTileQueries);
  const dim3 blocks(LoopingGrid(grid.blocks()), CeilDiv(params.value_dim, kTileValues));
  GenericAttention<<<blocks, kThreads, 0, stream>>>(params, sequences, grid, grid.blocks());
  return cudaGetLastError();
}

}  // namespace kernelserve
