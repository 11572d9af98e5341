#pragma once

#include "kernels/common/image/view.h"

// Where the windows of convolution and pooling lie.
namespace kernelserve::image {

struct Range {
  int begin = 0, end = 0, step = 1;
};
using Box = std::array<Range, 3>;

template <typename Visit>
KS_HOST_DEVICE void ForEachIn(const Box& box, Visit visit) {
  KS_NO_UNROLL
  for (int z = box[0].begin; z < box[0].end; z += box[0].step) {
    KS_NO_UNROLL
    for (int y = box[1].begin; y < box[1].end; y += box[1].step) {
      KS_NO_UNROLL
      for (int x = box[2].begin; x < box[2].end; x += box[2].step) visit(Triple{z, y, x});
    }
  }
}

// Part `part` of `size` elements that are cut into `parts`, with both ends rounded outward.
KS_HOST_DEVICE Range PartOf(int size, int parts, int part) {
  if (parts == 1) return {0, size};
  return {static_cast<int>(int64_t{part} * size / parts),
          static_cast<int>(CeilDiv<int64_t>(int64_t{part + 1} * size, parts))};
}

// Positions in the padded image are below 2^30.
struct Windows {
  Triple size = {1, 1, 1};   // Of the image.
  Triple count = {1, 1, 1};  // Of the windows.
  Triple kernel = {1, 1, 1}, stride = {1, 1, 1}, padding = {}, dilation = {1, 1, 1};
  bool is_adaptive = false;  // Then they share the image out evenly.

  KS_HOST_DEVICE int Extent(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  KS_HOST_DEVICE int Start(int axis, int window) const {
    return window * stride[axis] - padding[axis];
  }

  // The part of a window that is inside the image.
  KS_HOST_DEVICE Range Along(int axis, int window) const {
    if (is_adaptive) return PartOf(size[axis], count[axis], window);
    const int start = Start(axis, window), step = dilation[axis];
    const int skipped = start >= 0 ? 0 : step == 1 ? -start : RoundUp(-start, step);
    return {start + skipped, std::min(start + Extent(axis), size[axis]), step};
  }
  KS_HOST_DEVICE Box Inside(const Triple& window) const {
    return {Along(0, window[0]), Along(1, window[1]), Along(2, window[2])};
  }

  // The windows whose extent holds a position.
  KS_HOST_DEVICE Range Covering(int axis, int position) const {
    if (is_adaptive) return PartOf(count[axis], size[axis], position);
    const int padded = position + padding[axis], past = padded - Extent(axis);
    const auto steps = [&](int distance) {
      return stride[axis] <= 2 ? distance >> (stride[axis] - 1) : distance / stride[axis];
    };
    return {past < 0 ? 0 : steps(past) + 1, std::min(steps(padded) + 1, count[axis])};
  }
  KS_HOST_DEVICE Box Covering(const Triple& at) const {
    return {Covering(0, at[0]), Covering(1, at[1]), Covering(2, at[2])};
  }
};

// Between an image and its windows' elements. In `columns`, the depth counts a window's elements,
// and the height and width count the windows.
struct Columns {
  View image, columns;
  Windows windows;
};

struct Unfold : Columns {
  KS_HOST_DEVICE const View& sites() const { return columns; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    const int row = site.at[0] / windows.kernel[2], column = site.at[0] % windows.kernel[2];
    const int y = windows.Start(1, site.at[1]) + row * windows.dilation[1];
    const int x = windows.Start(2, site.at[2]) + column * windows.dilation[2];
    typename Lanes::Values values = {};
    if (y >= 0 && y < image.size[1] && x >= 0 && x < image.size[2]) {
      values =
          Lanes::Load(image, image.Offset(Site{site.batch, site.channel, {0, y, x}}), site.channel);
    }
    Lanes::Store(columns, site, values);
  }
};

struct Fold : Columns {
  KS_HOST_DEVICE const View& sites() const { return image; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    const int64_t plane = columns.PlaneOffset(site.batch, site.channel);
    const Triple& gaps = windows.dilation;
    typename Lanes::Values sums = {};
    ForEachIn(windows.Covering(site.at), [&](const Triple& window) {
      const int y = site.at[1] - windows.Start(1, window[1]);
      const int x = site.at[2] - windows.Start(2, window[2]);
      if (y % gaps[1] != 0 || x % gaps[2] != 0) return;
      const Triple at = {y / gaps[1] * windows.kernel[2] + x / gaps[2], window[1], window[2]};
      const auto values = Lanes::Load(columns, plane + columns.Offset(at), site.channel);
      ForEachLane<Lanes>([&](int lane) { sums[lane] = Add(sums[lane], values[lane]); });
    });
    Lanes::Store(image, site, sums);
  }
};

}  // namespace kernelserve::image
