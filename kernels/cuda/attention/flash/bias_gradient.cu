// The gradient of attention's bias. A block owns 64 x 64 elements of it, and goes in a fixed order
// through all the scores that they were added to. So it needs no atomics and no scratch memory.
//
// Tiles    Slabs of channels of q and k, and then of dout and v, pass through shared memory.
// Several
//          blocks share a multiprocessor, and hide each other's loads.
// Warps    Each of 4 owns 16 queries.
// Scores   Have the same bits as in backward.cuh, whose sums for rows with a coarse LSE they use.
#include "kernels/cuda/attention/flash/backward.cuh"
#include "kernels/cuda/attention/flash/launch.h"

namespace kernelserve {
namespace flash {
namespace {

constexpr int kTile = 64, kThreads = 4 * kWarpSize, kSlabChannels = 128;
template <typename T>
using Slab = Shape<kSlabChannels, 4, 16, kTile, /*kTuringValue=*/false, sizeof(T)>;

#if __CUDA_ARCH__ >= 800

using Scores = Accumulator<16, kTile>;
using Place = Fragment<Scores, /*kTransposed=*/false>;

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int WarpRow() { return threadIdx.x / kWarpSize * 16; }

template <typename T>
__device__ __forceinline__ Scores Dots(const AttentionHead& head, const HeadsView& of_queries,
                                       const HeadsView& of_keys, int channels, int first_query,
                                       int first_key) {
  using S = Slab<T>;
  const Sequence& s = head.sequence;
  const typename S::QueryTile queries{SharedMemoryAddress()},
      keys{queries.address + queries.kBytes};
  Scores dots;
#pragma unroll 1
  for (int channel = 0; channel < channels; channel += kSlabChannels) {
    __syncthreads();
    LoaderOf<kThreads, sizeof(T)>(queries, of_queries, head.QueryRow(of_queries, 0) + channel,
                                  channels - channel)
        .Start(first_query, s.q.length);
    LoaderOf<kThreads, sizeof(T)>(keys, of_keys,
                                  of_keys.Offset(head.batch, head.kv_head, s.kv.start) + channel,
                                  channels - channel)
        .Start(first_key, s.kv.length);
    WaitForCopies();
    __syncthreads();
    MultiplyKeys<T, S>(dots, queries.DownThenAcross(WarpRow(), Lane()),
                       keys.AcrossThenDown(0, Lane()));
  }
  return dots;
}

template <typename T>
__device__ __forceinline__ void AddTile(const AttentionBackwardParams& b, QueryStats* stats,
                                        const AttentionHead& head, int first_query, int first_key,
                                        Scores& sums) {
  const AttentionParams& p = b.forward;
  const Place place(first_query + WarpRow(), first_key);
  const Place::Bits hidden = place.Hidden<true>(head);
  if (__syncthreads_and(hidden == ~Place::Bits{0})) return;
  Scores scores = Dots<T>(head, p.q, p.k, p.head_dim, first_query, first_key);
  ApplyOptions<T>(head, place, hidden, scores, [](int, int, float) {});
  Scores of_weights = Dots<T>(head, b.dout, p.v, p.value_dim, first_query, first_key);
  place.Set(of_weights, place.Dropped(head), 0);
#pragma unroll
  for (int row = 0; row < Scores::kLaneRows; ++row) {
    const QueryStats own =
        StatsOf(head, stats)[min(place.Query(row, 0), head.sequence.q.length - 1)];
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; ++i) {
      const float weight =
          FastExp2((scores.At(row, i) - own.float_peak - own.lse) * std::numbers::log2e_v<float>);
      if ((hidden & place.Bit(row, i)) == 0)
        sums.At(row, i) += weight * (of_weights.At(row, i) * p.dropout.kept_scale - own.delta);
    }
  }
}

// Through shared memory, where the sums along a size of 1 are finished.
__device__ __forceinline__ void Store(const BiasGradient& dbias, int64_t offset, int first_query,
                                      int first_key, Scores& sums) {
  auto& tile = SharedAt<float[kTile][kTile + 1]>(SharedMemoryAddress());
  const Place place(WarpRow(), 0);
  __syncthreads();
  place.ForEach(
      [&](int row, int i) { tile[place.Query(row, i)][place.Key(row, i)] = sums.At(row, i); });
  __syncthreads();
  const int rows = min(dbias.queries - first_query, kTile);
  const int columns = min(dbias.keys - first_key, kTile);
#pragma unroll 1
  for (int row = threadIdx.x / kTile, column = threadIdx.x % kTile; row < rows && column < columns;
       row += kThreads / kTile) {
    float sum = 0;
#pragma unroll 1
    for (int query = row; query < SharersEnd(dbias.queries, kTile, row); ++query) {
#pragma unroll 1
      for (int key = column; key < SharersEnd(dbias.keys, kTile, column); ++key)
        sum += tile[query][key];
    }
    StoreFloat(dbias.view.dtype, dbias.view.data,
               offset + (first_query + row) * dbias.view.token_stride +
                   (first_key + column) * dbias.view.channel_stride,
               sum);
  }
}

#endif

template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    SumBiasGradient(const __grid_constant__ AttentionBackwardParams b, BackwardScratch scratch,
                    int64_t tiles) {
#if __CUDA_ARCH__ >= 800
  const AttentionParams& p = b.forward;
  const BiasGradient& dbias = b.dbias;
  const int down = CeilDiv(dbias.queries, kTile), across = CeilDiv(dbias.keys, kTile);
#pragma unroll 1
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t plane = tile / across / down;
    const int first_batch = plane / dbias.heads, first_head = plane % dbias.heads;
    const int first_query = tile / across % down * kTile, first_key = tile % across * kTile;
    Scores sums;
#pragma unroll 1
    for (int batch = first_batch; batch < SharersEnd(dbias.batches, p.batch, first_batch);
         ++batch) {
      const Sequence s = scratch.sequences[batch];
      const int query_end = SharersEnd(dbias.queries, s.q.length, first_query, kTile);
      const int key_end = SharersEnd(dbias.keys, s.kv.length, first_key, kTile);
#pragma unroll 1
      for (int head = first_head; head < SharersEnd(dbias.heads, p.q_heads, first_head); ++head) {
#pragma unroll 1
        for (int query = first_query; query < query_end; query += kTile) {
#pragma unroll 1
          for (int key = first_key; key < key_end; key += kTile)
            AddTile<T>(b, scratch.stats, {p, s, batch, head}, query, key, sums);
        }
      }
    }
    Store(dbias, dbias.view.Offset(first_batch, first_head, 0), first_query, first_key, sums);
  }
#else
  __trap();
#endif
}

template <typename T>
cudaError_t Launch(const AttentionBackwardParams& b, BackwardScratch scratch, cudaStream_t stream) {
  constexpr int kBytes = 2 * Slab<T>::QueryTile::kBytes;
  static_assert(kBytes >= sizeof(float[kTile][kTile + 1]));
  const BiasGradient& dbias = b.dbias;
  const int64_t tiles = int64_t{dbias.batches} * dbias.heads * CeilDiv(dbias.queries, kTile) *
                        CeilDiv(dbias.keys, kTile);
  return LaunchWithSharedMemory(SumBiasGradient<T>, LoopingGrid(tiles), kThreads, kBytes, stream, b,
                                scratch, tiles);
}

}  // namespace
}  // namespace flash

cudaError_t LaunchBiasGradient(const AttentionBackwardParams& params, BackwardScratch scratch,
                               cudaStream_t stream) {
  const DType dtype = params.forward.q.dtype;
  const auto launch = dtype == DType::kFloat32   ? flash::Launch<float>
                      : dtype == DType::kFloat16 ? flash::Launch<__half>
                                                 : flash::Launch<__nv_bfloat16>;
  return launch(params, scratch, stream);
}

}  // namespace kernelserve
