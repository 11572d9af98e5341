// The backward pass for any dtype, head size, strides and options. A warp takes 256 channels of one
// row of dq, or of dk and dv, and walks the other side one row at a time. It needs no shared memory
// and no atomics.
#include "kernels/cuda/attention/backward_common.cuh"
#include "kernels/cuda/attention/tile_grid.cuh"

namespace kernelserve {
namespace {

constexpr int kPerLane = 8, kPerWarp = kPerLane * kWarpSize;

// The lane's channels of one row of a gradient.
struct Gradient {
  float values[kPerLane] = {};

  static __device__ int Channel(int i) {
    return blockIdx.y * kPerWarp + i * kWarpSize + threadIdx.x % kWarpSize;
  }

  __device__ void Add(float weight, const HeadsView& view, int64_t row, int channels) {
    for (int i = 0; i < kPerLane; ++i) {
      if (Channel(i) >= channels) continue;
      values[i] +=
          weight * LoadFloat(view.dtype, view.data, row + Channel(i) * view.channel_stride);
    }
  }

  __device__ void Store(float scale, const HeadsView& view, int64_t row, int channels) const {
    for (int i = 0; i < kPerLane; ++i) {
      if (Channel(i) >= channels) continue;
      StoreFloat(view.dtype, view.data, row + Channel(i) * view.channel_stride, values[i] * scale);
    }
  }
};

struct PairGradient {
  float weight;  // After dropout.
  float score;   // The gradient of the score before its softcap.
  float bias;    // And after it.
};

struct Score {
  double value;
  float slope;  // Of the softcap.
};

__device__ Score ScoreOf(const AttentionHead& head, int query, int key) {
  const AttentionParams& p = head.p;
  double score = head.ScoreScale() * RowDot<kWarpSize>(p.q, head.QueryRow(p.q, query), p.k,
                                                       head.KeyRow(p.k, key), p.head_dim);
  float slope = 1;
  if (p.softcap != 0) {
    const float tanh = tanhf(static_cast<float>(score) / p.softcap);
    score = p.softcap * tanh;
    slope = 1 - tanh * tanh;
  }
  return {score + head.Addend(query, key), slope};
}

template <typename Visit>
__device__ void ForEachVisibleKey(const AttentionHead& head, int query, Visit visit) {
  const Sequence& s = head.sequence;
  const int end = query < s.q.length ? s.SeenEnd(query) : 0, begin = s.KeyBegin(query);
  for (int key = s.first_key; (key = key < s.prefix ? key : max(key, begin)) < end; ++key) {
    if (head.Visible(query, key)) visit(key);
  }
}

__global__ void SumCoarseRows(const __grid_constant__ AttentionBackwardParams b,
                              BackwardScratch scratch, TileGrid grid, int64_t rows) {
  const AttentionParams& p = b.forward;
  ForEachWarpItem(rows, [&](int64_t row, int lane) {
    const TileGrid::Tile tile = grid.Locate(row, p, scratch.sequences, &Sequence::q, p.q_heads, 1);
    const AttentionHead head(p, scratch.sequences[tile.batch], tile.batch, tile.head);
    const int query = tile.first_row;
    if (!IsCoarse(head, query)) return;
    WeightSum sum;
    sum.Add(head.Sink());
    ForEachVisibleKey(head, query, [&](int key) { sum.Add(ScoreOf(head, query, key).value); });
    if (lane == 0) sum.Replace<double>(StatsOf(head, scratch.stats)[query]);
  });
}

__device__ PairGradient Differentiate(const AttentionBackwardParams& b, const AttentionHead& head,
                                      QueryStats stats, int query, int key) {
  const AttentionParams& p = b.forward;
  const auto [score, slope] = ScoreOf(head, query, key);
  const float weight = expf(static_cast<float>(score - stats.peak - stats.lse));
  const float kept = head.DropoutFactor(query, key);
  const float of_weight = RowDot<kWarpSize>(b.dout, head.QueryRow(b.dout, query), p.v,
                                            head.KeyRow(p.v, key), p.value_dim);
  const float of_score = weight * (kept * of_weight - stats.delta);
  return {weight * kept, of_score * slope, of_score};
}

__global__ void QueryGradients(const __grid_constant__ AttentionBackwardParams b,
                               BackwardScratch scratch, TileGrid grid, int64_t rows) {
  const AttentionParams& p = b.forward;
  ForEachWarpItem(rows, [&](int64_t row, int /*lane*/) {
    const TileGrid::Tile tile = grid.Locate(row, p, scratch.sequences, &Sequence::q, p.q_heads, 1);
    const AttentionHead head(p, scratch.sequences[tile.batch], tile.batch, tile.head);
    const int query = tile.first_row;
    if (query >= head.sequence.q.owned) return;
    Gradient dq;
    ForEachVisibleKey(head, query, [&](int key) {
      const PairGradient pair =
          Differentiate(b, head, StatsOf(head, scratch.stats)[query], query, key);
      dq.Add(pair.score, p.k, head.KeyRow(p.k, key), p.head_dim);
    });
    dq.Store(p.scale, b.dq, head.QueryRow(b.dq, query), p.head_dim);
  });
}

__global__ void KeyGradients(const __grid_constant__ AttentionBackwardParams b,
                             BackwardScratch scratch, TileGrid grid, int64_t rows) {
  const AttentionParams& p = b.forward;
  const int group = p.q_heads / p.kv_heads;
  ForEachWarpItem(rows, [&](int64_t row, int /*lane*/) {
    const auto [batch, kv_head, key] =
        grid.Locate(row, p, scratch.sequences, &Sequence::kv, p.kv_heads, 1);
    AttentionHead head(p, scratch.sequences[batch], batch, kv_head * group);
    const Sequence& s = head.sequence;
    if (key >= s.kv.owned) return;
    Gradient dk, dv;
    const int begin = key < s.prefix ? 0 : s.QueryBegin(key),
              end = key < s.prefix ? s.q.length : s.QueryEnd(key);
    for (; head.head < (kv_head + 1) * group; ++head.head) {
      for (int query = begin; query < end; ++query) {
        if (!head.Visible(query, key)) continue;
        const PairGradient pair =
            Differentiate(b, head, StatsOf(head, scratch.stats)[query], query, key);
        dk.Add(pair.score, p.q, head.QueryRow(p.q, query), p.head_dim);
        dv.Add(pair.weight, b.dout, head.QueryRow(b.dout, query), p.value_dim);
      }
    }
    dk.Store(p.scale, b.dk, head.KeyRow(b.dk, key), p.head_dim);
    dv.Store(1, b.dv, head.KeyRow(b.dv, key), p.value_dim);
  });
}

// A warp takes one element.
__global__ void BiasGradients(const __grid_constant__ AttentionBackwardParams b,
                              BackwardScratch scratch) {
  const AttentionParams& p = b.forward;
  const BiasGradient& dbias = b.dbias;
  ForEachWarpItem(dbias.elements(), [&](int64_t element, int lane) {
    const int64_t row = element / dbias.keys, plane = row / dbias.queries;
    const int first_batch = plane / dbias.heads, first_head = plane % dbias.heads;
    const int first_query = row % dbias.queries, first_key = element % dbias.keys;
    float sum = 0;
    for (int batch = first_batch; batch < SharersEnd(dbias.batches, p.batch, first_batch);
         ++batch) {
      const Sequence s = scratch.sequences[batch];
      for (int index = first_head; index < SharersEnd(dbias.heads, p.q_heads, first_head);
           ++index) {
        const AttentionHead head(p, s, batch, index);
        for (int query = first_query; query < SharersEnd(dbias.queries, s.q.length, first_query);
             ++query) {
          for (int key = first_key; key < SharersEnd(dbias.keys, s.kv.length, first_key); ++key) {
            if (head.Visible(query, key))
              sum += Differentiate(b, head, StatsOf(head, scratch.stats)[query], query, key).bias;
          }
        }
      }
    }
    if (lane != 0) return;
    StoreFloat(dbias.view.dtype, dbias.view.data,
               dbias.view.Offset(first_batch, first_head, first_query) +
                   first_key * dbias.view.channel_stride,
               sum);
  });
}

}  // namespace

cudaError_t LaunchGenericAttentionBackward(const AttentionBackwardParams& params,
                                           BackwardScratch scratch, cudaStream_t stream) {
  const AttentionParams& p = params.forward;
  const auto launch = [&](auto kernel, const TileGrid& grid, int channels) {
    const dim3 blocks(WarpLoopGrid(grid.blocks()), CeilDiv(channels, kPerWarp));
    kernel<<<blocks, kWarpLoopThreads, 0, stream>>>(params, scratch, grid, grid.blocks());
    return cudaGetLastError();
  };
  if (const cudaError_t error = launch(SumCoarseRows, TileGrid::OverQueries(p, 1), 1)) return error;
  if (const cudaError_t error = LaunchSinkGradients(params, scratch, /*float_peaks=*/false, stream))
    return error;
  if (const int64_t elements = params.dbias.elements(); elements > 0) {
    BiasGradients<<<WarpLoopGrid(elements), kWarpLoopThreads, 0, stream>>>(params, scratch);
    if (const cudaError_t error = cudaGetLastError()) return error;
  }
  if (const cudaError_t error = launch(QueryGradients, TileGrid::OverQueries(p, 1), p.head_dim))
    return error;
  return launch(KeyGradients, TileGrid::OverKeys(p, 1), std::max(p.head_dim, p.value_dim));
}

}  // namespace kernelserve
