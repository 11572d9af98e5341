#include "kernels/cuda/attention/flash/forward.cuh"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

// Head size, warps, queries for each warp, and keys in a tile.
template <typename T>
cudaError_t LaunchForHeadSize(const AttentionParams& p, const Sequence* sequences,
                              cudaStream_t stream) {
  using flash::LaunchForward, flash::Shape;
  const int channels = std::max(p.head_dim, p.value_dim);
  if (channels <= 64) return LaunchForward<T, Shape<64, 4, 32, 64>>(p, sequences, stream);
  if (channels <= 128) return LaunchForward<T, Shape<128, 4, 32, 32>>(p, sequences, stream);
  return LaunchForward<T, Shape<kFlashMaxHeadDim, 4, 16, 32>>(p, sequences, stream);
}

}  // namespace

cudaError_t LaunchFlashAttention(const AttentionParams& params, const Sequence* sequences,
                                 cudaStream_t stream) {
  return params.q.dtype == DType::kFloat16
             ? LaunchForHeadSize<__half>(params, sequences, stream)
             : LaunchForHeadSize<__nv_bfloat16>(params, sequences, stream);
}

}  // namespace kernelserve
