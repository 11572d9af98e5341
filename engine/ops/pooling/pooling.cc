// Pooling of any rank, and its gradients. The formulas are in kernels/common/image/pooling.h.
#include "engine/ops/pooling/pooling.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "engine/ops/image/images.h"

namespace kernelserve::host {
namespace {

absl::Status CheckWindows(const Call& call, int rank) {
  KS_RETURN_IF_ERROR(RequireOneForEachAxis(
      call, rank, {"kernel_size", "stride", "padding", "dilation", "output_size"}));
  if (call.has("divisor_override") && call.integer("divisor_override") == 0)
    return Invalid("divisor_override is 0");
  if (call.has("norm_type") && call.real("norm_type") == 0) return Invalid("norm_type is 0");
  if (!call.has("kernel_size")) return absl::OkStatus();
  double volume = 1;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t kernel = Along(call.integers("kernel_size"), axis);
    const int64_t padding = call.has("padding") ? Along(call.integers("padding"), axis) : 0;
    if (padding > kernel / 2)
      return Invalid("padding holds ", padding, "; it must be at most half of ", kernel);
    volume *= static_cast<double>(kernel);
  }
  return volume < 0x1p31 ? absl::OkStatus() : Invalid("a window must have under 2^31 elements");
}

absl::StatusOr<Dims> FractionalCounts(const Call& call, const Dims& sizes) {
  const auto rank = static_cast<int>(sizes.size());
  if (!call.has("output_size") && !call.has("output_ratio"))
    return Invalid("give output_size or output_ratio");
  KS_RETURN_IF_ERROR(RequireOneForEachAxis(call, rank, {"output_ratio"}));
  const Dims& shape = call.first().shape;
  const int64_t batch = std::ssize(shape) == rank + 2 ? shape[0] : 1;
  KS_RETURN_IF_ERROR(
      RequireShape(call, "_random_samples", {batch, shape[shape.size() - rank - 1], rank}));
  const std::vector<double> ratios = call.reals("output_ratio");
  Dims counts;
  for (int axis = 0; axis < rank; ++axis) {
    counts.push_back(call.has("output_size")
                         ? Along(call.integers("output_size"), axis)
                         : static_cast<int64_t>(static_cast<double>(sizes[axis]) *
                                                ratios[ratios.size() == 1 ? 0 : axis]));
    const int64_t kernel = Along(call.integers("kernel_size"), axis);
    if (std::max<int64_t>(counts.back(), 1) + kernel - 1 > sizes[axis]) {
      return Invalid("axis ", axis, " of the image has ", sizes[axis], " elements, too few for ",
                     counts.back(), " windows of ", kernel);
    }
  }
  return counts;
}

absl::StatusOr<Dims> CountsOf(const Call& call, const Dims& sizes) {
  if (absl::StartsWith(call.name(), "fractional")) return FractionalCounts(call, sizes);
  if (call.has("kernel_size")) return CountWindows(call, sizes, call.integers("kernel_size"));
  Dims counts;
  for (int axis = 0; axis < std::ssize(sizes); ++axis)
    counts.push_back(Along(call.integers("output_size"), axis));
  return counts;
}

// As in PyTorch, whose adaptive and fractional pools let any first dimension be empty.
bool NeedsAChannel(const Call& call) {
  if (absl::StartsWith(call.name(), "adaptive_avg")) return false;
  const bool has_batch = call.first().rank() == RankInName(call) + 2;
  return has_batch || !(call.has("output_size") || call.has("output_ratio"));
}

Described DescribePool(const Call& call) {
  const int rank = RankInName(call);
  const Tensor& input = call.first();
  KS_RETURN_IF_ERROR(RequireImages(call, "input", rank));
  if (input.shape[input.rank() - rank - 1] == 0 && NeedsAChannel(call))
    return BadShape(call, "input", "it has no channel");
  KS_RETURN_IF_ERROR(CheckWindows(call, rank));
  KS_ASSIGN_OR_RETURN(const Dims counts, CountsOf(call, LastSizes(input.shape, rank)));
  const Dims shape = WithLastSizes(input.shape, counts);
  KS_ASSIGN_OR_RETURN(OutputSpecs outputs, OutImages(input.dtype, shape, rank));
  if (call.flag("return_indices")) outputs.push_back({"indices", DType::kInt64, shape});
  return outputs;
}

Described DescribeGradient(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims sizes, CheckedInputSize(call));
  const auto rank = static_cast<int>(sizes.size());
  const Tensor& dout = call.first();
  KS_RETURN_IF_ERROR(CheckWindows(call, rank));
  KS_RETURN_IF_ERROR(RequireShape(call, "indices", dout.shape));
  if (call.has("kernel_size")) {
    KS_ASSIGN_OR_RETURN(const Dims counts, CountWindows(call, sizes, call.integers("kernel_size")));
    KS_RETURN_IF_ERROR(RequireShape(call, "dout", WithLastSizes(dout.shape, counts)));
  }
  return OutImages(dout.dtype, WithLastSizes(dout.shape, sizes), rank);
}

// About how many elements of the image a window has.
int64_t WindowSize(const image::Windows& windows) {
  int64_t elements = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const int size = windows.size[axis];
    elements *= windows.is_adaptive ? CeilDiv(size, std::max(windows.count[axis], 1))
                                    : std::min(windows.Extent(axis), size);
  }
  return elements;
}

double CountFlops(const Call& call) {
  const image::Pooling pooling = PoolingOf(call);
  return 8 * static_cast<double>(pooling.pooled.elements()) *
         static_cast<double>(WindowSize(pooling.windows));
}

template <typename Formula>
void RunOnFloats(const Call& call, ForEach for_each) {
  const Formula formula{PoolingOf(call)};
  RunFormula(formula, for_each, WindowSize(formula.windows));
}

template <typename Formula>
void RunOnReals(const Call& call, ForEach for_each) {
  if (!IsInteger(call.first().dtype)) return RunOnFloats<Formula>(call, for_each);
  const Formula formula{PoolingOf(call)};
  RunFormula<int64_t>(formula, for_each, WindowSize(formula.windows));
}

void RunFractional(const Call& call, ForEach for_each) {
  RunFormula(FractionalMaxPoolOf(call), for_each, 16);
}

void RunMaxGradient(const Call& call, ForEach for_each) {
  if (call.has("kernel_size")) return RunOnFloats<image::MaxPoolGradient>(call, for_each);
  image::IndexedGradient formula{PoolingOf(call)};
  SumInto(image::View(formula.image), for_each, [&](const image::View& sums, ForEach by_channel) {
    formula.image = sums;
    RunFormula(formula, by_channel);
  });
}

ValueRules IndexRules(const Call& call) {
  if (call.has("kernel_size")) return {};
  const Dims size = InputSize(call);
  return {IndicesBelow("indices", image::Volume(TripleOf(size, static_cast<int>(size.size()), 1)))};
}

constexpr Argument kStride =
    PerAxis("stride", "From one window to the next; default kernel_size", 1);
constexpr Argument kCeilMode = Flag("ceil_mode", "Keep a last window that runs off the end");
constexpr Argument kCountIncludePad = Flag("count_include_pad", "Count padding as zeros", true);
constexpr Argument kDivisorOverride = Integer("divisor_override", "Divide each sum by this");
constexpr Argument kReturnIndices = Flag("return_indices", "Give indices too");
constexpr Argument kOutputSize = PerAxis("output_size", "Of the result, after its channels", 0);
constexpr Argument kOut = Result("out", "A value for each window");
constexpr Argument kIndices =
    Result("indices", "With return_indices, int64: each one's place in its channel");

template <int kRank>
constexpr std::initializer_list<Argument> kMax = {kImages<kRank>.Of(kReals),
                                                  kKernelSize,
                                                  kStride,
                                                  kPadding,
                                                  kDilation,
                                                  kCeilMode,
                                                  kReturnIndices,
                                                  kOut,
                                                  kIndices};

template <int kRank>
constexpr std::initializer_list<Argument> kAverage = {
    kImages<kRank>.Of(kReals), kKernelSize,      kStride, kPadding, kCeilMode,
    kCountIncludePad,          kDivisorOverride, kOut};

template <int kRank>
constexpr std::initializer_list<Argument> kAdaptiveAverage = {kImages<kRank>.Of(kFloats),
                                                              kOutputSize.Required("4"), kOut};

template <int kRank>
constexpr std::initializer_list<Argument> kAdaptiveMax = {
    kImages<kRank>.Of(kFloats), kOutputSize.Required("4"), kReturnIndices, kOut, kIndices};

template <int kRank>
constexpr std::initializer_list<Argument> kLp = {
    kImages<kRank>.Of(kFloats),
    Real("norm_type", "The power p, which may be infinite").Required("2"),
    kKernelSize,
    kStride,
    kCeilMode,
    kOut};

template <int kRank>
constexpr std::initializer_list<Argument> kFractional = {
    kImages<kRank>.Of(kFloats),
    kKernelSize,
    kOutputSize.Example("5"),
    RealList("output_ratio", "In place of output_size: its share of the input's").Within(0, 1),
    kReturnIndices,
    FloatTensor("_random_samples", "[N, C, rank], from 0 to 1: where the windows lie"),
    Argument{Argument::kSeed, "seed",
             "To draw those. By default the server picks one, but not in a program"},
    kOut,
    kIndices};

constexpr Argument kDout = Dout("float32:2x8x16x16");
constexpr Argument kSize = kInputSize.Example("32,32");

constexpr std::initializer_list<Argument> kMaxGradient = {
    kDout,         IndexTensor("indices", "The forward op's").Required("int64:2x8x16x16"),
    kSize,         PerAxis("kernel_size", "Leave it out for adaptive and fractional pools", 1),
    kStride,       kPadding,
    kDilation,     kCeilMode,
    kInputForSize, kInputGradient};
constexpr std::initializer_list<Argument> kAverageGradient = {
    kDout, kKernelSize,   kStride,       kPadding, kCeilMode, kCountIncludePad, kDivisorOverride,
    kSize, kInputForSize, kInputGradient};
constexpr std::initializer_list<Argument> kAdaptiveGradient = {kDout, kSize, kInputForSize,
                                                               kInputGradient};

// Each rank of a pool has the same summary and function.
struct Kind {
  const char* summary;
  void (*run)(const Call&, ForEach);

  constexpr Spec operator()(const char* name, std::initializer_list<Argument> arguments) const {
    return {name, summary, arguments, DescribePool, run, nullptr, CountFlops};
  }
};

constexpr Kind kMaxPool{"The largest element of each window", RunOnReals<image::MaxPool>};
constexpr Kind kAveragePool{"The mean of each window", RunOnReals<image::AveragePool>};
constexpr Kind kAdaptiveMaxPool{"The largest element of each of a given number of windows",
                                RunOnReals<image::MaxPool>};
constexpr Kind kAdaptiveAveragePool{"The mean of each of a given number of windows",
                                    RunOnReals<image::AveragePool>};
constexpr Kind kLpPool{"The p-th root of each window's sum of p-th powers",
                       RunOnFloats<image::LpPool>};
constexpr Kind kFractionalPool{"The largest element of each window, at random strides",
                               RunFractional};

constexpr Spec kSpecs[] = {
    kMaxPool("max_pool1d", kMax<1>),
    kMaxPool("max_pool2d", kMax<2>),
    kMaxPool("max_pool3d", kMax<3>),
    kAveragePool("avg_pool1d", kAverage<1>),
    kAveragePool("avg_pool2d", kAverage<2>),
    kAveragePool("avg_pool3d", kAverage<3>),
    kAdaptiveMaxPool("adaptive_max_pool1d", kAdaptiveMax<1>),
    kAdaptiveMaxPool("adaptive_max_pool2d", kAdaptiveMax<2>),
    kAdaptiveMaxPool("adaptive_max_pool3d", kAdaptiveMax<3>),
    kAdaptiveAveragePool("adaptive_avg_pool1d", kAdaptiveAverage<1>),
    kAdaptiveAveragePool("adaptive_avg_pool2d", kAdaptiveAverage<2>),
    kAdaptiveAveragePool("adaptive_avg_pool3d", kAdaptiveAverage<3>),
    kLpPool("lp_pool1d", kLp<1>),
    kLpPool("lp_pool2d", kLp<2>),
    kFractionalPool("fractional_max_pool2d", kFractional<2>),
    kFractionalPool("fractional_max_pool3d", kFractional<3>),
    {"max_pool_backward", "The gradient of any max pool", kMaxGradient, DescribeGradient,
     RunMaxGradient, IndexRules, CountFlops},
    {"avg_pool_backward", "The gradient of avg_pool1d, avg_pool2d or avg_pool3d", kAverageGradient,
     DescribeGradient, RunOnFloats<image::AveragePoolGradient>, nullptr, CountFlops},
    {"adaptive_avg_pool_backward", "The gradient of any adaptive average pool", kAdaptiveGradient,
     DescribeGradient, RunOnFloats<image::AveragePoolGradient>, nullptr, CountFlops},
};

}  // namespace

image::Pooling PoolingOf(const Call& call) {
  const bool is_gradient = call.has("dout");
  const int rank = is_gradient ? static_cast<int>(InputSize(call).size()) : RankInName(call);
  const Tensor& images = call[is_gradient ? "out" : "input"];
  const Tensor& pooled = call[is_gradient ? "dout" : "out"];
  return {.image = ViewOf(images, rank),
          .pooled = ViewOf(pooled, rank),
          .indices = ViewOf(call["indices"], rank),
          .windows = WindowsOf(call, LastSizes(images.shape, rank), LastSizes(pooled.shape, rank),
                               call.integers("kernel_size")),
          .counts_padding = call.flag("count_include_pad"),
          .divisor = call.integer("divisor_override"),
          .norm = call.real("norm_type")};
}

image::FractionalMaxPool FractionalMaxPoolOf(const Call& call) {
  return {PoolingOf(call), ViewOf(call["_random_samples"], 1),
          static_cast<uint64_t>(call.integer("seed")), RankInName(call)};
}

std::span<const Spec> PoolingSpecs() { return kSpecs; }

}  // namespace kernelserve::host
