// Dense attention with no option but a band, on mma.sync, for sm_80 and later. One block computes
// one tile of queries of one head.
//
// Tiles    q stays in shared memory. k and v have one tile each: v loads while the scores are
//          computed, and the next k while they are applied.
// Warps    Each owns 16 or 32 queries, with their scores and output in float32 registers.
// Sync     Two barriers for each key tile: k has landed, and v has landed.
// Edges    Loads past an edge give zeros. Only tiles that cross the band or the last key are
// masked.
#include "kernels/cuda/attention/flash/softmax.cuh"
#include "kernels/cuda/attention/flash/tiles.cuh"
#include "kernels/cuda/attention/tile_grid.cuh"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace flash {
namespace {

// `query` and `key` are the lane's first.
template <typename Scores>
__device__ __forceinline__ void Mask(const AttentionParams& p, Scores& scores, int query, int key) {
#pragma unroll
  for (int row = 0; row < Scores::kLaneRows; ++row) {
    const int begin = p.KeyBegin(query + row * 8) - key, end = p.KeyEnd(query + row * 8) - key;
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; ++i) {
      if (Scores::Column(i) < begin || Scores::Column(i) >= end) scores.At(row, i) = -kInf;
    }
  }
}

// The block's index is read as volatile, so that each call works this out anew instead of holding
// it in registers that the main loop needs.
template <typename S>
__device__ __forceinline__ TileGrid::Tile FindTile(const AttentionParams& p, const TileGrid& grid) {
  unsigned block;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(block));
  const auto [lane, tile] = grid.Pick(block);
  return {static_cast<int>(lane / p.q_heads), static_cast<int>(lane % p.q_heads),
          tile * S::kQueries};
}

template <typename T, typename S>
__device__ __forceinline__ void Attend(const AttentionParams& p, const TileGrid& grid) {
  const auto [batch, head, first_query] = FindTile<S>(p, grid);
  const typename S::QueryTile q_tile{SharedMemoryAddress()};
  const typename S::KeyTile k_tile{q_tile.address + q_tile.kBytes};
  const typename S::KeyTile v_tile{k_tile.address + k_tile.kBytes};
  const auto k_loader =
      LoaderOf<S::kThreads>(k_tile, p.k, p.k.Offset(batch, p.KvHead(head), 0), p.head_dim);
  const auto v_loader =
      LoaderOf<S::kThreads>(v_tile, p.v, p.v.Offset(batch, p.KvHead(head), 0), p.value_dim);

  const int lane = threadIdx.x % kWarpSize, warp_row = threadIdx.x / kWarpSize * S::kWarpRows;
  const int warp_query = first_query + warp_row;
  const int key_begin = p.KeyBegin(first_query);
  const int key_end = p.KeyEnd(min(first_query + S::kQueries, p.q_len) - 1);

  Accumulator<S::kWarpRows, S::kHeadDim> out;
  OnlineSoftmax<out.kLaneRows> softmax(p.scale, kMostHeadroom);
  if (key_begin < key_end) {
    LoaderOf<S::kThreads>(q_tile, p.q, p.q.Offset(batch, head, 0), p.head_dim)
        .Start(first_query, p.q_len);
    k_loader.Start(key_begin, key_end);
  }
  for (int key = key_begin; key < key_end; key += S::kKeys) {
    WaitForCopies();
    __syncthreads();
    v_loader.Start(key, key_end);
    Accumulator<S::kWarpRows, S::kKeys> scores;
    MultiplyKeys<T, S>(scores, q_tile.DownThenAcross(warp_row, lane),
                       k_tile.AcrossThenDown(0, lane));
    if (key < p.KeyBegin(warp_query + S::kWarpRows - 1) || key + S::kKeys > p.KeyEnd(warp_query)) {
      Mask(p, scores, warp_query + lane / 4, key + lane % 4 * 2);
    }

    WaitForCopies();
    __syncthreads();
    if (key + S::kKeys < key_end) k_loader.Start(key + S::kKeys, key_end);
    softmax.Weigh(scores, out);
    MultiplyValues<T, S>(out, scores, v_tile);
  }

  const TileGrid::Tile tile = FindTile<S>(p, grid);
#pragma unroll
  for (int row = 0; row < out.kLaneRows; ++row) {
    const float total = softmax.Total(row), inverse = 1 / total;
#pragma unroll
    for (int i = 0; i < out.kLaneColumns; ++i)
      out.At(row, i) = total == 0 ? 0 : out.At(row, i) * inverse;
    const int query = warp_query + row * 8 + lane / 4;
    if (p.lse.data != nullptr && lane % 4 == 0 && query < p.q_len) {
      static_cast<float*>(p.lse.data)[p.lse.Offset(tile.batch, tile.head, query)] =
          softmax.Reference(row) * p.scale + logf(total);
    }
  }
  StoreRowsAsAnyFloat<S>(
      out, q_tile,
      {p.out, p.out.Offset(tile.batch, tile.head, warp_query), p.q_len - warp_query, p.value_dim});
}

template <typename T, typename S>
__global__ void __launch_bounds__(S::kThreads, S::kHeadDim == 32 ? 3 : 2)
    PlainForward(const __grid_constant__ AttentionParams p, TileGrid grid) {
#if __CUDA_ARCH__ >= 800
  Attend<T, S>(p, grid);
#else
  __trap();
#endif
}

template <typename T, typename S>
cudaError_t Launch(const AttentionParams& p, cudaStream_t stream) {
  const TileGrid grid = TileGrid::OverQueries(p, S::kQueries);
  return LaunchWithSharedMemory(PlainForward<T, S>, grid.blocks(), S::kThreads, S::kSharedBytes,
                                stream, p, grid);
}

// Head size, warps, queries for each warp, and keys in a tile. Each fits in the 99 KiB of shared
// memory that every card from sm_80 on gives a block.
template <typename T>
cudaError_t LaunchForHeadSize(const AttentionParams& p, cudaStream_t stream) {
  const int channels = std::max(p.head_dim, p.value_dim);
  if (channels <= 32) return Launch<T, Shape<32, 4, 32, 64>>(p, stream);
  if (channels <= 64) return Launch<T, Shape<64, 4, 32, 64>>(p, stream);
  if (channels <= 128) return Launch<T, Shape<128, 4, 32, 64>>(p, stream);
  return Launch<T, Shape<kFlashMaxHeadDim, 4, 16, 64>>(p, stream);
}

}  // namespace
}  // namespace flash

cudaError_t LaunchPlainFlashAttention(const AttentionParams& params, cudaStream_t stream) {
  return params.q.dtype == DType::kFloat16
             ? flash::LaunchForHeadSize<__half>(params, stream)
             : flash::LaunchForHeadSize<__nv_bfloat16>(params, stream);
}

}  // namespace kernelserve
