#pragma once

#include "kernels/common/image/pooling.h"
#include "kernels/common/image/resampling.h"
#include "kernels/common/params/value_error.h"

// torchvision's ops on boxes. As a View, a table of boxes has a batch for each and a channel for
// each column.
namespace kernelserve::image {

// The value of a report about a box.
enum BadBox : int32_t { kNoSuchImage, kFarCorner };
inline constexpr double kFarthestCorner = 0x1p24;

// Boxes of (image, x1, y1, x2, y2), each cut into `bins`.
template <typename Real>
struct Regions {
  View boxes;
  int images;
  Triple size, bins;
  Real scale;
  ErrorRecord* errors;

  KS_HOST_DEVICE Real Entry(int box, int column) const {
    return LoadAs<Real>(boxes.dtype, boxes.data, boxes.PlaneOffset(box, column));
  }

  KS_HOST_DEVICE int ImageOf(const Site& site) const {
    const Real image = Entry(site.batch, 0);
    bool is_near = true;
    KS_NO_UNROLL
    for (int column = 1; column < 5; ++column)
      is_near &= std::abs(Entry(site.batch, column) * scale) <= Real{kFarthestCorner};
    const bool exists = image >= 0 && image < images && static_cast<int>(image) < images;
    if (exists && is_near) return static_cast<int>(image);
    if (site.channel == 0 && site.at[1] == 0 && site.at[2] == 0)
      errors->Report(ValueError::kBadItem, site.batch, exists ? kFarCorner : kNoSuchImage);
    return -1;
  }
};

// The sampler of `roi_align`: the mean of bilinear samples, evenly spread over a bin.
template <typename Real>
struct RegionSampling : Regions<Real> {
  int ratio;  // Samples along each side of a bin. If not above 0, one for each element.
  bool is_aligned;

  // Two for each sample.
  struct Taps {
    int count, first = 0, size = 1;
    Real start = 0, step = 0, share = 1;

    KS_HOST_DEVICE Tap<Real> At(int i) const {
      const int sample = first + i / 2;
      const Real place = std::fma(sample + Real{0.5}, step, start);
      if (place < -1 || place > size) return {-1, 0};
      const int low = std::min(static_cast<int>(std::max<Real>(place, 0)), size - 1);
      const Real fraction = low == size - 1 || place < 0 ? 0 : place - low;
      if (i % 2 == 0) return {low, (1 - fraction) * share};
      return {std::min(low + 1, size - 1), fraction * share};
    }
  };

  KS_HOST_DEVICE Taps Along(int axis, const Site& site) const {
    if (axis == 0) return {1};
    const auto corner = [&](int column) {
      return std::fma(this->Entry(site.batch, column), this->scale,
                      static_cast<Real>(is_aligned ? -0.5 : 0));
    };
    const Real begin = corner(3 - axis), length = corner(5 - axis) - begin;
    const Real bin = (is_aligned ? length : std::max<Real>(length, 1)) / this->bins[axis];
    const int samples = ratio > 0 ? ratio : static_cast<int>(std::ceil(bin));
    if (samples <= 0) return {0};
    const int extent = this->size[axis];
    const Real start = std::fma(static_cast<Real>(site.at[axis]), bin, begin), step = bin / samples;
    int first = 0, end = samples;
    if (ratio <= 0 && samples > 1) {  // So that a huge box costs no more than the image.
      first = std::max(static_cast<int>(-start / step) - 8, 0);
      end = std::min(static_cast<int>((extent - start) / step) + 8, samples);
    }
    return {2 * (end - first), first, extent, start, step, Real{1} / samples};
  }
};

// For the gradient, `pooled` holds that of the result, and `sums` is float64 and like the image.
template <typename Real>
struct RegionPool {
  View image, pooled, sums;
  Regions<Real> regions;

  KS_HOST_DEVICE const View& sites() const { return pooled; }

  KS_HOST_DEVICE Range Along(int axis, const Site& site) const {
    const auto corner = [&](int column) {
      return static_cast<int>(std::round(regions.Entry(site.batch, column) * regions.scale));
    };
    const int begin = corner(3 - axis), length = std::max(corner(5 - axis) - begin + 1, 1);
    const Real bin = static_cast<Real>(length) / static_cast<Real>(regions.bins[axis]);
    const auto clipped = [&](Real offset) {
      return std::min(std::max(begin + static_cast<int>(offset), 0), image.size[axis]);
    };
    return {clipped(std::floor(site.at[axis] * bin)),
            clipped(std::ceil((site.at[axis] + 1) * bin))};
  }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    const int batch = regions.ImageOf(site);
    const Box box = batch < 0 ? Box() : Box{Range{0, 1}, Along(1, site), Along(2, site)};
    if (box[1].end <= box[1].begin || box[2].end <= box[2].begin) {
      if (!sums.present()) Lanes::Store(pooled, site, {});
      return;
    }
    const Maxima<Lanes> maxima(image, batch, site.channel, box);
    if (!sums.present()) return Lanes::Store(pooled, site, maxima.values);
    const auto values = Lanes::Load(pooled, pooled.Offset(site), site.channel);
    const int count = image.ChannelsFrom(site.channel, Lanes::kWidth);
    ForEachLane<Lanes>([&](int lane) {
      if (lane >= count) return;
      const int64_t plane = sums.PlaneOffset(batch, site.channel + lane);
      Accumulate(sums, plane + maxima.places[lane] * sums.strides[2], values[lane]);
    });
  }
};

// A box of (x1, y1, x2, y2).
template <typename Real>
struct Corners {
  Real x1, y1, x2, y2;

  static KS_HOST_DEVICE Corners Of(const View& boxes, int box) {
    const auto entry = [&](int column) {
      return LoadAs<Real>(boxes.dtype, boxes.data, boxes.PlaneOffset(box, column));
    };
    return {entry(0), entry(1), entry(2), entry(3)};
  }

  // Rounded by itself, which a GPU's fused multiply-add would not do.
  static KS_HOST_DEVICE Real Area(Real width, Real height) {
#ifdef __CUDA_ARCH__
    return __fmul_rn(width, height);
#else
    return width * height;
#endif
  }

  KS_HOST_DEVICE Real IntersectionOverUnion(const Corners& other) const {
    const Real shared = Area(std::max<Real>(std::min(x2, other.x2) - std::max(x1, other.x1), 0),
                             std::max<Real>(std::min(y2, other.y2) - std::max(y1, other.y1), 0));
    return shared /
           (Area(x2 - x1, y2 - y1) + Area(other.x2 - other.x1, other.y2 - other.y1) - shared);
  }
};

// The order in which `nms` takes boxes: NaN first, then by falling score, then by place.
template <typename Real>
KS_HOST_DEVICE bool Precedes(Real score, int box, Real other_score, int other_box) {
  if (std::isnan(score) != std::isnan(other_score)) return std::isnan(score);
  return score > other_score || (!(score < other_score) && box < other_box);
}

}  // namespace kernelserve::image
