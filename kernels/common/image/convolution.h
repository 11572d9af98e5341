#pragma once

// Convolution of up to three dimensions, as a matrix product whose second factor is never stored.
//
// It relates an image [N, C, ...], a filter [M, C / groups, ...] and features [N, M, ...]. A pass
// computes one of the three from the others. For each group it has
//
//   pixels   positions, over the whole batch, of `target`
//   rows     channels of `target`
//   taps     pairs of a channel of `source` and a position in the kernel
//
// The first two passes sum filter[row, tap] * source[pixel, tap] over the taps, into
// target[pixel, row]. The third sums target[pixel, row] * source[pixel, tap] over the pixels.
#include "kernels/common/image/windows.h"

namespace kernelserve::image {

struct Convolution {
  enum Pass : uint8_t {
    kFeatures,  // A convolution.
    kImage,     // A transposed one, or the gradient of the image.
    kFilter,    // The gradient of the filter.
  };

  Pass pass = kFeatures;
  View image, filter, features;
  Windows windows;
  Triple padding_after = {};
  int groups = 1, rank = 0;
  Epilogue epilogue;

  struct Pixel {
    Site site;  // In the group's first channel of the target.
    int64_t source;
    Triple origin;
  };

  struct Tap {
    int64_t source, filter;
    Triple shift;
  };

  KS_HOST_DEVICE const View& source() const { return pass == kImage ? features : image; }
  KS_HOST_DEVICE const View& target() const { return pass == kImage ? image : features; }
  KS_HOST_DEVICE const View& result() const { return pass == kFilter ? filter : target(); }

  KS_HOST_DEVICE int64_t pixels() const { return target().pixels(); }
  KS_HOST_DEVICE int rows() const { return target().channels / groups; }
  KS_HOST_DEVICE int taps() const {
    return source().channels / groups * static_cast<int>(Volume(filter.size));
  }

  template <typename Index>
  KS_HOST_DEVICE Pixel PixelAt(int group, Index index) const {
    const auto plane = static_cast<Index>(Volume(target().size));
    const auto batch = static_cast<int>(index / plane);
    const Triple at = PositionOf(static_cast<int>(index - batch * plane), target().size);
    Pixel pixel{{batch, group * rows(), at},
                source().PlaneOffset(batch, group * (source().channels / groups))};
    KS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      pixel.origin[axis] =
          pass == kImage ? at[axis] + windows.padding[axis] : windows.Start(axis, at[axis]);
    }
    return pixel;
  }

  KS_HOST_DEVICE Tap TapAt(int index) const {
    const auto volume = static_cast<int>(Volume(filter.size));
    const int channel = index / volume;
    const Triple at = PositionOf(index - channel * volume, filter.size);
    const int sign = pass == kImage ? -1 : 1;
    const Triple& gaps = windows.dilation;
    return {channel * source().channel_stride,
            channel * (pass == kImage ? filter.batch_stride : filter.channel_stride) +
                filter.Offset(at),
            {sign * at[0] * gaps[0], sign * at[1] * gaps[1], sign * at[2] * gaps[2]}};
  }

  // To which a tap's `filter` is added.
  KS_HOST_DEVICE int64_t FilterOffset(int group, int row) const {
    const int first = group * (features.channels / groups);
    return pass == kImage ? filter.PlaneOffset(first, row) : filter.PlaneOffset(first + row, 0);
  }

  // False if the tap falls on padding, or between two features.
  KS_HOST_DEVICE bool FindSource(const Pixel& pixel, const Tap& tap, int64_t& offset) const {
    Triple at;
    bool is_inside = true;
    KS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      at[axis] = pixel.origin[axis] + tap.shift[axis];
      if (pass == kImage && windows.stride[axis] > 1) {
        is_inside &= at[axis] % windows.stride[axis] == 0;
        at[axis] /= windows.stride[axis];
      }
      is_inside &= static_cast<unsigned>(at[axis]) < static_cast<unsigned>(source().size[axis]);
    }
    if (is_inside) offset = pixel.source + tap.source + source().Offset(at);
    return is_inside;
  }

  // For float32, float16 and bfloat16.
  KS_HOST_DEVICE float SourceAt(const Pixel& pixel, const Tap& tap) const {
    int64_t offset = 0;
    return FindSource(pixel, tap, offset) ? LoadFloat(image.dtype, source().data, offset) : 0;
  }

  KS_HOST_DEVICE int64_t TargetOffset(const Pixel& pixel, int row) const {
    return target().Offset(pixel.site) + row * target().channel_stride;
  }

  template <typename Lanes>
  KS_HOST_DEVICE void Finish(const Pixel& pixel, int row, typename Lanes::Value sum) const {
    const Site site{pixel.site.batch, pixel.site.channel + row, pixel.site.at};
    epilogue.Store<Lanes>(target(), site, {sum});
  }
};

}  // namespace kernelserve::image
