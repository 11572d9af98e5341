#include "kernels/cuda/flash_attention.cuh"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

// Head size, warps, queries for each warp, keys in a tile, and blocks on an SM. Each fits in the
// 99 KiB of shared memory that every card from sm_80 on gives a block.
using Head64 = flash::Shape<64, 4, 32, 64, 2>;
using Head128 = flash::Shape<128, 4, 32, 64, 2>;
using Head256 = flash::Shape<kFlashMaxHeadDim, 4, 16, 64, 2>;

template <typename T>
cudaError_t LaunchForHeadSize(const AttentionParams& params, cudaStream_t stream) {
  const int channels = std::max(params.head_dim, params.value_dim);
  if (channels <= Head64::kHeadDim) return flash::Launch<T, Head64>(params, stream);
  if (channels <= Head128::kHeadDim) return flash::Launch<T, Head128>(params, stream);
  return flash::Launch<T, Head256>(params, stream);
}

}  // namespace

cudaError_t LaunchFlashAttention(const AttentionParams& params, cudaStream_t stream) {
  return params.q.dtype == DType::kFloat16 ? LaunchForHeadSize<__half>(params, stream)
                                           : LaunchForHeadSize<__nv_bfloat16>(params, stream);
}

}  // namespace kernelserve
