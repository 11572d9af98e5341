#pragma once

#include "kernels/common/image/resampling.h"
#include "kernels/common/team.h"

// Grids of coordinates from -1 to 1. As a View, a grid's channels are x, y and perhaps z.
namespace kernelserve::image {

enum class Border : uint8_t { kZeros, kRepeat, kReflect };

// The sampler of `grid_sample`.
template <typename Real>
struct GridSampling {
  View grid;
  Triple size;
  Filter filter;  // Nearest, linear or cubic.
  Border border;
  bool aligns_corners;

  // A coordinate, and its derivative by the grid's.
  struct Coordinate {
    Real value, slope;
  };

  struct GridTap : Tap<Real> {
    Real slope;  // Of the weight.
  };

  struct Taps {
    int first, count, size;
    Real fraction = 0, slope = 0;
    Border border = Border::kZeros;
    bool aligns_corners = false;

    KS_HOST_DEVICE GridTap At(int i) const {
      int position = first + i;
      Real weight = 1, weight_slope = 0;
      if (count == 2) {
        weight = i == 0 ? 1 - fraction : fraction;
        weight_slope = i == 0 ? -1 : 1;
      } else if (count == 4) {
        const Real distance = std::abs(i - 1 - fraction);
        weight = Cubic<Real>(distance, -0.75);
        weight_slope = (i <= 1 ? 1 : -1) * CubicSlope<Real>(distance, -0.75);
        position = Folded(position);
      }
      return {{position >= 0 && position < size ? position : -1, weight}, weight_slope * slope};
    }

    // The border's rule for a whole position.
    KS_HOST_DEVICE int Folded(int position) const {
      if (border == Border::kZeros || (position >= 0 && position < size)) return position;
      if (border == Border::kRepeat || size == 1) return position < 0 ? 0 : size - 1;
      const int mirror = aligns_corners ? 2 * size - 2 : 2 * size - 1;
      const int period = aligns_corners ? mirror : mirror + 1;
      position = (position % period + period) % period;
      return position < size ? position : mirror - position;
    }
  };

  // The border's rule for a coordinate.
  KS_HOST_DEVICE Coordinate Folded(Coordinate x, int extent) const {
    if (border == Border::kReflect) {
      const Real low = aligns_corners ? 0 : -0.5, span = aligns_corners ? extent - 1 : extent;
      if (span == 0) return {0, 0};
      const Real distance = std::abs(x.value - low), rest = std::fmod(distance, 2 * span);
      const bool flips = rest >= span;
      x = {(flips ? 2 * span - rest : rest) + low, flips != (x.value < low) ? -x.slope : x.slope};
    }
    if (border == Border::kZeros || (x.value > 0 && x.value < extent - 1)) return x;
    return {static_cast<Real>(x.value > 0 ? extent - 1 : 0), 0};
  }

  KS_HOST_DEVICE int ImageOf(const Site& site) const { return site.batch; }

  KS_HOST_DEVICE Taps Along(int axis, const Site& site) const {
    const int channel = 2 - axis, extent = size[axis];
    if (channel >= grid.channels) return {0, 1, 1};
    const Real given =
        LoadAs<Real>(grid.dtype, grid.data, grid.Offset(Site{site.batch, channel, site.at}));
    const Real half = static_cast<Real>(aligns_corners ? extent - 1 : extent) / 2;
    Coordinate x = {std::fma(given + 1, half, static_cast<Real>(aligns_corners ? 0 : -0.5)), half};
    if (filter != Filter::kCubic) x = Folded(x, extent);
    // Far outside, or not a number.
    if (!(std::abs(x.value) < Real{0x1p30})) x = {x.value > 0 ? Real{0x1p30} : Real{-0x1p30}, 0};
    if (filter == Filter::kNearest) return {static_cast<int>(std::rint(x.value)), 1, extent};
    const Real whole = std::floor(x.value);
    const int reach = filter == Filter::kCubic ? 1 : 0;
    return {static_cast<int>(whole) - reach,
            2 + 2 * reach,
            extent,
            x.value - whole,
            x.slope,
            border,
            aligns_corners};
  }
};

// The gradient of a grid. `samples` holds that of the result.
template <typename Real>
struct GridGradient {
  View image, samples, gradient;
  View points;  // The gradient's shape, with one channel.
  GridSampling<Real> sampler;

  KS_HOST_DEVICE const View& sites() const { return points; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    using T = typename Lanes::Value;
    std::array<T, 3> sums = {};
    ForEachTap(sampler, site, [&](const Triple& at, auto z, auto y, auto x) {
      T dot = 0;
      KS_NO_UNROLL
      for (int c = 0; c < image.channels; c += Lanes::kWidth) {
        const auto a = Lanes::Load(image, image.Offset(Site{site.batch, c, at}), c);
        const auto b = Lanes::Load(samples, samples.Offset(Site{site.batch, c, site.at}), c);
        ForEachLane<Lanes>([&](int lane) { dot += a[lane] * b[lane]; });
      }
      sums[0] += dot * z.weight * y.weight * x.slope;
      sums[1] += dot * z.weight * y.slope * x.weight;
      sums[2] += dot * z.slope * y.weight * x.weight;
    });
    KS_UNROLL
    for (int c = 0; c < 3; ++c) {
      if (c >= gradient.channels) break;
      std::conditional_t<std::is_same_v<T, float>, OneFloat, OneChannel<T>>::Store(
          gradient, {site.batch, c, site.at}, {sums[c]});
    }
  }
};

// For lanes of one channel. As a View, theta's channels are its rows, and its width its columns.
struct AffineGrid {
  View theta, grid;
  bool aligns_corners = false;

  KS_HOST_DEVICE const View& sites() const { return grid; }

  // What a column of theta multiplies: x, y, perhaps z, and then 1.
  template <typename T>
  KS_HOST_DEVICE T Factor(int column, const Triple& at) const {
    if (column == grid.channels) return 1;
    const int size = grid.size[2 - column];
    const int position = column == 0 ? at[2] : column == 1 ? at[1] : at[0];
    if (size == 1) return 0;
    return static_cast<T>(2 * position + 1 - size) /
           static_cast<T>(size - (aligns_corners ? 1 : 0));
  }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    typename Lanes::Value sum = 0;
    KS_NO_UNROLL
    for (int column = 0; column <= grid.channels; ++column) {
      const int64_t offset = theta.Offset(Site{site.batch, site.channel, {0, 0, column}});
      sum += Lanes::Load(theta, offset, 0)[0] * Factor<typename Lanes::Value>(column, site.at);
    }
    Lanes::Store(grid, site, {sum});
  }
};

// A team of threads may share each entry of theta.
struct AffineGridGradient : AffineGrid {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): formulas are not virtual.
  KS_HOST_DEVICE const View& sites() const { return theta; }

  template <typename Lanes, typename Team = LoneThread>
  KS_HOST_DEVICE void Run(const Site& site) const {
    using T = typename Lanes::Value;
    const int64_t plane = grid.PlaneOffset(site.batch, site.channel);
    T sum = 0;
    KS_NO_UNROLL
    for (int64_t place = Team::lane(); place < Volume(grid.size); place += Team::size()) {
      const Triple at = PositionOf(static_cast<int>(place), grid.size);
      sum += Lanes::Load(grid, plane + grid.Offset(at), 0)[0] * Factor<T>(site.at[2], at);
    }
    sum = Team::Reduce(sum, [](T a, T b) { return a + b; });
    if (Team::lane() == 0) Lanes::Store(theta, site, {sum});
  }
};

}  // namespace kernelserve::image
