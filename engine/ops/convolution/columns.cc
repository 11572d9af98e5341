// `unfold` and `fold`, which other libraries call im2col and col2im.
#include "engine/ops/convolution/convolution.h"
#include "engine/ops/image/images.h"

namespace kernelserve::host {
namespace {

constexpr int kRank = 2;

Dims ForBothAxes(const Dims& values) { return {Along(values, 0), Along(values, 1)}; }

// The elements of a window, and the windows of an image.
absl::StatusOr<Dims> CountColumns(const Call& call, const Dims& sizes) {
  const Dims kernel = ForBothAxes(call.integers("kernel_size"));
  KS_ASSIGN_OR_RETURN(const Dims counts, CountWindows(call, sizes, kernel));
  KS_RETURN_IF_ERROR(
      RequireImageSizes("a channel's columns", {kernel[0] * kernel[1], counts[0], counts[1]}, 3));
  return Dims{kernel[0] * kernel[1], counts[0] * counts[1]};
}

absl::Status CheckLists(const Call& call) {
  return RequireOneForEachAxis(call, kRank,
                               {"output_size", "kernel_size", "dilation", "padding", "stride"});
}

Described DescribeUnfold(const Call& call) {
  KS_RETURN_IF_ERROR(RequireImages(call, "input", kRank));
  KS_RETURN_IF_ERROR(CheckLists(call));
  Dims shape = call.first().shape;
  KS_ASSIGN_OR_RETURN(const Dims columns, CountColumns(call, LastSizes(shape, kRank)));
  shape.pop_back();
  shape.back() = columns[1];
  shape[shape.size() - 2] *= columns[0];
  return Out(call.first().dtype, shape);
}

Described DescribeFold(const Call& call) {
  Dims shape = call.first().shape;
  if (shape.size() != 2 && shape.size() != 3)
    return BadShape(call, "input", "send 3 dimensions, or 2 for one image");
  KS_RETURN_IF_ERROR(CheckLists(call));
  const Dims sizes = ForBothAxes(call.integers("output_size"));
  KS_ASSIGN_OR_RETURN(const Dims columns, CountColumns(call, sizes));
  if (shape[shape.size() - 2] % columns[0] != 0 || shape.back() != columns[1]) {
    return BadShape(call, "input",
                    absl::StrCat("its last two sizes must be a multiple of ", columns[0], ", and ",
                                 columns[1]));
  }
  shape[shape.size() - 2] /= columns[0];
  shape.push_back(0);
  return OutImages(call.first().dtype, WithLastSizes(shape, sizes), kRank);
}

template <typename Formula>
void RunColumns(const Call& call, ForEach for_each) {
  WithWideType(call.first().dtype,
               [&]<typename T>(T /*type*/) { RunFormula<T>(Formula{ColumnsOf(call)}, for_each); });
}

// With dilation, each element looks at more windows than hold it.
double CountFoldFlops(const Call& call) {
  const image::Windows windows = ColumnsOf(call).windows;
  auto flops = 8 * static_cast<double>(call["out"].elements());
  for (int axis = 1; axis < 3; ++axis)
    flops *= std::min(CeilDiv(windows.Extent(axis), windows.stride[axis]), windows.count[axis]);
  return flops;
}

constexpr Argument kStride = PerAxis("stride", "From one window to the next", 1).Default(1);

constexpr Spec kSpecs[] = {
    {"unfold",
     "Each window of an image as a column",
     {kImages<kRank>, kKernelSize, kDilation, kPadding, kStride,
      Result("out", "[N, C x the elements of a window, windows]")},
     DescribeUnfold,
     RunColumns<image::Unfold>},
    {"fold",
     "Sums columns into an image: the transpose, and so the gradient, of unfold",
     {AnyTensor("input", "[N, C x the elements of a window, windows]").Required("float32:2x32x49"),
      PerAxis("output_size", "The image's height and width", 1).Required("8"), kKernelSize,
      kDilation, kPadding, kStride, Result("out", "[N, C, H, W]")},
     DescribeFold,
     RunColumns<image::Fold>,
     nullptr,
     CountFoldFlops},
};

}  // namespace

image::Columns ColumnsOf(const Call& call) {
  const bool folds = call.name() == "fold";
  const Tensor& images = call[folds ? "out" : "input"];
  const Dims sizes = LastSizes(images.shape, kRank);
  const Dims& kernel = call.integers("kernel_size");
  image::Columns result{ViewOf(images, kRank), ViewOf(call[folds ? "input" : "out"], 1),
                        WindowsOf(call, sizes, *CountWindows(call, sizes, kernel), kernel)};
  const auto elements = static_cast<int>(image::Volume(result.windows.kernel));
  const auto [one, height, width] = result.windows.count;
  image::View& columns = result.columns;
  columns.has_runs = false;
  columns.channels = result.image.channels;
  columns.size = {elements, height, width};
  columns.strides = {columns.channel_stride, width * columns.strides[2], columns.strides[2]};
  columns.channel_stride *= elements;
  return result;
}

std::span<const Spec> ColumnSpecs() { return kSpecs; }

}  // namespace kernelserve::host
