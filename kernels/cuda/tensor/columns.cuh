#pragma once

#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/tensor/runs.cuh"

namespace kernelserve::tensor_ops {

// Gives a thread to each part of each line, with neighbouring threads on neighbouring lines.
struct Columns {
  struct Place {
    int outer, part, inner;
  };

  // Lines are cut until the card is full, or a part would be shorter than `least_length`.
  Columns(const LineShape& lines, int least_length, int threads_wanted = kThreadsAtOnce)
      : shape(lines),
        parts(std::max(std::min(threads_wanted / lines.lines(), lines.length / least_length), 1)),
        by_inner(lines.inner),
        by_parts(parts) {}

  KS_HOST_DEVICE int threads() const { return shape.lines() * parts; }

  __device__ __forceinline__ Place PlaceOf(int thread) const {
    const int rest = by_inner.Divide(thread), outer = by_parts.Divide(rest);
    return {outer, rest - outer * parts, thread - rest * shape.inner};
  }
  __device__ __forceinline__ int LineOf(Place at) const {
    return at.outer * shape.inner + at.inner;
  }
  __device__ __forceinline__ int Offset(Place at, int row) const {
    return (at.outer * shape.length + row) * shape.inner + at.inner;
  }

  LineShape shape;
  int parts;
  Divisor by_inner, by_parts;
};

}  // namespace kernelserve::tensor_ops
