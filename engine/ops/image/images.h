#pragma once

#include <array>
#include <initializer_list>
#include <vector>

#include "engine/ops/host/call.h"
#include "kernels/common/image/windows.h"

// What the ops on images share: their arguments, their checks, and running a formula on the host.
// An image's `rank` counts its dimensions after the channels'.
namespace kernelserve::host {

// Of any dimension of an image or a window, so that positions fit in 32 bits.
inline constexpr float kLargestImageSize = 0x1p28;

constexpr Argument PerAxis(const char* name, const char* help, float least) {
  return Sizes(name, help).Within(least, kLargestImageSize);
}

// By rank.
inline constexpr std::array kExampleImages = {"", "float32:2x8x64", "float32:2x8x32x32",
                                              "float32:2x8x8x8x8"};

template <int kRank>
inline constexpr Argument kImages =
    AnyTensor("input", kRank == 1   ? "[N, C, L] or [C, L]"
                       : kRank == 2 ? "[N, C, H, W] or [C, H, W]"
                                    : "[N, C, D, H, W] or [C, D, H, W]")
        .Required(kExampleImages[kRank]);

inline constexpr Argument kKernelSize = PerAxis("kernel_size", "Of a window", 1).Required("2");
inline constexpr Argument kPadding = PerAxis("padding", "On both sides", 0).Default(0);
inline constexpr Argument kDilation =
    PerAxis("dilation", "From one element of a window to the next", 1).Default(1);

// For gradients, which take one of these two.
inline constexpr Argument kInputSize = PerAxis("input_size", "Of the input, after its channels", 1);
inline constexpr Argument kInputForSize =
    FloatTensor("input", "In place of input_size: [N, C, ...], whose values are not read");

constexpr Argument Dout(const char* example) {
  return FloatTensor("dout", "The gradient of the result").Required(example);
}
inline constexpr Argument kInputGradient = Result("out", "The gradient of the input");

// 2 for conv2d.
int RankInName(const Call& call);

// For a tensor of [N, C, ...] or [C, ...]. An absent one gives an absent view.
image::View ViewOf(const Tensor& tensor, int rank);

// Of a list that has one value for all axes, or one for each. Other axes get `otherwise`.
image::Triple TripleOf(const Dims& values, int rank, int otherwise);

Dims LastSizes(const Dims& shape, int rank);
Dims WithLastSizes(Dims shape, const Dims& sizes);

// The value for one of `rank` axes, from a list like TripleOf's that is not empty.
inline int64_t Along(const Dims& values, int axis) { return values[values.size() == 1 ? 0 : axis]; }

// That a View can hold the shape.
absl::Status RequireImageSizes(absl::string_view name, const Dims& shape, int rank);

// [N, C, ...] or [C, ...], with no size of 0 after C.
absl::Status RequireImages(const Call& call, const char* name, int rank);

// [N, C, ...] with a rank from `least` to `most`, which it gives.
absl::StatusOr<int> RequireBatch(const Call& call, const char* name, int least, int most);

// A required list may not be empty.
absl::Status RequireOneForEachAxis(const Call& call, int rank,
                                   std::initializer_list<const char*> names);

Described OutImages(DType dtype, const Dims& shape, int rank);

// For a gradient: input_size, or the same of `input`. The second checks it, and dout.
Dims InputSize(const Call& call);
absl::StatusOr<Dims> CheckedInputSize(const Call& call);

// How many windows lie along each of `sizes`, by the op's stride, padding, dilation and ceil_mode.
absl::StatusOr<Dims> CountWindows(const Call& call, const Dims& sizes, const Dims& kernel);
image::Windows WindowsOf(const Call& call, const Dims& sizes, const Dims& counts,
                         const Dims& kernel);

// Calls `body` with each row of an image, as the site of its first element.
using RowBody = absl::FunctionRef<void(image::Site)>;
void ForEachRow(const image::View& sites, int64_t work_at_site, ForEach for_each, RowBody body);

template <typename T = double, typename Formula>
void RunFormula(const Formula& formula, ForEach for_each, int64_t work_at_site = 4) {
  const int width = formula.sites().size[2];
  ForEachRow(formula.sites(), work_at_site, for_each, [&](image::Site site) {
    for (; site.at[2] < width; ++site.at[2]) formula.template Run<image::OneChannel<T>>(site);
  });
}

// Float64 sums for a formula to add to, in the shape of `out` and the order of its dimensions.
inline image::View SumsLike(const image::View& out, void* memory) {
  return out.Dense(DType::kFloat64, memory, out.is_channels_last());
}

// Gives `add` sums that are 0, and a ForEach for RunFormula that keeps each channel on one thread.
// Then it rounds the sums into `out`.
void SumInto(const image::View& out, ForEach for_each,
             absl::FunctionRef<void(const image::View& sums, ForEach by_channel)> add);

}  // namespace kernelserve::host
