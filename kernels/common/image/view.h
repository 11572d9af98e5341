#pragma once

// Images as kernels index them, and what the formulas of convolution, pooling and resampling share.
//
// A formula is a struct of parameters with
//
//   sites()            the image for each of whose elements it runs
//   Run<Lanes>(site)   the work for Lanes::kWidth channels from that element on
//
// The host runs it for one channel in float64, and a GPU for eight in float32.
#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/common/numeric/activation.h"
#include "kernels/common/numeric/typed_element.h"

// A loop of unknown length gains little from unrolling, and its body may be large.
#ifdef __CUDA_ARCH__
#define KS_NO_UNROLL _Pragma("unroll 1")
#else
#define KS_NO_UNROLL
#endif

namespace kernelserve::image {

// Depth, height and width. An image with fewer dimensions has a size of 1 in the first ones.
using Triple = std::array<int, 3>;

KS_HOST_DEVICE int64_t Volume(const Triple& size) { return int64_t{size[0]} * size[1] * size[2]; }

// The position of an element of a plane, by its place in row-major order.
KS_HOST_DEVICE Triple PositionOf(int place, const Triple& size) {
  const int row = place / size[2];
  return {row / size[1], row % size[1], place - row * size[2]};
}

KS_HOST_DEVICE int PlaceOf(const Triple& at, const Triple& size) {
  return (at[0] * size[1] + at[1]) * size[2] + at[2];
}

struct Site {
  int batch, channel;
  Triple at;
};

// [batch, channels, depth, height, width], with any strides. A plane has under 2^31 elements.
struct View {
  void* data = nullptr;
  DType dtype = DType::kNone;
  bool has_runs = false;  // Each 8 channels are adjacent, and start on a 16-byte boundary.
  int batch = 0, channels = 0;
  Triple size = {1, 1, 1};
  int64_t batch_stride = 0, channel_stride = 0;
  std::array<int64_t, 3> strides = {};

  KS_HOST_DEVICE bool present() const { return dtype != DType::kNone; }
  KS_HOST_DEVICE int64_t pixels() const { return batch * Volume(size); }
  KS_HOST_DEVICE int64_t elements() const { return pixels() * channels; }
  KS_HOST_DEVICE bool is_channels_last() const { return channel_stride == 1 && channels > 1; }

  KS_HOST_DEVICE int64_t PlaneOffset(int image, int channel) const {
    return image * batch_stride + channel * channel_stride;
  }
  KS_HOST_DEVICE int64_t Offset(const Triple& at) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
  }
  KS_HOST_DEVICE int64_t Offset(const Site& site) const {
    return PlaneOffset(site.batch, site.channel) + Offset(site.at);
  }

  // How many of `width` channels from `channel` on there are.
  KS_HOST_DEVICE int ChannelsFrom(int channel, int width) const {
    return std::min(width, channels - channel);
  }

  // The same shape with no gaps, at `memory`, which is aligned to 16 bytes.
  View Dense(DType element, void* memory, bool channels_last) const {
    const int64_t step = channels_last ? channels : 1;
    return {.data = memory,
            .dtype = element,
            .has_runs = channels_last && channels % 8 == 0,
            .batch = batch,
            .channels = channels,
            .size = size,
            .batch_stride = channels * Volume(size),
            .channel_stride = channels_last ? 1 : Volume(size),
            .strides = {step * size[1] * size[2], step * size[2], step}};
  }
};

// Lanes for one channel of any dtype. T is int64_t, double or Complex.
template <typename T>
struct OneChannel {
  static constexpr int kWidth = 1;
  using Value = T;
  using Values = std::array<T, kWidth>;

  static KS_HOST_DEVICE Values Load(const View& view, int64_t offset, int /*channel*/) {
    return {LoadAs<T>(view.dtype, view.data, offset)};
  }
  static KS_HOST_DEVICE void Store(const View& view, const Site& site, Values values) {
    if constexpr (std::is_same_v<T, int64_t>) values[0] = Wrapped(view.dtype, values[0]);
    StoreAs(view.dtype, view.data, view.Offset(site), values[0]);
  }
};

// The same, with less code, for float32, float16 or bfloat16.
struct OneFloat {
  static constexpr int kWidth = 1;
  using Value = float;
  using Values = std::array<float, kWidth>;

  static KS_HOST_DEVICE Values Load(const View& view, int64_t offset, int /*channel*/) {
    return {LoadFloat(view.dtype, view.data, offset)};
  }
  static KS_HOST_DEVICE void Store(const View& view, const Site& site, Values values) {
    StoreFloat(view.dtype, view.data, view.Offset(site), values[0]);
  }
};

// Calls `visit` with each lane's number.
template <typename Lanes, typename Visit>
KS_HOST_DEVICE void ForEachLane(Visit visit) {
  KS_UNROLL
  for (int lane = 0; lane < Lanes::kWidth; ++lane) visit(lane);
}

// sum + a * b. Integers wrap.
template <typename T>
KS_HOST_DEVICE T MultiplyAdd(T sum, T a, T b) {
  if constexpr (std::is_same_v<T, int64_t>) {
    return static_cast<T>(static_cast<uint64_t>(sum) +
                          static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  } else {
    return sum + a * b;
  }
}

template <typename T>
KS_HOST_DEVICE T Add(T a, T b) {
  if constexpr (std::is_same_v<T, int64_t>) {
    return MultiplyAdd<T>(a, b, 1);
  } else {
    return a + b;
  }
}

// Adds to an element of a float64 image. On the host, one thread has each channel. On a GPU the
// order varies, which float64 keeps from showing in a narrower result but for a rare last place.
KS_HOST_DEVICE void Accumulate(const View& sums, int64_t offset, double value) {
#ifdef __CUDA_ARCH__
  atomicAdd(static_cast<double*>(sums.data) + offset, value);
#else
  static_cast<double*>(sums.data)[offset] += value;
#endif
}

// activation(value + bias + residual). The bias has strides of 0 but for its channels'.
struct Epilogue {
  View bias, residual;
  Activation activation = Activation::kNone;

  KS_HOST_DEVICE bool present() const {
    return bias.present() || residual.present() || activation != Activation::kNone;
  }

  template <typename Lanes>
  KS_HOST_DEVICE void Store(const View& to, const Site& site, typename Lanes::Values values) const {
    using T = typename Lanes::Value;
    const auto add = [&](const View& term) {
      if (!term.present()) return;
      const auto terms = Lanes::Load(term, term.Offset(site), site.channel);
      ForEachLane<Lanes>([&](int lane) { values[lane] = Add(values[lane], terms[lane]); });
    };
    add(bias);
    add(residual);
    if constexpr (std::is_same_v<T, double>) {
      values[0] = ActivateExactly(activation, values[0]);
    } else if constexpr (std::is_same_v<T, float>) {
      if (activation == Activation::kRelu) {
        ForEachLane<Lanes>([&](int i) { values[i] = Activate(Activation::kRelu, values[i]); });
      } else if (activation != Activation::kNone) {
        ForEachLane<Lanes>([&](int i) { values[i] = Activate(activation, values[i]); });
      }
    }
    Lanes::Store(to, site, values);
  }
};

// A formula that changes an image's layout or dtype. The two may be the same view.
struct Copy {
  View from, to;
  Epilogue epilogue;

  KS_HOST_DEVICE const View& sites() const { return to; }

  template <typename Lanes>
  KS_HOST_DEVICE void Run(const Site& site) const {
    epilogue.Store<Lanes>(to, site, Lanes::Load(from, from.Offset(site), site.channel));
  }
};

}  // namespace kernelserve::image
