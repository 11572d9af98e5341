// Weights in float8 would be too coarse, and both operands of a product need one width.
#include <cuda_fp8.h>

#include "kernels/cuda/hopper/widen.h"
#include "kernels/cuda/warp.cuh"

namespace kernelserve::hopper {
namespace {

constexpr int kThreads = 256, kRunsInRow = 16, kRowsInBlock = 64;

__device__ __forceinline__ uint32_t WidenPair(uint16_t pair) {
  const __half2_raw halves = __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3);
  return reinterpret_cast<const uint32_t&>(halves);
}

// A thread takes one run of 8 channels from each of a few rows.
__global__ void __launch_bounds__(kThreads)
    Widen(const HeadsView from, const HeadsView to, const Extents extents, const int64_t pieces) {
  constexpr int kRowsInPass = kThreads / kRunsInRow, kPasses = kRowsInBlock / kRowsInPass;
  const int channel = threadIdx.x % kRunsInRow * 8;
  if (channel >= extents.channels) return;
  const int pieces_in_head = CeilDiv(extents.tokens, kRowsInBlock);
  for (int64_t piece = blockIdx.x; piece < pieces; piece += gridDim.x) {
    const int64_t lane = piece / pieces_in_head;
    const int batch = lane / extents.heads, head = lane % extents.heads;
    const int first = piece % pieces_in_head * kRowsInBlock + threadIdx.x / kRunsInRow;
    uint2 runs[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int token = min(first + pass * kRowsInPass, extents.tokens - 1);
      runs[pass] = __ldcs(reinterpret_cast<const uint2*>(
          static_cast<const uint8_t*>(from.data) + from.Offset(batch, head, token) + channel));
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int token = first + pass * kRowsInPass;
      if (token >= extents.tokens) break;
      *reinterpret_cast<uint4*>(static_cast<uint16_t*>(to.data) + to.Offset(batch, head, token) +
                                channel) = {WidenPair(runs[pass].x), WidenPair(runs[pass].x >> 16),
                                            WidenPair(runs[pass].y), WidenPair(runs[pass].y >> 16)};
    }
  }
}

}  // namespace

cudaError_t LaunchWiden(HeadsView& view, Extents extents, void* to, cudaStream_t stream) {
  const int64_t head_stride = int64_t{extents.tokens} * extents.channels;
  const HeadsView widened{to,          DType::kFloat16,  extents.heads * head_stride,
                          head_stride, extents.channels, 1};
  const int64_t pieces =
      int64_t{extents.batches} * extents.heads * CeilDiv(extents.tokens, kRowsInBlock);
  Widen<<<LoopingGrid(pieces), kThreads, 0, stream>>>(view, widened, extents, pieces);
  view = widened;
  return cudaGetLastError();
}

}  // namespace kernelserve::hopper
