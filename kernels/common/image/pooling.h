#pragma once

#include <cmath>
#include <limits>

#include "kernels/common/image/windows.h"
#include "kernels/common/numeric/philox.h"

// The formulas of pooling and of its gradients.
namespace kernelserve::image {

// The largest element of a box in each channel, and its place in the plane. NaN is the largest.
template <typename Lanes>
struct Maxima {
  KS_HOST_DEVICE Maxima(const View& image, int batch, int channel, const Box& box) {
    using Limits = std::numeric_limits<typename Lanes::Value>;
    const int64_t plane = image.PlaneOffset(batch, channel);
    const int first = PlaceOf({box[0].begin, box[1].begin, box[2].begin}, image.size);
    ForEachLane<Lanes>([&](int lane) {
      values[lane] = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
      places[lane] = first;
    });
    ForEachIn(box, [&](const Triple& at) {
      const auto loaded = Lanes::Load(image, plane + image.Offset(at), channel);
      const int place = PlaceOf(at, image.size);
      ForEachLane<Lanes>([&](int lane) {
        // NOLINTNEXTLINE(misc-redundant-expression): it finds NaN, and compiles for integers too.
        if (!(loaded[lane] > values[lane] || loaded[lane] != loaded[lane])) return;
        values[lane] = loaded[lane];
        places[lane] = place;
      });
    });
  }

  typename Lanes::Values values;
  std::array<int, Lanes::kWidth> places;
};

// For a gradient, `image` and `pooled` hold the gradients of the two.
struct Pooling {
  View image, pooled, indices;
  Windows windows;
  bool counts_padding = false;
  int64_t divisor = 0;  // Of every average, unless it is 0.
  double norm = 0;

  KS_HOST_DEVICE const View& sites() const { return pooled; }

  KS_HOST_DEVICE int64_t DivisorOf(const Triple& window) const {
    if (divisor != 0) return divisor;
    int64_t product = 1;
    KS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      Range range = windows.Along(axis, window[axis]);
      if (counts_padding) {
        range.begin = windows.Start(axis, window[axis]);
        range.end = std::min(range.begin + windows.kernel[axis],
                             windows.size[axis] + windows.padding[axis]);
      }
      product *= range.end - range.begin;
    }
    return product;
  }

  template <typename Lanes>
  KS_HOST_DEVICE void StoreAverages(const Site& site, typename Lanes::Values sums) const {
    using T = typename Lanes::Value;
    const auto count = static_cast<T>(DivisorOf(site.at));
    ForEachLane<Lanes>([&](int lane) {
      if constexpr (std::is_same_v<T, float>) {
        sums[lane] *= 1 / count;
      } else {  // The lowest integer cannot be divided by -1.
        sums[lane] = count == -1 ? MultiplyAdd<T>(0, sums[lane], -1) : sums[lane] / count;
      }
    });
    Lanes::Store(pooled, site, sums);
  }

  template <typename Lanes>
  KS_HOST_DEVICE void StoreMaxima(const Site& site, const Box& box) const {
    const Maxima<Lanes> maxima(image, site.batch, site.channel, box);
    Lanes::Store(pooled, site, maxima.values);
    if (!indices.present()) return;
    int64_t* const to = static_cast<int64_t*>(indices.data) + indices.Offset(site);
    const int count = indices.ChannelsFrom(site.channel, Lanes::kWidth);
    ForEachLane<Lanes>([&](int lane) {
      if (lane < count) to[lane * indices.channel_stride] = maxima.places[lane];
    });
  }

  KS_HOST_DEVICE int64_t IndexAt(int64_t offset) const {
    return indices.dtype == DType::kInt64 ? static_cast<const int64_t*>(indices.data)[offset]
                                          : static_cast<const int32_t*>(indices.data)[offset];
  }
};

struct MaxPool : Pooling {
  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    StoreMaxima<Lanes>(site, windows.Inside(site.at));
  }
};

struct AveragePool : Pooling {
  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    const int64_t plane = image.PlaneOffset(site.batch, site.channel);
    typename Lanes::Values sums = {};
    ForEachIn(windows.Inside(site.at), [&](const Triple& at) {
      const auto values = Lanes::Load(image, plane + image.Offset(at), site.channel);
      ForEachLane<Lanes>([&](int lane) { sums[lane] = Add(sums[lane], values[lane]); });
    });
    StoreAverages<Lanes>(site, sums);
  }
};

// As in PyTorch, a window that ceil_mode cuts short is scaled up to a whole one, and elements keep
// their signs unless the norm is infinite. For lanes of one channel.
struct LpPool : Pooling {
  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    using T = typename Lanes::Value;
    const auto power = static_cast<T>(norm);
    const bool is_extreme = std::isinf(power);
    const int64_t plane = image.PlaneOffset(site.batch, site.channel);
    T result = is_extreme ? -power : 0;
    ForEachIn(windows.Inside(site.at), [&](const Triple& at) {
      const T value = Lanes::Load(image, plane + image.Offset(at), site.channel)[0];
      const T size = std::abs(value);
      if (!is_extreme) {
        result += power == 2 ? value * value : std::pow(value, power);
      } else if (std::isnan(size) || (power > 0 ? size > result : size < result)) {
        result = size;
      }
    });
    if (!is_extreme) {
      result *= static_cast<T>(Volume(windows.kernel)) / static_cast<T>(DivisorOf(site.at));
      result = power == 2 ? std::sqrt(result) : std::pow(result, 1 / power);
    }
    Lanes::Store(pooled, site, {result});
  }
};

// Graham's pseudo-random windows, which differ for each plane. For lanes of one channel.
struct FractionalMaxPool : Pooling {
  View samples;  // [batch, channels, rank], or else they are drawn from `seed`.
  uint64_t seed = 0;
  int rank = 0;

  template <typename Real>
  KS_HOST_DEVICE Range Along(int axis, const Site& site) const {
    const int window = site.at[axis], last = windows.size[axis] - windows.kernel[axis];
    int start = last;
    if (window + 1 < windows.count[axis]) {
      const int entry = rank == 2 ? 2 - axis : axis;  // PyTorch's order.
      const Real sample = Sample<Real>(site, entry);
      const Real step = static_cast<Real>(last) / static_cast<Real>(windows.count[axis] - 1);
      const Real place = std::trunc((window + sample) * step) - std::trunc(sample * step);
      start = place > 0 ? static_cast<int>(std::min<Real>(place, last)) : 0;
    }
    start = std::min(start, last);
    return {start, start + windows.kernel[axis]};
  }

  template <typename Real>
  KS_HOST_DEVICE Real Sample(const Site& site, int entry) const {
    if (samples.present()) {
      return LoadAs<Real>(samples.dtype, samples.data,
                          samples.Offset(Site{site.batch, site.channel, {0, 0, entry}}));
    }
    const PhiloxWords counter = {static_cast<uint32_t>(site.channel),
                                 static_cast<uint32_t>(site.batch), static_cast<uint32_t>(entry)};
    return static_cast<Real>(Philox(seed, counter)[0] >> 8) * Real{0x1p-24};
  }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    const auto along = [&](int axis) {
      if constexpr (std::is_same_v<typename Lanes::Value, double>) {
        if (image.dtype == DType::kFloat64) return Along<double>(axis, site);
      }
      return Along<float>(axis, site);
    };
    StoreMaxima<Lanes>(site, {along(0), along(1), along(2)});
  }
};

// Each element of the image looks at the windows that cover it, so sums have a fixed order.
struct MaxPoolGradient : Pooling {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): formulas are not virtual.
  KS_HOST_DEVICE const View& sites() const { return image; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    const int place = PlaceOf(site.at, image.size);
    const int count = image.ChannelsFrom(site.channel, Lanes::kWidth);
    const int64_t plane = pooled.PlaneOffset(site.batch, site.channel);
    const int64_t index_plane = indices.PlaneOffset(site.batch, site.channel);
    typename Lanes::Values sums = {};
    ForEachIn(windows.Covering(site.at), [&](const Triple& window) {
      const auto values = Lanes::Load(pooled, plane + pooled.Offset(window), site.channel);
      const int64_t offset = index_plane + indices.Offset(window);
      std::array<int64_t, Lanes::kWidth> winners;
      ForEachLane<Lanes>([&](int lane) {
        winners[lane] = lane < count ? IndexAt(offset + lane * indices.channel_stride) : -1;
      });
      ForEachLane<Lanes>(
          [&](int lane) { sums[lane] += winners[lane] == place ? values[lane] : 0; });
    });
    Lanes::Store(image, site, sums);
  }
};

// The same where the windows are not known. `image` holds float64 sums, and the indices have been
// checked. For lanes of one channel.
struct IndexedGradient : Pooling {
  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    const Triple at = PositionOf(static_cast<int>(IndexAt(indices.Offset(site))), image.size);
    Accumulate(image, image.Offset(Site{site.batch, site.channel, at}),
               Lanes::Load(pooled, pooled.Offset(site), site.channel)[0]);
  }
};

struct AveragePoolGradient : Pooling {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): formulas are not virtual.
  KS_HOST_DEVICE const View& sites() const { return image; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    using T = typename Lanes::Value;
    const int64_t plane = pooled.PlaneOffset(site.batch, site.channel);
    typename Lanes::Values sums = {};
    ForEachIn(windows.Covering(site.at), [&](const Triple& window) {
      const auto values = Lanes::Load(pooled, plane + pooled.Offset(window), site.channel);
      const T share = 1 / static_cast<T>(DivisorOf(window));
      ForEachLane<Lanes>([&](int lane) { sums[lane] += share * values[lane]; });
    });
    Lanes::Store(image, site, sums);
  }
};

}  // namespace kernelserve::image
