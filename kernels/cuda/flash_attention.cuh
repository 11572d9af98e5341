#pragma once

// Attention on mma.sync, for sm_80 and later. One block computes one tile of queries of one head.
//
// Tiles    q stays in shared memory. k and v have one tile each: v loads while the scores are
//          computed, and the next k while they are applied.
// Warps    Each owns 16 or 32 queries, with their scores and output in float32 registers.
// Sync     Two barriers for each key tile: k has landed, and v has landed.
// Softmax  Online, in base 2. A row's reference point moves only when a score passes it by 2^8, so
//          most tiles skip the shuffles and the rescaling of the output.
// Order    Longest tiles first, within groups of heads whose k and v fit in L2.
// Edges    Loads past an edge give zeros. Only tiles that cross the band or the last key are
// masked.
#include <algorithm>
#include <climits>
#include <numbers>

#include "kernels/common/attention_params.h"
#include "kernels/cuda/shared_tile.cuh"

namespace kernelserve::flash {

template <int kHeadDimValue, int kWarpsValue, int kWarpRowsValue, int kKeysValue, int kBlocksValue>
struct Shape {
  static constexpr int kHeadDim = kHeadDimValue;  // Smaller heads are padded with zeros.
  static constexpr int kWarpRows = kWarpRowsValue;
  static constexpr int kQueries = kWarpsValue * kWarpRows;
  static constexpr int kKeys = kKeysValue;
  static constexpr int kThreads = kWarpsValue * kWarpSize;
  static constexpr int kBlocksPerSm = kBlocksValue;

  using QueryTile = SharedTile<kQueries, kHeadDim>;
  using KeyTile = SharedTile<kKeys, kHeadDim>;
  static constexpr int kSharedBytes = QueryTile::kBytes + 2 * KeyTile::kBytes;
};

// A warp's [kRows, kColumns] of float32, as mma.sync lays them out. A lane has a share of
// kLaneRows rows, 8 apart.
template <int kRows, int kColumns>
struct Accumulator {
  static constexpr int kLaneRows = kRows / 8, kLaneColumns = kColumns / 4;
  float blocks[kRows / 16][kColumns / 8][4] = {};

  __device__ __forceinline__ float& At(int row, int i) {
    return blocks[row / 2][i / 2][row % 2 * 2 + i % 2];
  }

  // The column of At(row, i), less that of the lane's first.
  static constexpr __device__ int Column(int i) { return i / 2 * 8 + i % 2; }
};

template <int kLaneRows>
class OnlineSoftmax {
 public:
  __device__ __forceinline__ explicit OnlineSoftmax(float scale)
      : to_log2_(scale * std::numbers::log2e_v<float>) {
    for (float& value : reference_) value = -kInf;
  }

  // Turns scores into weights, rescaling `out` if a reference point moves.
  template <typename Scores, typename Out>
  __device__ __forceinline__ void Weigh(Scores& scores, Out& out) {
    float largest[kLaneRows];
    bool outgrown = false;
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      largest[row] = scores.At(row, 0);
#pragma unroll
      for (int i = 1; i < Scores::kLaneColumns; ++i)
        largest[row] = fmaxf(largest[row], scores.At(row, i));
      outgrown |= (largest[row] - reference_[row]) * to_log2_ > kHeadroom;
    }
    if (__any_sync(kWholeWarp, outgrown)) MoveReferences(largest, out);

    float shift[kLaneRows];
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) shift[row] = -Reference(row) * to_log2_;
    if (huge_) {
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
#pragma unroll
        for (int i = 0; i < Scores::kLaneColumns; ++i) scores.At(row, i) -= Reference(row);
        shift[row] = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; ++i) {
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        scores.At(row, i) = FastExp2(fmaf(scores.At(row, i), to_log2_, shift[row]));
        sum_[row] += scores.At(row, i);
      }
    }
  }

  // The row's total weight; 0 if it saw no key.
  __device__ __forceinline__ float Total(int row) const { return SumOverLanes<4>(sum_[row]); }

  // The unscaled score whose weight is 1.
  __device__ __forceinline__ float Reference(int row) const {
    return reference_[row] == -kInf ? 0 : reference_[row];
  }

 private:
  static constexpr float kHeadroom = 8;  // Weights up to 2^8 are safe in float16.

  // Past this, rounding in reference * to_log2_ would show, so the subtraction comes first.
  static constexpr float kLargestFusedShift = 1024;

  template <typename Out>
  __device__ __forceinline__ void MoveReferences(const float (&largest)[kLaneRows], Out& out) {
    bool huge = false;
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      const float old = reference_[row];
      reference_[row] = fmaxf(old, MaxOverLanes<4>(largest[row]));
      const float decay = FastExp2((old - Reference(row)) * to_log2_);
      sum_[row] *= decay;
#pragma unroll
      for (int i = 0; i < Out::kLaneColumns; ++i) out.At(row, i) *= decay;
      huge |= fabsf(Reference(row)) * to_log2_ > kLargestFusedShift;
    }
    huge_ = __any_sync(kWholeWarp, huge);
  }

  float to_log2_;
  float reference_[kLaneRows];
  float sum_[kLaneRows] = {};  // Over this lane's columns.
  bool huge_ = false;
};

// scores += q k^T. `q` and `k` are the lane's first chunks.
template <typename T, typename S>
__device__ __forceinline__ void MultiplyKeys(Accumulator<S::kWarpRows, S::kKeys>& scores,
                                             uint32_t q, uint32_t k) {
#pragma unroll
  for (int d = 0; d < S::kHeadDim / 16; ++d) {
    uint32_t a[S::kWarpRows / 16][4];
#pragma unroll
    for (int m = 0; m < S::kWarpRows / 16; ++m) LoadMatrices(a[m], S::QueryTile::Step(q, m, d));
#pragma unroll
    for (int n = 0; n < S::kKeys / 16; ++n) {
      uint32_t b[4];
      LoadMatrices(b, S::KeyTile::Step(k, n, d));
#pragma unroll
      for (int m = 0; m < S::kWarpRows / 16; ++m) {
        Mma<T>(scores.blocks[m][2 * n], a[m], b[0], b[1]);
        Mma<T>(scores.blocks[m][2 * n + 1], a[m], b[2], b[3]);
      }
    }
  }
}

// out += weights v. Two neighbouring blocks of weights are already an A operand.
template <typename T, typename S>
__device__ __forceinline__ void MultiplyValues(Accumulator<S::kWarpRows, S::kHeadDim>& out,
                                               const Accumulator<S::kWarpRows, S::kKeys>& weights,
                                               uint32_t v) {
#pragma unroll
  for (int n = 0; n < S::kKeys / 16; ++n) {
    uint32_t a[S::kWarpRows / 16][4];
#pragma unroll
    for (int m = 0; m < S::kWarpRows / 16; ++m) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float(&block)[4] = weights.blocks[m][2 * n + i / 2];
        a[m][i] = Pack<T>(block[i % 2 * 2], block[i % 2 * 2 + 1]);
      }
    }
#pragma unroll
    for (int d = 0; d < S::kHeadDim / 16; ++d) {
      uint32_t b[4];
      LoadMatricesTransposed(b, S::KeyTile::Step(v, n, d));
#pragma unroll
      for (int m = 0; m < S::kWarpRows / 16; ++m) {
        Mma<T>(out.blocks[m][2 * d], a[m], b[0], b[1]);
        Mma<T>(out.blocks[m][2 * d + 1], a[m], b[2], b[3]);
      }
    }
  }
}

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

struct Work {
  int batch, head, first_query;
};

// A 16-bit output goes through the warp's own rows of the query tile, to leave in whole chunks.
template <typename Out, typename S>
__device__ __forceinline__ void StoreRows(const AttentionParams& p, const Work& work,
                                          Accumulator<S::kWarpRows, S::kHeadDim>& out,
                                          typename S::QueryTile tile) {
  const int lane = threadIdx.x % kWarpSize, warp_row = threadIdx.x / kWarpSize * S::kWarpRows;
  const int rows_left = p.q_len - work.first_query - warp_row;
  Out* const rows = static_cast<Out*>(p.out.data) +
                    p.out.Offset(work.batch, work.head, work.first_query + warp_row);
#pragma unroll
  for (int row = 0; row < out.kLaneRows; ++row) {
    const int own_row = row * 8 + lane / 4;
#pragma unroll
    for (int chunk = 0; chunk < tile.kChunks; ++chunk) {
      const float2 pair = {out.At(row, 2 * chunk), out.At(row, 2 * chunk + 1)};
      if constexpr (std::is_same_v<Out, float>) {
        if (own_row >= rows_left || chunk * 8 >= p.value_dim) continue;
        *reinterpret_cast<float2*>(rows + own_row * p.out.token_stride + chunk * 8 + lane % 4 * 2) =
            pair;
      } else {
        SharedAt<uint32_t>(tile.Chunk(warp_row + own_row, chunk) + lane % 4 * 4) =
            Pack<Out>(pair.x, pair.y);
      }
    }
  }
  if constexpr (!std::is_same_v<Out, float>) {
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < S::kWarpRows * tile.kChunks / kWarpSize; ++pass) {
      const int row = pass * (kWarpSize / tile.kChunks) + lane / tile.kChunks,
                chunk = lane % tile.kChunks;
      if (row >= rows_left || chunk * 8 >= p.value_dim) continue;
      *reinterpret_cast<uint4*>(rows + row * p.out.token_stride + chunk * 8) =
          SharedAt<uint4>(tile.Chunk(warp_row + row, chunk));
    }
  }
}

template <typename S>
__device__ __forceinline__ Work FindWork(const AttentionParams& p, int heads_per_group) {
  const int tiles = CeilDiv(p.q_len, S::kQueries), heads = p.batch * p.q_heads;
  const int first_head = blockIdx.x / (heads_per_group * tiles) * heads_per_group;
  const int group_size = min(heads_per_group, heads - first_head);
  const int index = blockIdx.x - first_head * tiles;
  const int head = first_head + index % group_size;
  return {head / p.q_heads, head % p.q_heads, (tiles - 1 - index / group_size) * S::kQueries};
}

template <typename T, typename S>
__device__ __forceinline__ void Attend(const AttentionParams& p, const Work& work) {
  extern __shared__ __align__(128) std::byte shared[];
  const typename S::QueryTile q_tile{static_cast<uint32_t>(__cvta_generic_to_shared(shared))};
  const typename S::KeyTile k_tile{q_tile.address + q_tile.kBytes};
  const typename S::KeyTile v_tile{k_tile.address + k_tile.kBytes};
  const auto loader = [&](auto tile, const HeadsView& view, int head, int channels) {
    return TileLoader<decltype(tile), S::kThreads>(
        tile, static_cast<const T*>(view.data) + view.Offset(work.batch, head, 0),
        view.token_stride, channels);
  };
  const auto k_loader = loader(k_tile, p.k, p.KvHead(work.head), p.head_dim);
  const auto v_loader = loader(v_tile, p.v, p.KvHead(work.head), p.value_dim);

  const int lane = threadIdx.x % kWarpSize, warp_row = threadIdx.x / kWarpSize * S::kWarpRows;
  const int warp_query = work.first_query + warp_row;
  const int key_begin = p.KeyBegin(work.first_query);
  const int key_end = p.KeyEnd(min(work.first_query + S::kQueries, p.q_len) - 1);

  Accumulator<S::kWarpRows, S::kHeadDim> out;
  OnlineSoftmax<out.kLaneRows> softmax(p.scale);
  if (key_begin < key_end) {
    loader(q_tile, p.q, work.head, p.head_dim).Start(work.first_query, p.q_len);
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
    MultiplyValues<T, S>(out, scores, v_tile.DownThenAcross(0, lane));
  }

#pragma unroll
  for (int row = 0; row < out.kLaneRows; ++row) {
    const float total = softmax.Total(row), inverse = 1 / total;
#pragma unroll
    for (int i = 0; i < out.kLaneColumns; ++i)
      out.At(row, i) = total == 0 ? 0 : out.At(row, i) * inverse;
    const int query = warp_query + row * 8 + lane / 4;
    if (p.lse.data != nullptr && lane % 4 == 0 && query < p.q_len) {
      static_cast<float*>(p.lse.data)[p.lse.Offset(work.batch, work.head, query)] =
          softmax.Reference(row) * p.scale + logf(total);
    }
  }
  if (p.out.dtype == DType::kFloat32) {
    StoreRows<float, S>(p, work, out, q_tile);
  } else if (p.out.dtype == DType::kFloat16) {
    StoreRows<__half, S>(p, work, out, q_tile);
  } else {
    StoreRows<__nv_bfloat16, S>(p, work, out, q_tile);
  }
}

template <typename T, typename S>
__global__ void __launch_bounds__(S::kThreads, S::kBlocksPerSm)
    FlashAttention(const __grid_constant__ AttentionParams p, int heads_per_group) {
#if __CUDA_ARCH__ >= 800
  Attend<T, S>(p, FindWork<S>(p, heads_per_group));
#else
  __trap();
#endif
}

template <typename T, typename S>
cudaError_t Launch(const AttentionParams& p, cudaStream_t stream) {
  constexpr int64_t kKvBytesInCache = int64_t{16} << 20;
  const int64_t heads = int64_t{p.batch} * p.q_heads,
                blocks = heads * CeilDiv(p.q_len, S::kQueries);
  if (blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  const int64_t kv_head_bytes =
      int64_t{std::max(p.kv_len, 1)} * (p.head_dim + p.value_dim) * sizeof(T);
  const int64_t kv_heads_per_group = std::max<int64_t>(kKvBytesInCache / kv_head_bytes, 1);
  const int heads_per_group = std::min(kv_heads_per_group * (p.q_heads / p.kv_heads), heads);

  const auto kernel = FlashAttention<T, S>;
  const cudaError_t error =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, S::kSharedBytes);
  if (error != cudaSuccess) return error;
  kernel<<<blocks, S::kThreads, S::kSharedBytes, stream>>>(p, heads_per_group);
  return cudaGetLastError();
}

}  // namespace kernelserve::flash
