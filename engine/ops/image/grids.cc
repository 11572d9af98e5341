// Sampling at the points of a grid, and making a grid from an affine transform.
#include <algorithm>

#include "engine/ops/image/run_sampler.h"

namespace kernelserve::host {
namespace {

// A grid is [N, ..., rank], which is an image with its channels last.
image::View GridViewOf(Tensor grid) {
  std::rotate(grid.shape.begin() + 1, grid.shape.end() - 1, grid.shape.end());
  std::rotate(grid.strides.begin() + 1, grid.strides.end() - 1, grid.strides.end());
  return ViewOf(grid, grid.rank() - 2);
}

absl::Status RequireGrid(const Call& call, const char* name) {
  const Tensor& grid = call[name];
  const int rank = grid.rank() - 2;
  if ((rank != 2 && rank != 3) || grid.shape.back() != rank)
    return BadShape(call, name, "send [N, H, W, 2] or [N, D, H, W, 3]");
  return RequireImageSizes(name, {grid.shape.begin(), grid.shape.end() - 1}, rank);
}

Described DescribeSampling(const Call& call) {
  KS_ASSIGN_OR_RETURN(const int rank, RequireBatch(call, "input", 2, 3));
  KS_RETURN_IF_ERROR(RequireGrid(call, "grid"));
  const Tensor &input = call["input"], &grid = call["grid"];
  if (grid.rank() != input.rank() || grid.shape[0] != input.shape[0])
    return BadShape(call, "grid", "its first size and its number of dimensions must be input's");
  if (rank == 3 && call.choice("mode") == "bicubic")
    return Invalid("mode is bicubic, which is for 4 dimensions, not 5");
  const Dims shape = WithLastSizes(input.shape, {grid.shape.begin() + 1, grid.shape.end() - 1});
  if (!call.has("dout")) return Out(input.dtype, shape);
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", shape));
  return OutputSpecs{{"out", input.dtype, input.shape}, {"dgrid", input.dtype, grid.shape}};
}

void RunSampling(const Call& call, ForEach for_each) {
  WithCoordinateType(call, [&]<typename Real>(Real /*type*/) {
    RunSampler(call, GridSamplingOf<Real>(call), for_each);
    if (call.has("dout")) RunFormula(GridGradientOf<Real>(call), for_each, 64);
  });
}

Described DescribeAffineGrid(const Call& call) {
  const Dims& size = call.integers("size");
  if (size.size() != 4 && size.size() != 5)
    return Invalid("size is ", ToString(size), "; send [N, C, H, W] or [N, C, D, H, W]");
  const auto rank = static_cast<int>(size.size() - 2);
  KS_RETURN_IF_ERROR(RequireImageSizes("the image", size, rank));
  KS_RETURN_IF_ERROR(RequireShape(call, "theta", {size[0], rank, rank + 1}));
  Dims shape = size;
  shape.erase(shape.begin() + 1);
  shape.push_back(rank);
  return Out(call.first().dtype, shape);
}

Described DescribeAffineGradient(const Call& call) {
  KS_RETURN_IF_ERROR(RequireGrid(call, "dout"));
  const Dims& shape = call.first().shape;
  return Out(call.first().dtype, {shape[0], shape.back(), shape.back() + 1});
}

constexpr Argument kGrid =
    FloatTensor("grid", "[N, H', W', 2] or [N, D', H', W', 3]: x, y and z, from -1 to 1")
        .LikeFirst()
        .Required("float32:2x16x16x2");
constexpr Argument kSampled =
    FloatTensor("input", "[N, C, H, W] or [N, C, D, H, W]").LikeFirst().Required(kExampleImages[2]);
constexpr Argument kMode = OneOf("mode", "bilinear nearest bicubic", "Default bilinear");
constexpr std::array kFilters = {image::Filter::kLinear, image::Filter::kNearest,
                                 image::Filter::kCubic};
constexpr Argument kPaddingMode =
    OneOf("padding_mode", "zeros border reflection", "What lies outside; default zeros");
constexpr Argument kAlignCorners =
    Flag("align_corners", "-1 and 1 are the centres of the corner pixels, not their outer edges");

constexpr Spec kSpecs[] = {
    {"grid_sample",
     "Samples images at the points of a grid",
     {kSampled, kGrid, kMode, kPaddingMode, kAlignCorners, Result("out", "[N, C, ...]")},
     DescribeSampling,
     RunSampling},
    {"grid_sample_backward",
     "The gradients of grid_sample",
     {Dout("float32:2x8x16x16"), kSampled, kGrid, kMode, kPaddingMode, kAlignCorners,
      kInputGradient, Result("dgrid", "The gradient of the grid")},
     DescribeSampling,
     RunSampling},
    {"affine_grid",
     "The grid at which grid_sample applies an affine transform",
     {FloatTensor("theta", "[N, 2, 3] or [N, 3, 4]").Required("float32:2x2x3"),
      PerAxis("size", "The shape of the images to be made", 1).Required("2,8,32,32"), kAlignCorners,
      Result("out", "[N, H, W, 2] or [N, D, H, W, 3]")},
     DescribeAffineGrid,
     [](const Call& call, ForEach for_each) { RunFormula(AffineGridOf(call), for_each); }},
    {"affine_grid_backward",
     "The gradient of affine_grid",
     {Dout("float32:2x32x32x2"), kAlignCorners, Result("out", "The gradient of theta")},
     DescribeAffineGradient,
     [](const Call& call, ForEach for_each) {
       const image::AffineGridGradient formula{AffineGridOf(call)};
       RunFormula(formula, for_each, image::Volume(formula.grid.size));
     }},
};

}  // namespace

template <typename Real>
image::Resample<image::GridSampling<Real>> GridSamplingOf(const Call& call) {
  const bool is_gradient = call.has("dout");
  const int rank = call.first().rank() - 2;
  const image::View images = ViewOf(call[is_gradient ? "out" : "input"], rank);
  return {images,
          ViewOf(call[is_gradient ? "dout" : "out"], rank),
          {GridViewOf(call["grid"]), images.size, kFilters.at(call.integer("mode")),
           static_cast<image::Border>(call.integer("padding_mode")), call.flag("align_corners")}};
}
template image::Resample<image::GridSampling<float>> GridSamplingOf(const Call&);

template <typename Real>
image::GridGradient<Real> GridGradientOf(const Call& call) {
  const auto sampling = GridSamplingOf<Real>(call);
  const image::View gradient = GridViewOf(call["dgrid"]);
  return {ViewOf(call["input"], call.first().rank() - 2),
          sampling.samples,
          gradient,
          {.batch = gradient.batch, .channels = 1, .size = gradient.size},
          sampling.sampler};
}
template image::GridGradient<float> GridGradientOf(const Call&);

image::AffineGrid AffineGridOf(const Call& call) {
  const bool is_gradient = call.has("dout");
  return {ViewOf(call[is_gradient ? "out" : "theta"], 1),
          GridViewOf(call[is_gradient ? "dout" : "out"]), call.flag("align_corners")};
}

std::span<const Spec> GridSpecs() { return kSpecs; }

}  // namespace kernelserve::host
