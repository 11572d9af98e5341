// Convolutions, transposed ones and their gradients, which are passes of one image::Convolution.
#include "engine/ops/convolution/convolution.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/image/images.h"

namespace kernelserve::host {
namespace {

using image::Convolution;

bool IsTransposed(const Call& call) {
  return call.flag("transposed") || absl::StartsWith(call.name(), "conv_transpose");
}

absl::Status CheckChannels(const Call& call, int rank) {
  const Tensor &input = call["input"], &weight = call["weight"];
  if (weight.rank() != rank + 2)
    return BadShape(call, "weight", absl::StrCat("send ", rank + 2, " dimensions"));
  KS_RETURN_IF_ERROR(RequireImages(call, "weight", rank));
  if (weight.elements() > INT32_MAX) return BadShape(call, "weight", "send under 2^31 elements");
  const int64_t groups = call.integer("groups"), channels = input.shape[input.rank() - rank - 1];
  if (weight.shape[0] == 0 || weight.shape[0] % groups != 0) {
    return BadShape(call, "weight",
                    absl::StrCat("its first size must be a multiple of groups, which is ", groups));
  }
  const int64_t taken = IsTransposed(call) ? weight.shape[0] : weight.shape[1] * groups;
  if (channels == taken) return absl::OkStatus();
  return Invalid("input has ", channels, " channels, but weight.shape is ", ToString(weight.shape),
                 " and groups is ", groups, ", which are for ", taken);
}

absl::StatusOr<Dims> TransposedSizes(const Call& call, Dims sizes, const Dims& kernel) {
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const auto setting = [&](const char* name) { return Along(call.integers(name), axis); };
    if (setting("output_padding") >= std::max(setting("stride"), setting("dilation"))) {
      return Invalid("output_padding holds ", setting("output_padding"),
                     "; it must be below the stride or the dilation");
    }
    sizes[axis] = (sizes[axis] - 1) * setting("stride") - 2 * setting("padding") +
                  (kernel[axis] - 1) * setting("dilation") + setting("output_padding") + 1;
    if (sizes[axis] < 1)
      return Invalid("padding holds ", setting("padding"), ", which leaves no output");
  }
  return sizes;
}

absl::StatusOr<Dims> ResultSizes(const Call& call, const Dims& sizes, const Dims& kernel) {
  if (IsTransposed(call)) return TransposedSizes(call, sizes, kernel);
  const auto all_are = [&](const char* name, int64_t value) {
    return std::ranges::count(call.integers(name), value) == std::ssize(call.integers(name));
  };
  if (!all_are("output_padding", 0)) return Invalid("output_padding is only for transposed");
  if (call.has("padding_rule") && !all_are("padding", 0))
    return Invalid("give padding or padding_rule, but not both");
  if (call.choice("padding_rule") != "same") return CountWindows(call, sizes, kernel);
  if (!all_are("stride", 1)) return Invalid("padding is \"same\", which needs a stride of 1");
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if ((kernel[axis] - 1) * Along(call.integers("dilation"), axis) > int64_t{1} << 28)
      return Invalid("the kernel spans over 2^28 elements");
  }
  return sizes;
}

absl::StatusOr<Dims> ResultShape(const Call& call, int rank) {
  KS_RETURN_IF_ERROR(RequireImages(call, "input", rank));
  KS_RETURN_IF_ERROR(
      RequireOneForEachAxis(call, rank, {"stride", "padding", "dilation", "output_padding"}));
  KS_RETURN_IF_ERROR(CheckChannels(call, rank));
  const Tensor &input = call["input"], &weight = call["weight"];
  KS_ASSIGN_OR_RETURN(const Dims sizes, ResultSizes(call, LastSizes(input.shape, rank),
                                                    LastSizes(weight.shape, rank)));
  Dims shape = WithLastSizes(input.shape, sizes);
  shape[input.rank() - rank - 1] =
      IsTransposed(call) ? weight.shape[1] * call.integer("groups") : weight.shape[0];
  KS_RETURN_IF_ERROR(RequireImageSizes("out", shape, rank));
  return shape;
}

Described DescribeConvolution(const Call& call) {
  const int rank = RankInName(call);
  KS_ASSIGN_OR_RETURN(const Dims shape, ResultShape(call, rank));
  KS_RETURN_IF_ERROR(RequireShape(call, "bias", {shape[shape.size() - rank - 1]}));
  KS_RETURN_IF_ERROR(RequireShape(call, "residual", shape));
  const DType dtype = call.first().dtype;
  if (call.has("activation") && KindOf(dtype) != DTypeKind::kFloat)
    return Invalid("activation is set, but input.dtype is ", Name(dtype));
  return Out(dtype, shape);
}

Described DescribeGradients(const Call& call) {
  KS_ASSIGN_OR_RETURN(const int rank, RequireBatch(call, "weight", 1, 3));
  KS_ASSIGN_OR_RETURN(const Dims shape, ResultShape(call, rank));
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", shape));
  const DType dtype = call.first().dtype;
  OutputSpecs all = {{"out", dtype, call["input"].shape},
                     {"dweight", dtype, call["weight"].shape},
                     {"dbias", dtype, {shape[shape.size() - rank - 1]}}};
  const Dims& mask = call.integers("output_mask");
  if (mask.empty()) return all;
  OutputSpecs wanted;
  for (size_t i = 0; i < all.size() && mask.size() == all.size(); ++i) {
    if (mask[i] != 0) wanted.push_back(all[i]);
  }
  if (wanted.empty()) return Invalid("output_mask must have 3 values, of which some are true");
  return wanted;
}

Convolution PassOf(const Call& call, Convolution::Pass pass, const Tensor& images,
                   const Tensor& filter, const Tensor& features) {
  const int rank = filter.rank() - 2;
  Convolution c{
      .pass = pass,
      .image = ViewOf(images, rank),
      .filter = ViewOf(filter, rank),
      .features = ViewOf(features, rank),
      .windows = WindowsOf(call, LastSizes(images.shape, rank), LastSizes(features.shape, rank),
                           LastSizes(filter.shape, rank)),
      .groups = static_cast<int>(call.integer("groups")),
      .rank = rank};
  c.padding_after = c.windows.padding;
  for (int axis = 0; axis < 3 && call.choice("padding_rule") == "same"; ++axis) {
    c.windows.padding[axis] = (c.windows.Extent(axis) - 1) / 2;
    c.padding_after[axis] = c.windows.Extent(axis) / 2;
  }
  c.epilogue.bias = ViewOf(call["bias"], 0);
  c.epilogue.residual = ViewOf(call["residual"], rank);
  c.epilogue.activation = static_cast<Activation>(call.integer("activation"));
  return c;
}

template <typename T>
T Load(const image::View& view, int64_t offset) {
  return LoadAs<T>(view.dtype, view.data, offset);
}

template <typename T>
void SumOverTaps(const Convolution& c, ForEach for_each) {
  const int64_t rows = c.rows(), depth = c.taps();
  std::vector<Convolution::Tap> taps(depth);
  for (int k = 0; k < depth; ++k) taps[k] = c.TapAt(k);
  std::vector<T> weights(rows * depth);
  for (int group = 0; group < c.groups; ++group) {
    for (int64_t i = 0; i < rows * depth; ++i) {
      const auto row = static_cast<int>(i % rows);
      weights[i] = Load<T>(c.filter, c.FilterOffset(group, row) + taps[i / rows].filter);
    }
    for_each(c.pixels(), rows * depth / 16 + depth, [&](int64_t index) {
      const Convolution::Pixel pixel = c.PixelAt(group, index);
      std::vector<T> sums(rows);
      for (int64_t k = 0, offset = 0; k < depth; ++k) {
        if (!c.FindSource(pixel, taps[k], offset)) continue;
        const T value = Load<T>(c.source(), offset);
        for (int row = 0; row < rows; ++row)
          sums[row] = image::MultiplyAdd(sums[row], weights[k * rows + row], value);
      }
      for (int row = 0; row < rows; ++row) c.Finish<image::OneChannel<T>>(pixel, row, sums[row]);
    });
  }
}

void SumOverPixels(const Convolution& c, ForEach for_each) {
  for_each(int64_t{c.groups} * c.taps(), c.pixels() * c.rows(), [&](int64_t item) {
    const auto group = static_cast<int>(item / c.taps());
    const Convolution::Tap tap = c.TapAt(static_cast<int>(item % c.taps()));
    std::vector<double> sums(c.rows());
    for (int64_t index = 0, offset = 0; index < c.pixels(); ++index) {
      const Convolution::Pixel pixel = c.PixelAt(group, index);
      if (!c.FindSource(pixel, tap, offset)) continue;
      const auto value = Load<double>(c.image, offset);
      for (int row = 0; row < c.rows(); ++row)
        sums[row] += value * Load<double>(c.features, c.TargetOffset(pixel, row));
    }
    for (int row = 0; row < c.rows(); ++row)
      StoreAs(c.filter.dtype, c.filter.data, c.FilterOffset(group, row) + tap.filter, sums[row]);
  });
}

void RunConvolution(const Call& call, ForEach for_each) {
  for (const Convolution& pass : PassesOf(call)) {
    if (pass.pass == Convolution::kFilter) {
      SumOverPixels(pass, for_each);
    } else {
      WithWideType(call.first().dtype,
                   [&]<typename T>(T /*type*/) { SumOverTaps<T>(pass, for_each); });
    }
  }
  SumBiasGradient(call, for_each);
}

double CountFlops(const Call& call) {
  double flops = 0;
  for (const Convolution& c : PassesOf(call))
    flops += 2 * static_cast<double>(c.target().elements()) * c.taps();
  return flops;
}

constexpr std::array kExampleWeights = {"", "float32:8x8x3", "float32:8x8x3x3",
                                        "float32:8x8x3x3x3"};

constexpr Argument Weight(int rank, const char* help) {
  return AnyTensor("weight", help).LikeFirst().Required(kExampleWeights[rank]);
}
constexpr Argument kBias = AnyTensor("bias", "One for each channel of the result").LikeFirst();
constexpr Argument kStride = PerAxis("stride", "From one window to the next", 1).Default(1);
constexpr Argument kOutputPadding =
    PerAxis("output_padding", "More elements at the result's end", 0).Default(0);
constexpr Argument kGroups = Integer("groups", "Of channels, which are convolved apart")
                                 .Default(1)
                                 .Within(1, kLargestImageSize);
constexpr Argument kResidual =
    AnyTensor("residual", "Like the result, and added to it").LikeFirst();
constexpr Argument kActivation =
    OneOf("activation", " relu silu gelu gelu_tanh sigmoid", "Applied last");
constexpr Argument kPaddingRule =
    OneOf("padding_rule", " valid same", "In place of padding, which in Python takes these too");
constexpr Argument kOut = Result("out", "[N, M, ...]");

template <int kRank>
constexpr std::initializer_list<Argument> kPlain = {kImages<kRank>.Of(kReals | kComplexes),
                                                    Weight(kRank, "[M, C / groups, ...]"),
                                                    kBias,
                                                    kStride,
                                                    kPadding,
                                                    kDilation,
                                                    kGroups,
                                                    kResidual,
                                                    kActivation,
                                                    kPaddingRule,
                                                    kOut};

template <int kRank>
constexpr std::initializer_list<Argument> kTransposed = {kImages<kRank>.Of(kReals | kComplexes),
                                                         Weight(kRank, "[C, M / groups, ...]"),
                                                         kBias,
                                                         kStride,
                                                         kPadding,
                                                         kOutputPadding,
                                                         kGroups,
                                                         kDilation,
                                                         kResidual,
                                                         kActivation,
                                                         kOut};

constexpr std::initializer_list<Argument> kGradientArguments = {
    Dout("float32:2x8x30x30"),
    FloatTensor("input", "The forward op's").LikeFirst().Required(kExampleImages[2]),
    Weight(2, "The forward op's"),
    kStride,
    kPadding,
    kDilation,
    Flag("transposed", "Whether the forward op was"),
    kOutputPadding,
    kGroups,
    Argument{Argument::kIntegers, "output_mask", "Which of the 3 outputs to make; default all"},
    kPaddingRule,
    kInputGradient,
    Result("dweight", "The gradient of the weight"),
    Result("dbias", "The gradient of the bias")};

constexpr Spec Forward(const char* name, const char* summary,
                       std::initializer_list<Argument> arguments) {
  return {name, summary, arguments, DescribeConvolution, RunConvolution, nullptr, CountFlops};
}

constexpr Spec kSpecs[] = {
    Forward("conv1d", "Cross-correlates signals with filters", kPlain<1>),
    Forward("conv2d", "Cross-correlates images with filters", kPlain<2>),
    Forward("conv3d", "Cross-correlates volumes with filters", kPlain<3>),
    Forward("conv_transpose1d", "The transpose of conv1d", kTransposed<1>),
    Forward("conv_transpose2d", "The transpose of conv2d", kTransposed<2>),
    Forward("conv_transpose3d", "The transpose of conv3d", kTransposed<3>),
    {"convolution_backward", "The gradients of any convolution that has no activation",
     kGradientArguments, DescribeGradients, RunConvolution, nullptr, CountFlops},
};

}  // namespace

bool IsConvolution(const Call& call) { return call.spec().run == RunConvolution; }

std::vector<Convolution> PassesOf(const Call& call) {
  const Tensor &input = call["input"], &weight = call["weight"], &out = call["out"];
  const Tensor &dout = call["dout"], &dweight = call["dweight"];
  const bool is_transposed = IsTransposed(call);
  std::vector<Convolution> passes;
  if (out.present() && out.elements() > 0) {
    const Tensor& given = dout.present() ? dout : input;
    passes.push_back(is_transposed == dout.present()
                         ? PassOf(call, Convolution::kFeatures, given, weight, out)
                         : PassOf(call, Convolution::kImage, out, weight, given));
  }
  if (dweight.present() && dweight.elements() > 0) {
    passes.push_back(PassOf(call, Convolution::kFilter, is_transposed ? dout : input, dweight,
                            is_transposed ? input : dout));
  }
  return passes;
}

void SumBiasGradient(const Call& call, ForEach for_each) {
  if (!call.has("dbias")) return;
  const Tensor& dout = call["dout"];
  const Lines channels(dout, ~(1U << (dout.rank() - call["weight"].rank() + 1)));
  const Line dbias(call["dbias"]);
  for_each(channels.count(), channels.length(), [&](int64_t channel) {
    const Line values = channels[channel];
    double sum = 0;
    for (int64_t i = 0; i < values.size(); ++i) sum += values[i];
    dbias.Set(channel, sum);
  });
}

std::span<const Spec> ConvolutionSpecs() { return kSpecs; }

}  // namespace kernelserve::host
