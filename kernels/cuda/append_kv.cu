// Appends to a KV cache. One kernel checks every sequence, and a second writes only if all fit. A
// warp takes a sequence in the first, and one token of one head in the second.
#include "kernels/cuda/launch.h"
#include "kernels/cuda/warp.cuh"

namespace kernelserve {
namespace {

__global__ void CheckAdditions(const __grid_constant__ AppendKvParams p, int* refused,
                               ErrorRecord* errors) {
  ForEachWarpItem(p.batch, [&](int batch, int lane) {
    Addition added;
    if (!PlanAddition(p, batch, *errors, added) ||
        !CheckPages(p.paging, batch, added.position, added.position + added.rows.length, *errors,
                    lane, kWarpSize)) {
      atomicExch(refused, 1);
    }
  });
}

__device__ void CopyRow(const HeadsView& from, int64_t from_row, const HeadsView& to,
                        int64_t to_row, int channels, float scale, int lane) {
  for (int d = lane; d < channels; d += kWarpSize) {
    const float value = LoadFloat(from.dtype, from.data, from_row + from.ChannelOffset(d));
    StoreNumber(to.dtype, to.data, to_row + to.ChannelOffset(d), value / scale);
  }
}

__global__ void WriteAdditions(const __grid_constant__ AppendKvParams p, const int* refused,
                               int64_t rows) {
  if (*refused != 0) return;
  ForEachWarpItem(rows, [&](int64_t row, int lane) {
    const int head = row % p.heads, token = row / p.heads % p.tokens;
    int batch = row / p.heads / p.tokens, start = 0;
    if (p.cu_seqlens_q.present()) {
      if (token >= p.cu_seqlens_q[p.batch]) return;
      for (int end = p.batch; end - batch > 1;) {
        const int middle = (batch + end) / 2;
        (p.cu_seqlens_q[middle] <= token ? batch : end) = middle;
      }
      start = p.cu_seqlens_q[batch];
    }
    const int position = p.seqused_kv[batch] + token - start;
    CopyRow(p.k, p.k.Offset(batch, head, token), p.k_cache,
            p.paging.Offset(p.k_cache, batch, head, position), p.head_dim,
            p.k_scale.ValueOr(head, 1), lane);
    CopyRow(p.v, p.v.Offset(batch, head, token), p.v_cache,
            p.paging.Offset(p.v_cache, batch, head, position), p.value_dim,
            p.v_scale.ValueOr(head, 1), lane);
  });
}

}  // namespace

cudaError_t LaunchAppendKv(const AppendKvParams& params, int* flag, ErrorRecord* errors,
                           cudaStream_t stream) {
  if (const cudaError_t error = cudaMemsetAsync(flag, 0, sizeof(*flag), stream)) return error;
  CheckAdditions<<<WarpLoopGrid(params.batch), kWarpLoopThreads, 0, stream>>>(params, flag, errors);
  if (const cudaError_t error = cudaGetLastError()) return error;
  const int64_t rows =
      int64_t{params.cu_seqlens_q.present() ? 1 : params.batch} * params.tokens * params.heads;
  WriteAdditions<<<WarpLoopGrid(rows), kWarpLoopThreads, 0, stream>>>(params, flag, rows);
  return cudaGetLastError();
}

}  // namespace kernelserve
