#pragma once

// Runs a formula with a thread for each pixel's bundle of channels. The formula finds its windows
// or taps once for the bundle, and has that many loads in flight.
#include <bit>

#include "kernels/cuda/image/launch.h"
#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/team.cuh"

namespace kernelserve::image {

// Channels past an image's last read as 0, and are not written.
struct EightChannels {
  static constexpr int kWidth = 8;
  using Value = float;
  using Values = std::array<float, kWidth>;

  static __device__ __forceinline__ Values Load(const View& view, int64_t offset, int channel) {
    if (view.dtype == DType::kFloat32) return Fetch<float>(view, offset, channel);
    const auto pairs =
        std::bit_cast<std::array<uint32_t, kWidth / 2>>(Fetch<uint16_t>(view, offset, channel));
    Values values;
    const auto widen = [&](DType known) {
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) {
        const float2 pair = UnpackAs(known, pairs[i]);
        values[2 * i] = pair.x;
        values[2 * i + 1] = pair.y;
      }
    };
    view.dtype == DType::kFloat16 ? widen(DType::kFloat16) : widen(DType::kBFloat16);
    return values;
  }

  static __device__ __forceinline__ void Store(const View& view, const Site& site,
                                               const Values& values) {
    if (view.dtype == DType::kFloat32) return Put(view, site, values);
    std::array<uint32_t, kWidth / 2> pairs;
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      pairs[i] = view.dtype == DType::kFloat16
                     ? Pack<__half>(values[2 * i], values[2 * i + 1])
                     : Pack<__nv_bfloat16>(values[2 * i], values[2 * i + 1]);
    }
    Put(view, site, std::bit_cast<std::array<uint16_t, kWidth>>(pairs));
  }

 private:
  template <typename T>
  using Run = std::array<uint4, kWidth * sizeof(T) / 16>;

  template <typename T>
  static __device__ __forceinline__ std::array<T, kWidth> Fetch(const View& view, int64_t offset,
                                                                int channel) {
    const T* from = static_cast<const T*>(view.data) + offset;
    if (view.has_runs) {
      Run<T> run;
#pragma unroll
      for (size_t i = 0; i < run.size(); ++i) run[i] = reinterpret_cast<const uint4*>(from)[i];
      return std::bit_cast<std::array<T, kWidth>>(run);
    }
    std::array<T, kWidth> elements;
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane, from += view.channel_stride)
      elements[lane] = channel + lane < view.channels ? *from : T{};
    return elements;
  }

  template <typename T>
  static __device__ __forceinline__ void Put(const View& view, const Site& site,
                                             const std::array<T, kWidth>& elements) {
    T* to = static_cast<T*>(view.data) + view.Offset(site);
    if (view.has_runs) {
      const auto run = std::bit_cast<Run<T>>(elements);
#pragma unroll
      for (size_t i = 0; i < run.size(); ++i) reinterpret_cast<uint4*>(to)[i] = run[i];
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane, to += view.channel_stride) {
      if (site.channel + lane < view.channels) *to = elements[lane];
    }
  }
};

// Numbers an image's sites. Neighbouring threads take a run of pixels in one bundle, and then the
// same pixels in the next, so the run's length decides which layout's accesses coalesce.
class SiteOrder {
 public:
  SiteOrder(const View& sites, int bundle_width, int longest_run)
      : pixels_(static_cast<int>(sites.pixels())),
        bundle_width_(bundle_width),
        bundles_(CeilDiv(sites.channels, bundle_width)),
        run_shift_(std::bit_width(static_cast<unsigned>(std::min(longest_run, pixels_) - 1))),
        size_(sites.size),
        by_bundles_(bundles_),
        by_size_{Divisor(size_[0]), Divisor(size_[1]), Divisor(size_[2])} {}

  // For a formula that reads `from` and writes `to`.
  static int RunBetween(const View& from, const View& to) {
    if (from.is_channels_last() != to.is_channels_last()) return 16;
    return to.is_channels_last() ? 1 : kThreadLoopThreads;
  }

  KS_HOST_DEVICE int64_t items() const {
    return (((int64_t{pixels_} - 1) >> run_shift_) + 1) * bundles_ << run_shift_;
  }

  // False for an item past the last pixel.
  __device__ __forceinline__ bool Find(int64_t item, Site& site) const {
    const auto run = static_cast<int>(item >> run_shift_);
    const int tile = by_bundles_.Divide(run);
    const int pixel = tile << run_shift_ | (static_cast<int>(item) & ((1 << run_shift_) - 1));
    site = At(pixel, (run - tile * bundles_) * bundle_width_);
    return pixel < pixels_;
  }

  __device__ __forceinline__ Site At(int pixel, int channel) const {
    Triple at;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int rest = by_size_[axis].Divide(pixel);
      at[axis] = pixel - rest * size_[axis];
      pixel = rest;
    }
    return {pixel, channel, at};
  }

 private:
  int pixels_, bundle_width_, bundles_, run_shift_;
  Triple size_;
  Divisor by_bundles_;
  std::array<Divisor, 3> by_size_;
};

template <typename Lanes, typename Formula>
__global__ void __launch_bounds__(kThreadLoopThreads)
    RunAtSites(const __grid_constant__ Formula formula, const __grid_constant__ SiteOrder order,
               const int* refused) {
  if (refused != nullptr && *refused != 0) return;
  Site site;
  if (order.Find(int64_t{blockIdx.x} * kThreadLoopThreads + threadIdx.x, site))
    formula.template Run<Lanes>(site);
}

// `other` is the largest image that the formula touches beside that of its sites.
template <typename Lanes, typename Formula>
cudaError_t LaunchAtSites(const Formula& formula, const View& other, cudaStream_t stream,
                          const int* refused) {
  const View& sites = formula.sites();
  if (sites.elements() == 0) return cudaSuccess;
  const SiteOrder order(sites, Lanes::kWidth, SiteOrder::RunBetween(other, sites));
  const auto blocks = static_cast<unsigned>(CeilDiv<int64_t>(order.items(), kThreadLoopThreads));
  RunAtSites<Lanes><<<blocks, kThreadLoopThreads, 0, stream>>>(formula, order, refused);
  return cudaGetLastError();
}

}  // namespace kernelserve::image

// Defines Launch for a formula, whose member `other` is as LaunchAtSites needs.
#define KS_DEFINE_LAUNCH(Formula, Lanes, other)                                         \
  template <>                                                                           \
  cudaError_t Launch(const Formula& formula, cudaStream_t stream, const int* refused) { \
    return LaunchAtSites<Lanes>(formula, formula.other, stream, refused);               \
  }
