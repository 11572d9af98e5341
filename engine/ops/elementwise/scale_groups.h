#pragma once

#include "engine/ops/elementwise/quantize.h"

namespace kernelserve {

// Scales and zero points, lined up with the tensor that they quantise.
struct ScaleGroups {
  static absl::StatusOr<ScaleGroups> Of(const Tensor& scale, const Tensor& zero_point,
                                        const Grouping& grouping, const Dims& shape);

  // With the other's shape. Index i of a dimension stands at i / its group's size.
  Tensor scale, zero_point;
  Dims sizes;

  float ScaleAt(const Dims& index) const { return At(scale, index); }
  float ZeroPointAt(const Dims& index) const { return At(zero_point, index); }

  // Over x and the scales, for groups of 1 or 128 and no zero points.
  StridedLoop PlainLoop(const Tensor& x, const Tensor& out) const;

  // Over x, the scales and the zero points.
  StridedLoop Loop(const Tensor& x, const Tensor& out) const;

 private:
  float At(const Tensor& view, const Dims& index) const;
};

// The shape of the scales of a grouping that is present.
absl::StatusOr<Dims> ScaleShape(const Grouping& grouping, const Dims& shape);

}  // namespace kernelserve
