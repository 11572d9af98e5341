// The backward pass for float32, with three TF32 products for each one.
#include "kernels/cuda/attention/flash/backward.cuh"
#include "kernels/cuda/attention/flash/launch.h"

namespace kernelserve {

cudaError_t LaunchTf32x3AttentionBackward(const AttentionBackwardParams& params,
                                          BackwardScratch scratch, cudaStream_t stream) {
  using Narrow = flash::Shape<64, 4, 16, 32, /*kTuringValue=*/false, sizeof(float)>;
  using Wide = flash::Shape<kTf32x3MaxHeadDim, 4, 16, 16, /*kTuringValue=*/false, sizeof(float)>;
  const auto launch = std::max(params.forward.head_dim, params.forward.value_dim) <= 64
                          ? flash::LaunchBothSides<float, Narrow, Narrow, true>
                          : flash::LaunchBothSides<float, Wide, Wide, true>;
  if (const cudaError_t error = launch(params, scratch, stream)) return error;
  if (const cudaError_t error = LaunchBiasGradient(params, scratch, stream)) return error;
  return LaunchSinkGradients(params, scratch, /*float_peaks=*/true, stream);
}

}  // namespace kernelserve
