// Ops that change an image's size: `interpolate`, and the two that trade channels for pixels.
#include <cmath>

#include "engine/ops/image/run_sampler.h"

namespace kernelserve::host {
namespace {

using image::Filter;

struct Mode {
  Filter filter;
  int rank;  // 0 for any.
};

// In the order of kModeArgument's choices.
constexpr std::array<Mode, 8> kModes = {{{Filter::kNearest, 0},
                                         {Filter::kNearestExact, 0},
                                         {Filter::kArea, 0},
                                         {Filter::kLinear, 1},
                                         {Filter::kLinear, 2},
                                         {Filter::kLinear, 3},
                                         {Filter::kCubic, 2},
                                         {Filter::kLanczos, 2}}};
constexpr Argument kModeArgument =
    OneOf("mode", "nearest nearest_exact area linear bilinear trilinear bicubic lanczos",
          "Default nearest");

double ScaleFactor(const Call& call, int axis) {
  const std::vector<double> factors = call.reals("scale_factor");
  return factors[factors.size() == 1 ? 0 : axis];
}

absl::Status CheckMode(const Call& call, int rank) {
  const Mode mode = kModes.at(call.integer("mode"));
  const auto refuse = [&](absl::string_view why) {
    return Invalid("mode is ", call.choice("mode"), ", which ", why);
  };
  if (mode.rank != 0 && mode.rank != rank)
    return refuse(absl::StrCat("is for ", mode.rank + 2, " dimensions, not ", rank + 2));
  if (call.flag("align_corners") && (mode.rank == 0 || mode.filter == Filter::kLanczos))
    return refuse("takes no align_corners");
  if (call.flag("antialias") && mode.rank != 2) return refuse("takes no antialias");
  if (!call.flag("antialias") && mode.filter == Filter::kLanczos) return refuse("needs antialias");
  return RequireOneForEachAxis(call, rank, {"size", "scale_factor"});
}

absl::StatusOr<Dims> NewSizes(const Call& call, Dims sizes) {
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    sizes[axis] =
        call.has("size")
            ? Along(call.integers("size"), axis)
            : static_cast<int64_t>(static_cast<double>(sizes[axis]) * ScaleFactor(call, axis));
    if (sizes[axis] == 0) return Invalid("scale_factor leaves no element along axis ", axis);
  }
  return sizes;
}

Described DescribeInterpolate(const Call& call) {
  KS_ASSIGN_OR_RETURN(const int rank, RequireBatch(call, "input", 1, 3));
  const Tensor& input = call.first();
  if (IsInteger(input.dtype) && input.dtype != DType::kUInt8)
    return Invalid("input.dtype is ", Name(input.dtype), "; send floats or uint8");
  if (call.has("size") == call.has("scale_factor")) return Invalid("give size or scale_factor");
  if (call.has("size") && call.flag("recompute_scale_factor"))
    return Invalid("recompute_scale_factor needs scale_factor");
  KS_RETURN_IF_ERROR(CheckMode(call, rank));
  KS_ASSIGN_OR_RETURN(const Dims sizes, NewSizes(call, LastSizes(input.shape, rank)));
  return OutImages(input.dtype, WithLastSizes(input.shape, sizes), rank);
}

Described DescribeGradient(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims sizes, CheckedInputSize(call));
  const auto rank = static_cast<int>(sizes.size());
  const Tensor& dout = call.first();
  KS_RETURN_IF_ERROR(RequireBatch(call, "dout", rank, rank).status());
  KS_RETURN_IF_ERROR(CheckMode(call, rank));
  if (call.has("scale_factor")) {
    KS_ASSIGN_OR_RETURN(const Dims new_sizes, NewSizes(call, sizes));
    KS_RETURN_IF_ERROR(RequireShape(call, "dout", WithLastSizes(dout.shape, new_sizes)));
  }
  return OutImages(dout.dtype, WithLastSizes(dout.shape, sizes), rank);
}

void RunInterpolate(const Call& call, ForEach for_each) {
  // PyTorch picks the nearest element in float32 for every dtype. In float64, 49 x (2 / 98) < 1.
  if (kModes.at(call.integer("mode")).filter <= Filter::kNearestExact)
    return RunSampler(call, ResizingOf<float>(call), for_each);
  WithCoordinateType(call, [&]<typename Real>(Real /*type*/) {
    RunSampler(call, ResizingOf<Real>(call), for_each);
  });
}

double CountFlops(const Call& call) {
  const auto formula = ResizingOf<float>(call);
  const int width = formula.sampler.filter <= Filter::kArea     ? 1
                    : formula.sampler.filter == Filter::kLinear ? 2
                                                                : 6;
  double flops = 16.0 * formula.image.batch * formula.image.channels;
  for (int axis = 5 - call.first().rank(); axis < 3; ++axis)
    flops *= 1.0 * width * std::max(formula.image.size[axis], formula.samples.size[axis]);
  return flops;
}

Described DescribeShuffle(const Call& call) {
  Dims shape = call.first().shape;
  if (shape.size() < 3 || shape.size() > kMaxRank - 2)
    return BadShape(call, "input", absl::StrCat("send 3 to ", kMaxRank - 2, " dimensions"));
  KS_RETURN_IF_ERROR(RequireImageSizes("input", LastSizes(shape, 3), 2));
  int64_t &channels = shape[shape.size() - 3], &height = shape[shape.size() - 2];
  int64_t& width = shape.back();
  if (const int64_t up = call.integer("upscale_factor"); up > 0) {
    if (channels % (up * up) != 0)
      return BadShape(call, "input", absl::StrCat("its channels must be a multiple of ", up * up));
    channels /= up * up;
    height *= up;
    width *= up;
  } else {
    const int64_t down = call.integer("downscale_factor");
    if (height % down != 0 || width % down != 0)
      return BadShape(call, "input", absl::StrCat("its last sizes must be multiples of ", down));
    channels *= down * down;
    height /= down;
    width /= down;
  }
  return Out(call.first().dtype, shape);
}

void RunShuffle(const Call& call, ForEach /*for_each*/) {
  const TensorCopy copy = PixelCopyOf(call);
  CopyOnHost(copy.from, copy.to);
}

constexpr Argument kScaleFactor =
    RealList("scale_factor", "The result's size over the input's").Within(0, kLargestImageSize);
constexpr Argument kAlignCorners =
    Flag("align_corners", "Match the centres of the corner pixels, and not their outer edges");
constexpr Argument kRecompute =
    Flag("recompute_scale_factor", "Use scale_factor only to find the result's size");
constexpr Argument kAntialias = Flag("antialias", "Widen the filter where an image shrinks");
constexpr Argument kPlanes = AnyTensor("input", "[..., C, H, W]").Required(kExampleImages[2]);

constexpr Argument Factor(const char* name) {
  return Integer(name, "r").Within(1, 0x1p14).Required("2");
}

constexpr Spec kSpecs[] = {
    {"interpolate",
     "Resizes signals, images or volumes",
     {AnyTensor("input", "[N, C, ...]: floats or uint8").Of(kReals).Required(kExampleImages[2]),
      PerAxis("size", "Of the result, after its channels; or give scale_factor", 1).Example("48"),
      kScaleFactor, kModeArgument, kAlignCorners, kRecompute, kAntialias,
      Result("out", "[N, C, ...]")},
     DescribeInterpolate,
     RunInterpolate,
     nullptr,
     CountFlops},
    {"interpolate_backward",
     "The gradient of interpolate",
     {Dout("float32:2x8x48x48"), kInputSize.Example("32,32"), kScaleFactor, kModeArgument,
      kAlignCorners, kRecompute, kAntialias, kInputForSize, kInputGradient},
     DescribeGradient,
     RunInterpolate,
     nullptr,
     CountFlops},
    {"pixel_shuffle",
     "Spreads each r x r channels over r x r pixels",
     {kPlanes, Factor("upscale_factor"), Result("out", "[..., C / r / r, H x r, W x r]")},
     DescribeShuffle,
     RunShuffle},
    {"pixel_unshuffle",
     "The inverse, and so the gradient, of pixel_shuffle",
     {kPlanes, Factor("downscale_factor"), Result("out", "[..., C x r x r, H / r, W / r]")},
     DescribeShuffle,
     RunShuffle},
};

}  // namespace

template <typename Real>
image::Resample<image::Resizing<Real>> ResizingOf(const Call& call) {
  const bool is_gradient = call.has("dout");
  const int rank = call.first().rank() - 2;
  const image::View from = ViewOf(call[is_gradient ? "out" : "input"], rank);
  const image::View to = ViewOf(call[is_gradient ? "dout" : "out"], rank);
  image::Resizing<Real> sampler{.size = from.size,
                                .new_size = to.size,
                                .scale = {1, 1, 1},
                                .filter = kModes.at(call.integer("mode")).filter,
                                .aligns_corners = call.flag("align_corners"),
                                .antialiases = call.flag("antialias")};
  const bool uses_factor = call.has("scale_factor") && !call.flag("recompute_scale_factor");
  for (int axis = 3 - rank; axis < 3; ++axis) {
    const auto size = static_cast<Real>(from.size[axis]),
               new_size = static_cast<Real>(to.size[axis]);
    Real& scale = sampler.scale[axis];
    scale =
        uses_factor ? static_cast<Real>(1 / ScaleFactor(call, axis + rank - 3)) : size / new_size;
    // PyTorch's nearest modes copy an axis that keeps its size, but only in two dimensions.
    if (rank == 2 && sampler.filter <= Filter::kNearestExact && from.size[axis] == to.size[axis])
      scale = 1;
    if (sampler.aligns_corners) scale = new_size > 1 ? (size - 1) / (new_size - 1) : 0;
  }
  return {from, to, sampler};
}
template image::Resample<image::Resizing<float>> ResizingOf(const Call&);

// Both tensors as [..., C, H, r, W, r], where C counts the fewer channels.
TensorCopy PixelCopyOf(const Call& call) {
  const bool spreads = call.has("upscale_factor");
  const int64_t r = call.integer(spreads ? "upscale_factor" : "downscale_factor");
  Tensor deep = call[spreads ? "input" : "out"], wide = call[spreads ? "out" : "input"];
  const Dims sizes = LastSizes(deep.shape, 3);
  const Dims d = LastSizes(deep.strides, 3), w = LastSizes(wide.strides, 3);
  const auto split = [&](Tensor& tensor, const Dims& strides) {
    tensor.shape.resize(tensor.shape.size() + 2);
    tensor.strides.resize(tensor.shape.size());
    tensor.shape = WithLastSizes(tensor.shape, {sizes[0] / (r * r), sizes[1], r, sizes[2], r});
    tensor.strides = WithLastSizes(tensor.strides, strides);
  };
  split(deep, {r * r * d[0], d[1], r * d[0], d[2], d[0]});
  split(wide, {w[0], r * w[1], w[1], r * w[2], w[2]});
  return spreads ? TensorCopy{deep, wide} : TensorCopy{wide, deep};
}

std::span<const Spec> ResizeSpecs() { return kSpecs; }

}  // namespace kernelserve::host
