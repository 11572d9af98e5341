// Discrete Fourier transforms, and the shifts that put frequency 0 in the middle and back.
#include "engine/ops/fft/fft.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/match.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/fft/fourier.h"
#include "engine/ops/host/maths.h"

namespace kernelserve::host {
namespace {

constexpr float kLongest = 0x1p28;

bool IsInverse(const Call& call) { return absl::StartsWith(call.name(), "i"); }

// In the order given. With no dim, they are the last, one for each length; or else all.
Dims AxesOf(const Call& call) {
  const int rank = call.first().rank();
  Dims axes = call.integers("dim");
  if (axes.empty()) {
    axes.resize(call.has("s") ? call.integers("s").size() : rank);
    std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  }
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  return axes;
}

absl::Status CheckAxes(const Call& call) {
  const Dims axes = AxesOf(call);
  if (std::ssize(axes) > call.first().rank())
    return BadShape(call, "input", absl::StrCat("send at least ", axes.size(), " dimensions"));
  if (absl::EndsWith(call.name(), "fft") && axes.size() != 1)
    return Invalid("dim has ", axes.size(), " values; send 1");
  if (call.has("s") && call.integers("s").size() != axes.size())
    return Invalid("s and dim must have as many values");
  return absl::OkStatus();
}

Described DescribeTransform(const Call& call) {
  const DType dtype = call.first().dtype;
  if (dtype == DType::kFloat16 || dtype == DType::kBFloat16)
    return Invalid("input.dtype is ", Name(dtype), "; cast it to float32");
  KS_RETURN_IF_ERROR(CheckAxes(call));
  const Transform transform = TransformOf(call);
  Dims shape = transform.shape;
  for (const int64_t axis : transform.axes) {
    if (shape[axis] < 1 || shape[axis] > static_cast<int64_t>(kLongest)) {
      return Invalid("the signal has ", shape[axis], " points along dimension ", axis,
                     "; it must have from 1 to 2^28");
    }
  }
  const bool is_wide = RealPartOf(dtype) == DType::kFloat64;
  if (transform.has_half_spectrum && transform.is_inverse)
    return Out(is_wide ? DType::kFloat64 : DType::kFloat32, shape);
  if (transform.has_half_spectrum) shape[transform.axes[0]] = shape[transform.axes[0]] / 2 + 1;
  return Out(is_wide ? DType::kComplex128 : DType::kComplex64, shape);
}

// Transforms each line of `from` along an axis, cut or padded to `length`, into that of `to`.
void TransformLines(const Transform& transform, int axis, const Tensor& from, const Tensor& to,
                    double scale, ForEach for_each) {
  const int64_t length = transform.shape[axis];
  const Fourier fourier(length);
  const Lines inputs = Lines::Along(from, axis), outputs = Lines::Along(to, axis);
  const bool mirrors = transform.has_half_spectrum && transform.is_inverse;
  const int64_t given = std::min(inputs.length(), mirrors ? length / 2 + 1 : length);
  const auto oriented = [&](std::complex<double> z) {
    return transform.is_inverse ? std::conj(z) : z;
  };
  for_each(inputs.count(), 4 * length, [&](int64_t index) {
    const Line in = inputs[index], out = outputs[index];
    Fourier::Signal signal(length);
    for (int64_t i = 0; i < given; ++i) {
      signal[i] = oriented(ToStd(in.Get<Complex>(i)));
      if (!mirrors) continue;
      if (i == 0 || 2 * i == length) signal[i].imag(0);
      signal[(length - i) % length] = std::conj(signal[i]);
    }
    fourier.Apply(signal);
    for (int64_t i = 0; i < out.size(); ++i) out.Set(i, FromStd(oriented(signal[i]) * scale));
  });
}

void RunTransform(const Call& call, ForEach for_each) {
  const Transform transform = TransformOf(call);
  const Tensor& out = call["out"];
  Tensor from = call.first();
  if (transform.axes.empty()) return Line(out).Copy(0, Line(from), 0);
  for (const int64_t axis : transform.axes)
    from.shape[axis] = std::min(from.shape[axis], transform.shape[axis]);
  HostTensor held;  // What has been transformed so far, which is not rounded.
  for (const int64_t axis : transform.axes) {
    const bool is_last = axis == transform.axes.back();
    Dims shape = from.shape;
    shape[axis] = transform.shape[axis];
    HostTensor next = is_last ? HostTensor() : HostTensor(DType::kComplex128, shape);
    TransformLines(transform, static_cast<int>(axis), from, is_last ? out : next.view(),
                   is_last ? transform.scale : 1, for_each);
    held = std::move(next);
    from = held.view();
  }
}

double CountFlops(const Call& call) {
  const Transform transform = TransformOf(call);
  double elements = 1, levels = 0;
  for (const int64_t size : transform.shape) elements *= static_cast<double>(size);
  for (const int64_t axis : transform.axes) levels += std::log2(transform.shape[axis]);
  return 20 * elements * levels;
}

Described DescribeShift(const Call& call) {
  KS_RETURN_IF_ERROR(CheckAxes(call));
  return OutLikeFirst(call);
}

void RunShift(const Call& call, ForEach /*for_each*/) {
  for (const TensorCopy& copy : ShiftCopiesOf(call)) CopyOnHost(copy.from, copy.to);
}

constexpr Argument kSignal = AnyTensor("input", "Not in 16-bit floats").Required("float32:4x256");
constexpr Argument kNorm =
    OneOf("norm", "backward forward ortho", "Which direction is divided by n; default backward");
constexpr Argument kLength =
    Integer("n", "The signal's length, to which it is cut or padded with 0").Within(1, kLongest);
constexpr Argument kDims{Argument::kDimensions, "dim", "Default all"};
constexpr Argument kOut = Result("out", "complex64, or complex128 for a float64 input");

constexpr std::initializer_list<Argument> kAlongOne = {kSignal, kLength, kDim.Default(-1), kNorm,
                                                       kOut};
constexpr std::initializer_list<Argument> kFromReal = {kSignal.Of(kBools | kReals), kLength,
                                                       kDim.Default(-1), kNorm, kOut};
constexpr std::initializer_list<Argument> kToReal = {
    kSignal, Integer("n", "The result's length; default 2 x (the input's - 1)").Within(1, kLongest),
    kDim.Default(-1), kNorm, Result("out", "float32 or float64")};
constexpr std::initializer_list<Argument> kAlongMany = {
    kSignal, Sizes("s", "The signal's lengths, where -1 is the input's").Within(-1, kLongest),
    kDims, kNorm, kOut};
constexpr std::initializer_list<Argument> kShiftArguments = {kInput, kDims, kOutLikeInput};

constexpr Spec Transforming(const char* name, const char* summary,
                            std::initializer_list<Argument> arguments) {
  return {name, summary, arguments, DescribeTransform, RunTransform, nullptr, CountFlops};
}

constexpr Spec kSpecs[] = {
    Transforming("fft", "The discrete Fourier transform along one dimension", kAlongOne),
    Transforming("ifft", "The inverse of fft", kAlongOne),
    Transforming("rfft", "The first n / 2 + 1 frequencies of a real signal", kFromReal),
    Transforming("irfft", "The inverse of rfft", kToReal),
    Transforming("fftn", "The discrete Fourier transform along several dimensions", kAlongMany),
    Transforming("ifftn", "The inverse of fftn", kAlongMany),
    {"fftshift", "Rolls frequency 0 to the middle", kShiftArguments, DescribeShift, RunShift},
    {"ifftshift", "The inverse of fftshift", kShiftArguments, DescribeShift, RunShift},
};

}  // namespace

Transform TransformOf(const Call& call) {
  Transform transform{AxesOf(call), call.first().shape, IsInverse(call),
                      absl::EndsWith(call.name(), "rfft")};
  const Dims& lengths = call.integers(call.has("n") ? "n" : "s");
  double points = 1;
  for (size_t i = 0; i < transform.axes.size(); ++i) {
    int64_t& length = transform.shape[transform.axes[i]];
    if (!lengths.empty() && lengths[i] != -1) {
      length = lengths[i];
    } else if (transform.has_half_spectrum && transform.is_inverse) {
      length = 2 * (length - 1);
    }
    points *= static_cast<double>(length);
  }
  std::ranges::sort(transform.axes);
  const absl::string_view norm = call.choice("norm");
  if (norm == (transform.is_inverse ? "backward" : "forward")) transform.scale = 1 / points;
  if (norm == "ortho") transform.scale = 1 / std::sqrt(points);
  return transform;
}

std::vector<TensorCopy> ShiftCopiesOf(const Call& call) {
  std::vector<TensorCopy> copies = {{call.first(), call["out"]}};
  for (const int64_t along : AxesOf(call)) {
    const auto axis = static_cast<int>(along);
    const int64_t size = call.first().shape[axis];
    const int64_t shift = (size + (IsInverse(call) ? 1 : 0)) / 2, rest = size - shift;
    if (size < 2) continue;
    std::vector<TensorCopy> halves;
    for (const auto& [from, to] : copies) {
      halves.push_back({Slice(from, axis, 0, rest), Slice(to, axis, shift, rest)});
      halves.push_back({Slice(from, axis, rest, shift), Slice(to, axis, 0, shift)});
    }
    copies = std::move(halves);
  }
  return copies;
}

std::span<const Spec> FftSpecs() { return kSpecs; }

}  // namespace kernelserve::host
