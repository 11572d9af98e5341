#include "engine/ops/elementwise/scale_groups.h"

#include <array>

#include "engine/core/status.h"
#include "engine/ops/elementwise/loop.h"

namespace kernelserve {
namespace {

int64_t AxisOf(const Grouping& grouping, const Dims& shape) {
  const int64_t axis = grouping.axis.value_or(-1);
  return axis < 0 ? axis + std::ssize(shape) : axis;
}

// `tensor` has the shape of valid scales.
Tensor LinedUp(Tensor tensor, const Grouping& grouping, const Dims& shape) {
  if (!tensor.present()) return tensor;
  if (!grouping.present()) {
    const DType dtype = std::exchange(tensor.dtype, DType::kFloat32);
    tensor = LineUpScales("", tensor, shape, static_cast<int>(shape.size()) - 2)->view;
    tensor.dtype = dtype;
    return tensor;
  }
  Dims strides(shape.size());
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape[dim] != 1)
      strides[tensor.rank() == 1 ? AxisOf(grouping, shape) : dim] = tensor.strides[dim];
  }
  return {tensor.dtype, shape, strides, tensor.data, tensor.place};
}

// `mark` for each dimension that has groups. As a shift, it keeps LoopOver from merging that.
Dims Marks(const Dims& sizes, int64_t mark) {
  Dims marks;
  for (const int64_t size : sizes) marks.push_back(size > 1 ? mark : 0);
  return marks;
}

}  // namespace

absl::StatusOr<Dims> ScaleShape(const Grouping& grouping, const Dims& shape) {
  const int64_t axis = AxisOf(grouping, shape);
  if (axis < 0 || axis >= std::ssize(shape))
    return Invalid("axis is ", grouping.axis.value_or(-1), ", but x has ", shape.size(),
                   " dimensions");
  const int64_t size = grouping.group_size.value_or(1);
  if (size < 1 || size > INT32_MAX)
    return Invalid("group_size is ", size, "; it must be from 1 to ", INT32_MAX);
  Dims scales = grouping.group_size ? shape : Dims(shape.size(), 1);
  scales[axis] = CeilDiv(shape[axis], size);
  return scales;
}

absl::StatusOr<ScaleGroups> ScaleGroups::Of(const Tensor& scale, const Tensor& zero_point,
                                            const Grouping& grouping, const Dims& shape) {
  Dims sizes(shape.size(), 1);
  if (grouping.present()) {
    KS_ASSIGN_OR_RETURN(const Dims whole, ScaleShape(grouping, shape));
    const int64_t axis = AxisOf(grouping, shape);
    KS_RETURN_IF_ERROR(grouping.group_size
                           ? RequireTable("scale", scale, DType::kFloat32, {whole})
                           : RequireTable("scale", scale, DType::kFloat32, {{shape[axis]}, whole}));
    if (whole[axis] > 1) sizes[axis] = grouping.group_size.value_or(1);
  } else {
    KS_ASSIGN_OR_RETURN(const Scales scales,
                        LineUpScales("scale", scale, shape, static_cast<int>(shape.size()) - 2));
    for (size_t dim = 0; dim < shape.size(); ++dim) sizes[dim] <<= scales.shifts[dim];
  }
  const DType dtype = zero_point.dtype;
  if (zero_point.present() && !IsInteger(dtype))
    return Invalid("zero_point.dtype is ", Name(dtype), "; send integers");
  KS_RETURN_IF_ERROR(RequireTable("zero_point", zero_point, dtype, {scale.shape}));
  return ScaleGroups{LinedUp(scale, grouping, shape), LinedUp(zero_point, grouping, shape), sizes};
}

float ScaleGroups::At(const Tensor& view, const Dims& index) const {
  if (!view.present()) return 0;
  int64_t offset = 0;
  for (int dim = 0; dim < view.rank(); ++dim) offset += index[dim] / sizes[dim] * view.strides[dim];
  return static_cast<float>(view.Load(offset));
}

StridedLoop ScaleGroups::PlainLoop(const Tensor& x, const Tensor& out) const {
  return LoopOver(std::array{x, scale}, out, Marks(sizes, kScaleBlockShift));
}

StridedLoop ScaleGroups::Loop(const Tensor& x, const Tensor& out) const {
  std::array tensors = {x, scale, zero_point, out};
  Dims left = sizes;
  // Whole groups become a dimension along which the scales are broadcast, as any kernel can do.
  for (int dim = x.rank() - 1; dim >= 0 && !IsSubByte(x.dtype) && !IsSubByte(out.dtype); --dim) {
    const int64_t size = sizes[dim];
    if (size == 1 || x.shape[dim] % size != 0 || left.size() == kMaxRank) continue;
    left[dim] = 1;
    left.insert(left.begin() + dim, 1);
    for (Tensor& tensor : tensors) {
      if (!tensor.present()) continue;
      const bool is_shared = &tensor == &tensors[1] || &tensor == &tensors[2];
      const int64_t stride = tensor.strides[dim];
      tensor.shape[dim] /= size;
      tensor.strides[dim] = is_shared ? stride : stride * size;
      tensor.shape.insert(tensor.shape.begin() + dim + 1, size);
      tensor.strides.insert(tensor.strides.begin() + dim + 1, is_shared ? 0 : stride);
    }
  }
  StridedLoop loop = LoopOver(std::span(tensors).first(3), tensors[3], Marks(left, 1));
  for (int dim = 0; dim < loop.rank; ++dim) {
    if (std::exchange(loop.scale_shifts[dim], 0) == 0) continue;
    while (left.back() == 1) left.pop_back();
    loop.group_sizes[dim] = static_cast<int32_t>(left.back());
    left.pop_back();
  }
  return loop;
}

}  // namespace kernelserve
