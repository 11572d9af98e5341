#pragma once

// Ops whose every output is a weighted sum of an image's elements, with a weight that is a product
// over the axes. Each is a sampler, from which Resample and ResampleGradient follow:
//
//   ImageOf(site)       which image of the batch the output reads, or -1 for none
//   Along(axis, site)   its taps along an axis: their `count`, and At(i)
//
// `Real` is the type of coordinates. It is double only where float64 tensors need it, on the host
// too, since where a coordinate is rounded decides which element is read.
#include <cmath>
#include <numbers>

#include "kernels/common/image/windows.h"

namespace kernelserve::image {

template <typename Real>
struct Tap {
  int position;  // -1 if it is outside the image.
  Real weight;
};

template <typename Sampler, typename Visit>
KS_HOST_DEVICE void ForEachTap(const Sampler& sampler, const Site& site, Visit visit) {
  const auto depth = sampler.Along(0, site), rows = sampler.Along(1, site);
  const auto columns = sampler.Along(2, site);
  KS_NO_UNROLL
  for (int i = 0; i < depth.count; ++i) {
    const auto z = depth.At(i);
    KS_NO_UNROLL
    for (int j = 0; j < rows.count && z.position >= 0; ++j) {
      const auto y = rows.At(j);
      KS_NO_UNROLL
      for (int k = 0; k < columns.count && y.position >= 0; ++k) {
        const auto x = columns.At(k);
        if (x.position >= 0) visit(Triple{z.position, y.position, x.position}, z, y, x);
      }
    }
  }
}

template <typename Sampler>
struct Resample {
  View image, samples;
  Sampler sampler;

  KS_HOST_DEVICE const View& sites() const { return samples; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    using T = typename Lanes::Value;
    typename Lanes::Values sums = {};
    if (const int batch = sampler.ImageOf(site); batch >= 0) {
      const int64_t plane = image.PlaneOffset(batch, site.channel);
      ForEachTap(sampler, site, [&](const Triple& at, auto z, auto y, auto x) {
        const T weight = static_cast<T>(z.weight) * y.weight * x.weight;
        const auto values = Lanes::Load(image, plane + image.Offset(at), site.channel);
        ForEachLane<Lanes>([&](int lane) { sums[lane] += weight * values[lane]; });
      });
    }
    Lanes::Store(samples, site, sums);
  }
};

// The transpose of Resample. `image` holds float64 sums.
template <typename Sampler>
struct ResampleGradient {
  View image, samples;
  Sampler sampler;

  KS_HOST_DEVICE const View& sites() const { return samples; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    using T = typename Lanes::Value;
    const int batch = sampler.ImageOf(site);
    if (batch < 0) return;
    const auto values = Lanes::Load(samples, samples.Offset(site), site.channel);
    const int count = image.ChannelsFrom(site.channel, Lanes::kWidth);
    ForEachTap(sampler, site, [&](const Triple& at, auto z, auto y, auto x) {
      const T weight = static_cast<T>(z.weight) * y.weight * x.weight;
      const int64_t offset = image.Offset(Site{batch, site.channel, at});
      ForEachLane<Lanes>([&](int i) {
        if (i < count) Accumulate(image, offset + i * image.channel_stride, weight * values[i]);
      });
    });
  }
};

enum class Filter : uint8_t { kNearest, kNearestExact, kArea, kLinear, kCubic, kLanczos };

// Keys's cubic convolution kernel, at a distance from 0 on. PyTorch's `a` is -0.75, but with
// antialiasing it is Pillow's -0.5.
template <typename Real>
KS_HOST_DEVICE Real Cubic(Real distance, Real a) {
  const Real x = distance;
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

template <typename Real>
KS_HOST_DEVICE Real CubicSlope(Real distance, Real a) {
  const Real x = distance;
  return x <= 1 ? (3 * (a + 2) * x - 2 * (a + 3)) * x : ((3 * x - 10) * x + 8) * a;
}

// The sampler of `interpolate`.
template <typename Real>
struct Resizing {
  Triple size, new_size;
  std::array<Real, 3> scale;  // Elements of the image for each of the result.
  Filter filter;
  bool aligns_corners, antialiases;

  struct Taps {
    int first, count, last;  // Positions are clamped to `last`.
    Filter filter = Filter::kArea;
    Real offset = 0, spacing = 1;  // Tap i is (i - offset) * spacing from the filter's centre.
    Real factor = 1, a = -0.75;

    KS_HOST_DEVICE Real Weight(int i) const {
      const Real x = std::abs((i - offset) * spacing);
      if (filter == Filter::kArea) return 1;
      if (filter == Filter::kLinear) return x < 1 ? 1 - x : 0;
      if (filter == Filter::kCubic) return Cubic(x, a);
      if (x == 0 || x >= 3) return x == 0 ? 1 : 0;
      // sin(3t) is sin(t) (3 - 4 sin(t)^2).
      const Real angle = std::numbers::pi_v<Real> * x, third = Sine(angle / 3);
      return 3 * third * third * (3 - 4 * third * third) / (angle * angle);
    }
    KS_HOST_DEVICE Tap<Real> At(int i) const {
      return {std::max(std::min(first + i, last), 0), Weight(i) * factor};
    }
  };

  // For an angle up to pi, for which a GPU needs no reduction of the range.
  static KS_HOST_DEVICE Real Sine(Real angle) {
#ifdef __CUDA_ARCH__
    return sinpif(angle * std::numbers::inv_pi_v<float>);
#else
    return std::sin(angle);
#endif
  }

  KS_HOST_DEVICE int ImageOf(const Site& site) const { return site.batch; }

  KS_HOST_DEVICE Taps Along(int axis, const Site& site) const {
    const int at = site.at[axis], last = size[axis] - 1;
    const Real step = scale[axis], middle = at + Real{0.5};
    const auto floor_within = [&](Real x) {
      return static_cast<int>(std::floor(std::min<Real>(x, last)));
    };
    const bool is_plain_cubic = filter == Filter::kCubic && !antialiases && axis > 0;
    const bool is_nearest = filter <= Filter::kNearestExact;
    // A scale_factor such as 1.1 may leave an axis its size, and still move its elements.
    const bool moves = is_plain_cubic || (is_nearest && step != 1);
    if (size[axis] == new_size[axis] && !moves) return {at, 1, last};
    if (filter == Filter::kArea) {
      const Range part = PartOf(size[axis], new_size[axis], at);
      const int count = part.end - part.begin;
      return {.first = part.begin, .count = count, .last = last, .factor = Real{1} / count};
    }
    if (is_nearest)
      return {floor_within((filter == Filter::kNearest ? at : middle) * step), 1, last};
    if (antialiases) return Antialiased(middle * step, step, last);
    Real source = aligns_corners ? at * step : std::fma(middle, step, Real{-0.5});
    if (filter == Filter::kLinear && source < 0) source = 0;
    const int first = floor_within(source);
    const Real fraction = std::min<Real>(source - first, 1);
    return filter == Filter::kLinear ? Taps{first, 2, last, filter, fraction}
                                     : Taps{first - 1, 4, last, filter, fraction + 1};
  }

  // When an image shrinks, the filter is stretched to cover all of its elements.
  KS_HOST_DEVICE Taps Antialiased(Real centre, Real step, int last) const {
    const Real stretch = std::max<Real>(step, 1);
    const Real reach = (filter == Filter::kLinear ? 1 : filter == Filter::kCubic ? 2 : 3) * stretch;
    const auto edge = [&](Real x) {
      return static_cast<int>(std::min<Real>(std::max<Real>(x + Real{0.5}, 0), last + 1));
    };
    const int first = edge(centre - reach);
    Taps taps{first,
              edge(centre + reach) - first,
              last,
              filter,
              centre - first - Real{0.5},
              1 / stretch,
              1,
              Real{-0.5}};
    Real total = 0;
    KS_NO_UNROLL
    for (int i = 0; i < taps.count; ++i) total += taps.Weight(i);
    if (total != 0) taps.factor = 1 / total;
    return taps;
  }
};

}  // namespace kernelserve::image
