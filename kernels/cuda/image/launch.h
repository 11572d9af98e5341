#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/image/convolution.h"
#include "kernels/common/image/grids.h"
#include "kernels/common/image/regions.h"

// Convolution, pooling and resampling on a GPU, for float32, float16 and bfloat16. Each tensor has
// under 2^31 elements.
namespace kernelserve::image {

// Queues one of the formulas of kernels/common/image. If `refused` is not null, it points to
// device memory, and unless that is 0 the kernel does nothing.
template <typename Formula>
[[nodiscard]] cudaError_t Launch(const Formula& formula, cudaStream_t stream,
                                 const int* refused = nullptr);

// A formula that rounds float64 sums.
struct Rounding {
  View sums, out;

  KS_HOST_DEVICE const View& sites() const { return out; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    Lanes::Store(out, site,
                 {static_cast<float>(static_cast<double*>(sums.data)[sums.Offset(site)])});
  }
};

[[nodiscard]] cudaError_t LaunchConvolution(const Convolution& convolution, cudaStream_t stream);

// Sums each channel of `images` into that of `sums`, in a fixed order.
int64_t ChannelSumWorkspaceBytes(const View& images);
[[nodiscard]] cudaError_t LaunchChannelSums(const View& images, const View& sums, void* workspace,
                                            cudaStream_t stream);

// As Views, `scores` and `kept` have a channel for each box.
struct Suppression {
  static constexpr int kMostBoxes = 1 << 15;  // It takes a bit for each pair.

  View boxes, scores, kept;
  int64_t* count;
  double threshold;
};
int64_t SuppressionWorkspaceBytes(int boxes);
[[nodiscard]] cudaError_t LaunchSuppression(const Suppression& params, void* workspace,
                                            cudaStream_t stream);

}  // namespace kernelserve::image
