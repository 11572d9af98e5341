// Attention for any dtype, head size and strides, in float32. One block computes 32 queries of one
// head, for 128 of the output's channels.
//
// Tiles    Keys come 32 at a time, and q and k 64 channels at a time, through shared memory.
// Warps    Each of 4 warps owns 8 queries. For scores a lane is a key; for the output, 4 channels.
// Softmax  Online, on unscaled scores with the scale's sign, so no finite scale overflows.
// Edges    Loads past an edge give 0, and scores outside a query's keys become -inf.
#include "kernels/cuda/launch.h"
#include "kernels/cuda/warp.cuh"

namespace kernelserve {
namespace {

constexpr int kWarps = 4, kRowsPerWarp = 8, kThreads = kWarps * kWarpSize;
constexpr int kTileQueries = kWarps * kRowsPerWarp, kTileKeys = kWarpSize;
constexpr int kChannelStep = 64;
constexpr int kValuesPerLane = 4, kTileValues = kValuesPerLane * kWarpSize;

struct SharedStorage {
  float q[kTileQueries][kChannelStep];
  float k[kTileKeys][kChannelStep + 1];  // Padded, so that lanes read different banks.
  float v[kTileKeys][kTileValues];
  float weights[kTileQueries][kTileKeys];
};

// Fills `tile` from the head at `head_offset`, starting at (token, channel).
template <int kColumns, int kRows, int kPitch>
__device__ void LoadTile(float (&tile)[kRows][kPitch], const HeadsView& view, int64_t head_offset,
                         int token, int token_end, int channel, int channel_end) {
#pragma unroll 4
  for (int i = threadIdx.x; i < kRows * kColumns; i += kThreads) {
    const int row = i / kColumns, column = i % kColumns;
    const bool inside = token + row < token_end && channel + column < channel_end;
    const int64_t offset =
        head_offset + (token + row) * view.token_stride + (channel + column) * view.channel_stride;
    tile[row][column] = inside ? LoadFloat(view.dtype, view.data, offset) : 0.0F;
  }
}

__device__ void AttendTile(const AttentionParams& p, SharedStorage& shared, int batch, int head,
                           int first_query, int first_value) {
  const int lane = threadIdx.x % kWarpSize;
  const int warp_row = threadIdx.x / kWarpSize * kRowsPerWarp;
  const int kv_head = p.KvHead(head);
  const float sign = p.scale < 0 ? -1.0F : 1.0F, magnitude = fabsf(p.scale);
  const auto weight = [magnitude](float score, float max) {
    return score == -kInf ? 0.0F : expf((score - max) * magnitude);
  };

  float max[kRowsPerWarp], sum[kRowsPerWarp] = {}, out[kRowsPerWarp][kValuesPerLane] = {};
  for (float& value : max) value = -kInf;

  const int key_end = p.KeyEnd(min(first_query + kTileQueries, p.q_len) - 1);
  for (int first_key = p.KeyBegin(first_query); first_key < key_end; first_key += kTileKeys) {
    float scores[kRowsPerWarp] = {};
    for (int channel = 0; channel < p.head_dim; channel += kChannelStep) {
      __syncthreads();
      LoadTile<kChannelStep>(shared.q, p.q, p.q.Offset(batch, head, 0), first_query, p.q_len,
                             channel, p.head_dim);
      LoadTile<kChannelStep>(shared.k, p.k, p.k.Offset(batch, kv_head, 0), first_key, key_end,
                             channel, p.head_dim);
      if (channel == 0) {
        LoadTile<kTileValues>(shared.v, p.v, p.v.Offset(batch, kv_head, 0), first_key, key_end,
                              first_value, p.value_dim);
      }
      __syncthreads();
#pragma unroll 8
      for (int d = 0; d < kChannelStep; ++d) {
        for (int r = 0; r < kRowsPerWarp; ++r) {
          scores[r] += shared.q[warp_row + r][d] * shared.k[lane][d];
        }
      }
    }

#pragma unroll
    for (int r = 0; r < kRowsPerWarp; ++r) {
      const int query = first_query + warp_row + r, key = first_key + lane;
      const bool visible = key >= p.KeyBegin(query) && key < p.KeyEnd(query);
      const float score = visible ? scores[r] * sign : -kInf;
      const float new_max = fmaxf(max[r], MaxOverLanes<kWarpSize>(score));
      const float decay = weight(max[r], new_max);
      const float key_weight = weight(score, new_max);
      shared.weights[warp_row + r][lane] = key_weight;
      max[r] = new_max;
      sum[r] = sum[r] * decay + key_weight;
      for (float& value : out[r]) value *= decay;
    }
    __syncwarp();
#pragma unroll 4
    for (int key = 0; key < kTileKeys; ++key) {
      for (int r = 0; r < kRowsPerWarp; ++r) {
        for (int c = 0; c < kValuesPerLane; ++c) {
          out[r][c] += shared.weights[warp_row + r][key] * shared.v[key][c * kWarpSize + lane];
        }
      }
    }
  }

#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r) {
    const int query = first_query + warp_row + r;
    const float total = SumOverLanes<kWarpSize>(sum[r]);
    if (query >= p.q_len) continue;
    for (int c = 0; c < kValuesPerLane; ++c) {
      const int channel = first_value + c * kWarpSize + lane;
      if (channel >= p.value_dim) continue;
      StoreFloat(p.out.dtype, p.out.data,
                 p.out.Offset(batch, head, query) + channel * p.out.channel_stride,
                 total == 0 ? 0.0F : out[r][c] / total);
    }
    if (p.lse.data != nullptr && first_value == 0 && lane == 0) {
      static_cast<float*>(p.lse.data)[p.lse.Offset(batch, head, query)] =
          total == 0 ? -kInf : max[r] * magnitude + logf(total);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    GenericAttention(const __grid_constant__ AttentionParams p, int64_t tiles) {
  __shared__ SharedStorage shared;
  const int value_tiles = CeilDiv(p.value_dim, kTileValues);
  const int query_tiles = CeilDiv(p.q_len, kTileQueries);
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t head = tile / value_tiles / query_tiles;
    AttendTile(p, shared, head / p.q_heads, head % p.q_heads,
               tile / value_tiles % query_tiles * kTileQueries, tile % value_tiles * kTileValues);
  }
}

}  // namespace

cudaError_t LaunchGenericAttention(const AttentionParams& params, cudaStream_t stream) {
  const int64_t tiles = int64_t{params.batch} * params.q_heads *
                        CeilDiv(params.q_len, kTileQueries) *
                        CeilDiv(params.value_dim, kTileValues);
  GenericAttention<<<LoopingGrid(tiles), kThreads, 0, stream>>>(params, tiles);
  return cudaGetLastError();
}

}  // namespace kernelserve
