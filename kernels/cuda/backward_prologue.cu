// What every backward kernel starts from: each query's LSE and dot(dout, out), and from those the
// gradient of the sinks. Rows that are not used get stats too, which nothing reads.
#include "kernels/cuda/backward_common.cuh"

namespace kernelserve {
namespace {

__global__ void GatherStats(const __grid_constant__ AttentionBackwardParams b, QueryStats* stats,
                            int64_t rows) {
  const AttentionParams& p = b.forward;
  ForEachWarpItem(rows, [&](int64_t row, int lane) {
    const int64_t batch_head = row / p.q_len, batch = batch_head / p.q_heads;
    const int query = row - batch_head * p.q_len, head = batch_head - batch * p.q_heads;
    const float lse = p.lse.FloatAt(p.lse.Offset(batch, head, query));
    const float delta = RowDot<kWarpSize>(b.dout, b.dout.Offset(batch, head, query), p.out,
                                          p.out.Offset(batch, head, query), p.value_dim);
    if (lane == 0) stats[row] = {lse == -kInf ? kInf : lse, delta};
  });
}

// A warp takes a head, so the order of the sum is fixed.
__global__ void SinkGradients(const __grid_constant__ AttentionBackwardParams b,
                              BackwardScratch scratch) {
  const AttentionParams& p = b.forward;
  ForEachWarpItem(p.q_heads, [&](int head_index, int lane) {
    float sum = 0;
    for (int batch = 0; batch < p.batch; ++batch) {
      const AttentionHead head(p, scratch.sequences[batch], batch, head_index);
      const QueryStats* stats = StatsOf(head, scratch.stats);
      for (int query = lane; query < head.sequence.q.length; query += kWarpSize) {
        sum -= expf(head.Sink() - stats[query].lse) * stats[query].delta;
      }
    }
    sum = SumOverLanes<kWarpSize>(sum);
    if (lane == 0) b.dsinks[head_index] = sum;
  });
}

}  // namespace

cudaError_t LaunchBackwardPrologue(const AttentionBackwardParams& params, BackwardScratch scratch,
                                   cudaStream_t stream) {
  const AttentionParams& p = params.forward;
  const int64_t rows = int64_t{p.cu_seqlens_q.present() ? 1 : p.batch} * p.q_heads * p.q_len;
  GatherStats<<<WarpLoopGrid(rows), kWarpLoopThreads, 0, stream>>>(params, scratch.stats, rows);
  if (const cudaError_t error = cudaGetLastError();
      error != cudaSuccess || !params.dsinks.present())
    return error;
  SinkGradients<<<WarpLoopGrid(p.q_heads), kWarpLoopThreads, 0, stream>>>(params, scratch);
  return cudaGetLastError();
}

}  // namespace kernelserve
