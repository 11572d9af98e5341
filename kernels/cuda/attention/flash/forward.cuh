#pragma once

// Attention with every option, on mma.sync. One block computes one tile of queries of one head.
//
// Tiles    As in plain_forward.cu, but paged rows are each found for themselves, and quantised
//          rows are widened on their way in. Tiles that the band, the prefix and the
//          block mask hide are never loaded.
// Warps    Each of 4 owns 16 or 32 queries.
// Turing   has no asynchronous copy, so there the loads go through registers.
// Edges    Loads past a sequence's used rows give zeros, so what lies there cannot matter.
#include <cuda_fp8.h>

#include "kernels/cuda/attention/flash/masking.cuh"
#include "kernels/cuda/attention/flash/softmax.cuh"
#include "kernels/cuda/attention/flash/tiles.cuh"
#include "kernels/cuda/attention/tile_grid.cuh"
#include "kernels/cuda/launch.h"

namespace kernelserve::flash {

// Two quantised values as T, which holds them exactly.
template <typename T>
__device__ __forceinline__ uint32_t Widen(DType dtype, uint16_t pair) {
  if (dtype == DType::kInt8)
    return Pack<T>(static_cast<int8_t>(pair), static_cast<int8_t>(pair >> 8));
  const __half2 halves(dtype == DType::kFloat8E4M3 ? __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3)
                                                   : __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E5M2));
  return Pack<T>(__low2float(halves), __high2float(halves));
}

inline constexpr int64_t kNoRow = INT64_MIN;

// Fills `tile` with the rows from `first` on. `row_offset` is called only for rows under `end`. If
// they are paged it may give kNoRow, which stands for zeros.
template <typename T, typename S, typename Tile, typename RowOffset>
__device__ __forceinline__ void GatherRows(Tile tile, const HeadsView& view, int channels,
                                           int first, int end, RowOffset row_offset) {
  constexpr int kRows = Tile::kBytes / Tile::kPitch, kRowsInPass = S::kThreads / Tile::kChunks;
  constexpr int kWarpRowsInPass = kWarpSize / Tile::kChunks;
  static_assert(kRows / kRowsInPass * kWarpRowsInPass <= kWarpSize && kRows % kRowsInPass == 0);
  // Finding a paged row takes a division and a load, so each lane finds one of the warp's.
  const int lane = threadIdx.x % kWarpSize, chunk = threadIdx.x % tile.kChunks;
  const int own_row = lane / kWarpRowsInPass * kRowsInPass +
                      threadIdx.x / kWarpSize * kWarpRowsInPass + lane % kWarpRowsInPass;
  const int64_t own_start =
      own_row < min(end - first, kRows) ? row_offset(view, first + own_row) : kNoRow;
  const int64_t channel_offset = view.ChannelOffset(chunk * 8);
#pragma unroll 1
  for (int pass = 0; pass < kRows / kRowsInPass; ++pass) {
    const uint32_t to = tile.Chunk(pass * kRowsInPass + threadIdx.x / tile.kChunks, chunk);
    const int64_t start =
        __shfl_sync(kWholeWarp, own_start, pass * kWarpRowsInPass + lane / tile.kChunks);
    if (start == kNoRow || chunk * 8 >= channels) {
      SharedAt<uint4>(to) = {};
      continue;
    }
    const int64_t offset = start + channel_offset;
    if (IsQuantized(view.dtype)) {
      const ushort4 bytes =
          *reinterpret_cast<const ushort4*>(static_cast<const uint8_t*>(view.data) + offset);
      SharedAt<uint4>(to) = {Widen<T>(view.dtype, bytes.x), Widen<T>(view.dtype, bytes.y),
                             Widen<T>(view.dtype, bytes.z), Widen<T>(view.dtype, bytes.w)};
    } else if constexpr (S::kTuring) {
      SharedAt<uint4>(to) =
          *reinterpret_cast<const uint4*>(static_cast<const T*>(view.data) + offset);
    } else {
      CopyAsync(to, static_cast<const T*>(view.data) + offset, true);
    }
  }
}

template <typename S>
__device__ __forceinline__ void WaitForRows() {
  if constexpr (!S::kTuring) WaitForCopies();
  __syncthreads();
}

template <typename T, typename S>
__device__ __forceinline__ void AttendWithOptions(const AttentionHead& head, int first_query) {
  using Scores = Accumulator<S::kWarpRows, S::kKeys>;
  const AttentionParams& p = head.p;
  const Sequence& s = head.sequence;
  const typename S::QueryTile q_tile{SharedMemoryAddress()};
  const typename S::KeyTile k_tile{q_tile.address + q_tile.kBytes};
  const typename S::KeyTile v_tile{k_tile.address + k_tile.kBytes};
  const bool paged = p.paging.present();
  const auto key_row = [&](const HeadsView& view, int key) {
    return key < s.first_key || (paged && !head.IsReadable(key)) ? kNoRow : head.KeyRow(view, key);
  };
  // Dense rows in 16 bits come straight in, and their loaders are worked out once.
  const bool is_direct = !S::kTuring && !paged && !IsQuantized(p.k.dtype);
  const auto loader_of = [&](typename S::KeyTile tile, const HeadsView& view, int channels) {
    return LoaderOf<S::kThreads>(tile, view, view.Offset(head.batch, head.kv_head, s.kv.start),
                                 channels);
  };
  const auto keys = loader_of(k_tile, p.k, p.head_dim),
             values = loader_of(v_tile, p.v, p.value_dim);
  const auto query_row = [&](const HeadsView& view, int query) {
    return head.QueryRow(view, query);
  };
  const int lane = threadIdx.x % kWarpSize, warp_row = threadIdx.x / kWarpSize * S::kWarpRows;
  const int warp_query = first_query + warp_row;
  const auto scale = static_cast<float>(head.ScoreScale());

  Accumulator<S::kWarpRows, S::kHeadDim> out;
  // The scale goes with the exponential, unless an option has to come between them.
  const bool rescores = p.softcap != 0 || p.alibi_slopes.present() || p.bias.present() ||
                        !(scale >= kPlainFlashMinScale && scale <= kFlashMaxScale);
  const float late_scale = rescores ? 1 : scale;
  OnlineSoftmax<out.kLaneRows> softmax(late_scale, p.row_max.present() ? 0 : kMostHeadroom);
  const KeyWalk<S::kQueries, S::kKeys> walk(s, first_query);
  const auto load = [&](const auto& loader, auto tile, const HeadsView& view, int channels,
                        int first) {
    if constexpr (!S::kTuring) {
      if (is_direct) return loader.Start(first, s.first_key, walk.end());
    }
    GatherRows<T, S>(tile, view, channels, first, walk.end(), key_row);
  };
  int key = walk.template From<true>(head, 0);
  if (key < walk.end()) {
    GatherRows<T, S>(q_tile, p.q, p.head_dim, first_query, s.q.length, query_row);
    load(keys, k_tile, p.k, p.head_dim, key);
  }
  while (key < walk.end()) {
    const Fragment<Scores, /*kTransposed=*/false> fragment(warp_query, key);
    const bool has_queries = warp_query < s.q.length;
    WaitForRows<S>();
    load(values, v_tile, p.v, p.value_dim, key);
    Scores scores;
    if (has_queries)
      MultiplyKeys<T, S>(scores, q_tile.DownThenAcross(warp_row, lane),
                         k_tile.AcrossThenDown(0, lane));

    WaitForRows<S>();
    key = walk.template From<true>(head, key + S::kKeys);
    if (key < walk.end()) load(keys, k_tile, p.k, p.head_dim, key);
    if (!has_queries) continue;

    const auto hidden = fragment.template Hidden<true>(head);
    if (rescores) {
      fragment.ForEach([&](int row, int i) { scores.At(row, i) *= scale; });
      if (p.softcap != 0) ApplySoftcap(scores, p.softcap, [](int, int, float) {});
      fragment.AddAlibiAndBias(head, hidden, scores);
    }
    fragment.Set(scores, hidden, -kInf);
    softmax.Weigh(scores, out);
    fragment.Set(scores, fragment.Dropped(head), 0);
    MultiplyValues<T, S>(out, scores, v_tile);
  }

#pragma unroll
  for (int row = 0; row < out.kLaneRows; ++row) {
    const int query = warp_query + row * 8 + lane / 4;
    const float factor = p.dropout.kept_scale *
                         head.FinishRow(query, softmax.ReferenceOrMinusInfinity(row) * late_scale,
                                        softmax.Total(row), lane % 4 == 0 && query < s.q.owned);
#pragma unroll
    for (int i = 0; i < out.kLaneColumns; ++i)
      out.At(row, i) = factor == 0 ? 0 : out.At(row, i) * factor;
  }
  StoreRowsAsAnyFloat<S>(
      out, q_tile, {p.out, head.QueryRow(p.out, warp_query), s.q.owned - warp_query, p.value_dim});
}

template <typename T, typename S>
__global__ void __launch_bounds__(S::kThreads, 2)
    Forward(const __grid_constant__ AttentionParams p, const Sequence* sequences, TileGrid grid) {
#if __CUDA_ARCH__ < 800
  if constexpr (!S::kTuring) {
    __trap();
  } else
#endif
  {
    const TileGrid::Tile tile =
        grid.Locate(blockIdx.x, p, sequences, &Sequence::q, p.q_heads, S::kQueries);
    const AttentionHead head(p, sequences[tile.batch], tile.batch, tile.head);
    if (tile.first_row < head.sequence.q.owned) AttendWithOptions<T, S>(head, tile.first_row);
  }
}

template <typename T, typename S>
cudaError_t LaunchForward(const AttentionParams& p, const Sequence* sequences,
                          cudaStream_t stream) {
  const TileGrid grid = TileGrid::OverQueries(p, S::kQueries);
  return LaunchWithSharedMemory(Forward<T, S>, grid.blocks(), S::kThreads, S::kSharedBytes, stream,
                                p, sequences, grid);
}

}  // namespace kernelserve::flash
