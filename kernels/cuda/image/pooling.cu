// The pools and their gradients.
#include "kernels/cuda/image/sites.cuh"

namespace kernelserve::image {
namespace {

constexpr int kThreads = kThreadLoopThreads, kWidth = EightChannels::kWidth;

// Adds every `step`-th of `count` aligned runs of 8 elements, with several loads in flight.
__device__ __forceinline__ void AddRuns(const View& image, int64_t offset, int64_t stride,
                                        unsigned first, unsigned step, unsigned count,
                                        EightChannels::Values& sums) {
  const auto add_as = [&](DType known) {
    const View runs = {.data = image.data, .dtype = known, .has_runs = true};
#pragma unroll 4
    for (unsigned i = first; i < count; i += step) {
      const auto values = EightChannels::Load(runs, offset + i * stride, 0);
      ForEachLane<EightChannels>([&](int lane) { sums[lane] += values[lane]; });
    }
  };
  if (image.dtype == DType::kFloat32) return add_as(DType::kFloat32);
  image.dtype == DType::kFloat16 ? add_as(DType::kFloat16) : add_as(DType::kBFloat16);
}

// For windows so large that one thread would walk each for too long, as in global pooling. A team
// of threads shares a site. If channels are last, a block's teams are interleaved, and otherwise
// each is adjacent, so that loads coalesce either way.
__global__ void __launch_bounds__(kThreads)
    AverageWideWindows(const __grid_constant__ AveragePool p,
                       const __grid_constant__ SiteOrder order, int team_size) {
  __shared__ float of_threads[kWidth][kThreads];
  const int teams = kThreads / team_size, thread = threadIdx.x;
  const bool is_interleaved = p.image.is_channels_last();
  const int member = is_interleaved ? thread / teams : thread % team_size;
  const int64_t item =
      int64_t{blockIdx.x} * teams + (is_interleaved ? thread % teams : thread / team_size);
  Site site;
  order.Find(item, site);
  const Box box = p.windows.Inside(site.at);
  const Triple size = {box[0].end - box[0].begin, box[1].end - box[1].begin,
                       box[2].end - box[2].begin};
  const int64_t corner =
      p.image.Offset(Site{site.batch, site.channel, {box[0].begin, box[1].begin, box[2].begin}});
  // Whole rows that follow each other need no division.
  const bool is_flat = size[0] == 1 && p.image.strides[1] == size[2] * p.image.strides[2];
  const auto places = static_cast<unsigned>(item < order.items() ? Volume(size) : 0);
  EightChannels::Values sums = {};
  if (is_flat && p.image.has_runs) {
    AddRuns(p.image, corner, p.image.strides[2], member, team_size, places, sums);
  } else {
#pragma unroll 1
    for (unsigned place = member; place < places; place += team_size) {
      const int64_t offset =
          is_flat ? place * p.image.strides[2] : p.image.Offset(PositionOf(place, size));
      const auto values = EightChannels::Load(p.image, corner + offset, site.channel);
      ForEachLane<EightChannels>([&](int i) { sums[i] += values[i]; });
    }
  }
  for (int half = team_size / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half)
      ForEachLane<EightChannels>([&](int i) { of_threads[i][thread] = sums[i]; });
    __syncthreads();
    const int other = thread + half * (is_interleaved ? teams : 1);
    if (member < half) ForEachLane<EightChannels>([&](int i) { sums[i] += of_threads[i][other]; });
  }
  if (member == 0 && item < order.items()) p.StoreAverages<EightChannels>(site, sums);
}

// Whether the one window is a whole plane, which is made of aligned runs of 8 elements.
bool AveragesDensePlanes(const AveragePool& p) {
  const View& x = p.image;
  const Box box = p.windows.Inside({});
  const int64_t volume = Volume(x.size);
  return Volume(p.pooled.size) == 1 && Volume({box[0].end, box[1].end, box[2].end}) == volume &&
         x.size[0] == 1 && x.strides[2] == 1 && (x.size[1] == 1 || x.strides[1] == x.size[2]) &&
         volume >= kWarpSize * kWidth &&
         (volume | x.batch_stride | x.channel_stride) % kWidth == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % 16 == 0;
}

// A warp for each plane.
__global__ void __launch_bounds__(kWarpLoopThreads)
    AverageDensePlanes(const __grid_constant__ AveragePool p) {
  ForEachWarpItem(p.pooled.elements(), [&](int plane, int lane) {
    const Site site = {plane / p.image.channels, plane % p.image.channels, {}};
    EightChannels::Values sums = {};
    AddRuns(p.image, p.image.Offset(site), kWidth, lane, kWarpSize, Volume(p.image.size) / kWidth,
            sums);
    float sum = 0;
    ForEachLane<EightChannels>([&](int i) { sum += sums[i]; });
    sum = SumOverLanes<kWarpSize>(sum);
    if (lane == 0) p.StoreAverages<OneFloat>(site, {sum});
  });
}

}  // namespace

template <>
cudaError_t Launch(const AveragePool& formula, cudaStream_t stream, const int* refused) {
  const auto window =
      static_cast<unsigned>(Volume(formula.image.size) / Volume(formula.pooled.size));
  if (window < kWarpSize)
    return LaunchAtSites<EightChannels>(formula, formula.image, stream, refused);
  if (AveragesDensePlanes(formula)) {
    AverageDensePlanes<<<WarpLoopGrid(formula.pooled.elements()), kWarpLoopThreads, 0, stream>>>(
        formula);
    return cudaGetLastError();
  }
  const int team_size = formula.image.is_channels_last()
                            ? std::min<int>(std::bit_floor(window / 12), kThreads / 4)
                            : std::clamp<int>(std::bit_floor(window / 4), 16, kThreads);
  const SiteOrder order(formula.pooled, kWidth, /*longest_run=*/1);
  const auto blocks = static_cast<unsigned>(CeilDiv<int64_t>(order.items(), kThreads / team_size));
  AverageWideWindows<<<blocks, kThreads, 0, stream>>>(formula, order, team_size);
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
