// Resizing, grids and regions, and their gradients.
#include "kernels/cuda/image/sites.cuh"

namespace kernelserve::image {
namespace {

constexpr int kThreads = 512;

// A block for each entry of theta.
__global__ void __launch_bounds__(kThreads)
    SumAffineGradient(const __grid_constant__ AffineGridGradient p,
                      const __grid_constant__ SiteOrder order) {
  Site site;
  order.Find(blockIdx.x, site);
  p.Run<OneFloat, BlockTeam>(site);
}

}  // namespace

template <>
cudaError_t Launch(const AffineGridGradient& formula, cudaStream_t stream, const int* /*refused*/) {
  const SiteOrder order(formula.theta, 1, /*longest_run=*/1);
  SumAffineGradient<<<order.items(), kThreads, 0, stream>>>(formula, order);
  return cudaGetLastError();
}

KS_DEFINE_LAUNCH(AffineGrid, OneFloat, grid)
KS_DEFINE_LAUNCH(Resample<Resizing<float>>, EightChannels, image)
KS_DEFINE_LAUNCH(Resample<GridSampling<float>>, EightChannels, image)
KS_DEFINE_LAUNCH(Resample<RegionSampling<float>>, EightChannels, image)
KS_DEFINE_LAUNCH(ResampleGradient<Resizing<float>>, EightChannels, image)
KS_DEFINE_LAUNCH(ResampleGradient<GridSampling<float>>, EightChannels, image)
KS_DEFINE_LAUNCH(ResampleGradient<RegionSampling<float>>, EightChannels, image)
KS_DEFINE_LAUNCH(GridGradient<float>, EightChannels, points)
KS_DEFINE_LAUNCH(RegionPool<float>, EightChannels, image)

}  // namespace kernelserve::image
