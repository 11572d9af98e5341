#include "kernels/cuda/attention/flash/backward.cuh"
#include "kernels/cuda/attention/flash/launch.h"

namespace kernelserve {
namespace {

using flash::LaunchBothSides, flash::PairShape, flash::Shape;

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
  if (!b.forward.HasScoreOptions() && !scratch.is_redo) {
    // The fast kernels take each LSE as it is, so those with options follow if one was coarse.
    const auto launch = channels <= 64
                            ? LaunchBothSides<T, Shape<64, 4, 32, 32>, Shape<64, 4, 32, 32>, false>
                            : LaunchBothSides<T, Shape<128, 4, 32, 32>, PairShape<128, 48>, false>;
    if (const cudaError_t error = launch(b, scratch, stream)) return error;
    if (const cudaError_t error = LaunchScreenGradients(b, scratch.suspect, stream)) return error;
    scratch.is_redo = true;
  }
  return LaunchBothSides<T, Shape<128, 4, 16, 32>, Shape<128, 4, 16, 32>, true>(b, scratch, stream);
}

}  // namespace

cudaError_t LaunchFlashAttentionBackward(const AttentionBackwardParams& params,
                                         BackwardScratch scratch, cudaStream_t stream) {
  const auto launch = params.forward.q.dtype == DType::kFloat16 ? LaunchForHeadSize<__half>
                                                                : LaunchForHeadSize<__nv_bfloat16>;
  if (const cudaError_t error = launch(params, scratch, stream)) return error;
  if (const cudaError_t error = LaunchBiasGradient(params, scratch, stream)) return error;
  return LaunchSinkGradients(params, scratch, /*float_peaks=*/true, stream);
}

}  // namespace kernelserve
