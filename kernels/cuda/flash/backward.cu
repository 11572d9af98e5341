#include "kernels/cuda/flash/backward.cuh"

namespace kernelserve {
namespace {

using flash::LaunchBackward, flash::PairShape, flash::Shape, flash::Sums;

template <typename T, typename OfQueries, typename OfKeys, bool kOptions>
cudaError_t LaunchBothSides(const AttentionBackwardParams& b, BackwardScratch scratch,
                            cudaStream_t stream) {
  if (const cudaError_t error =
          LaunchBackward<T, OfQueries, Sums::kDq, kOptions>(b, scratch, stream))
    return error;
  if constexpr (std::is_same_v<OfKeys, PairShape<OfKeys::kHeadDim, OfKeys::kKeys>>) {
    return LaunchBackward<T, OfKeys, Sums::kDkAndDvInPairs, kOptions>(b, scratch, stream);
  } else if constexpr (OfKeys::kHeadDim < kFlashMaxHeadDim) {
    return LaunchBackward<T, OfKeys, Sums::kDkAndDv, kOptions>(b, scratch, stream);
  } else {
    if (const cudaError_t error =
            LaunchBackward<T, OfKeys, Sums::kDk, kOptions>(b, scratch, stream))
      return error;
    return LaunchBackward<T, OfKeys, Sums::kDv, kOptions>(b, scratch, stream);
  }
}

// Head size, warps, kept rows for each warp, and streamed rows in a tile. The options need
// registers, so their kernels take smaller tiles.
template <typename T>
cudaError_t LaunchForHeadSize(const AttentionBackwardParams& b, BackwardScratch scratch,
                              cudaStream_t stream) {
  const int channels = std::max(b.forward.head_dim, b.forward.value_dim);
  if (channels > 128) {
    using Wide = Shape<kFlashMaxHeadDim, 4, 16, 16>;
    return LaunchBothSides<T, Wide, Wide, true>(b, scratch, stream);
  }
  if (b.forward.HasScoreOptions()) {
    return LaunchBothSides<T, Shape<128, 4, 16, 32>, Shape<128, 4, 16, 32>, true>(b, scratch,
                                                                                  stream);
  }
  if (channels <= 64)
    return LaunchBothSides<T, Shape<64, 4, 32, 32>, Shape<64, 4, 32, 32>, false>(b, scratch,
                                                                                 stream);
  return LaunchBothSides<T, Shape<128, 4, 32, 32>, PairShape<128, 48>, false>(b, scratch, stream);
}

}  // namespace

cudaError_t LaunchFlashAttentionBackward(const AttentionBackwardParams& params,
                                         BackwardScratch scratch, cudaStream_t stream) {
  return params.forward.q.dtype == DType::kFloat16
             ? LaunchForHeadSize<__half>(params, scratch, stream)
             : LaunchForHeadSize<__nv_bfloat16>(params, scratch, stream);
}

}  // namespace kernelserve
