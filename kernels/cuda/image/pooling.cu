// The pools and their gradients.
#include "kernels/cuda/image/sites.cuh"

namespace kernelserve::image {
namespace {

// A warp for each site, where one thread would walk a long window alone, as in global pooling.
__global__ void __launch_bounds__(kWarpLoopThreads)
    AverageWideWindows(const __grid_constant__ AveragePool p,
                       const __grid_constant__ SiteOrder order) {
  ForEachWarpItem(order.items(), [&](int64_t item, int lane) {
    Site site;
    order.Find(item, site);
    const Box box = p.windows.Inside(site.at);
    const Triple size = {box[0].end - box[0].begin, box[1].end - box[1].begin,
                         box[2].end - box[2].begin};
    const int64_t corner =
        p.image.Offset(Site{site.batch, site.channel, {box[0].begin, box[1].begin, box[2].begin}});
    // Whole rows that follow each other need no division.
    const bool is_flat = size[0] == 1 && p.image.strides[1] == size[2] * p.image.strides[2];
    EightChannels::Values sums = {};
#pragma unroll 2
    for (unsigned place = lane; place < Volume(size); place += kWarpSize) {
      const int64_t offset =
          is_flat ? place * p.image.strides[2] : p.image.Offset(PositionOf(place, size));
      const auto values = EightChannels::Load(p.image, corner + offset, site.channel);
      ForEachLane<EightChannels>([&](int i) { sums[i] += values[i]; });
    }
    ForEachLane<EightChannels>([&](int i) { sums[i] = SumOverLanes<kWarpSize>(sums[i]); });
    if (lane == 0) p.StoreAverages<EightChannels>(site, sums);
  });
}

}  // namespace

template <>
cudaError_t Launch(const AveragePool& formula, cudaStream_t stream, const int* refused) {
  if (Volume(formula.image.size) < kWarpSize * Volume(formula.pooled.size))
    return LaunchAtSites<EightChannels>(formula, formula.image, stream, refused);
  const SiteOrder order(formula.pooled, EightChannels::kWidth, /*longest_run=*/1);
  AverageWideWindows<<<WarpLoopGrid(order.items()), kWarpLoopThreads, 0, stream>>>(formula, order);
  return cudaGetLastError();
}

KS_DEFINE_LAUNCH(MaxPool, EightChannels, image)
KS_DEFINE_LAUNCH(LpPool, OneFloat, image)
KS_DEFINE_LAUNCH(FractionalMaxPool, OneFloat, image)
KS_DEFINE_LAUNCH(MaxPoolGradient, EightChannels, pooled)
KS_DEFINE_LAUNCH(IndexedGradient, OneFloat, image)
KS_DEFINE_LAUNCH(AveragePoolGradient, EightChannels, pooled)
KS_DEFINE_LAUNCH(Rounding, OneFloat, sums)

}  // namespace kernelserve::image
