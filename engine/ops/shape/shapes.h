#pragma once

#include <utility>
#include <vector>

#include "engine/ops/host/call.h"

// What the shape ops' Specs share with their GPU backends.
namespace kernelserve::host {

inline int64_t Modulo(int64_t value, int64_t size) { return (value % size + size) % size; }

// Each of cat's inputs, with the view of the output that it goes to.
std::vector<std::pair<Tensor, Tensor>> PartsAndPlaces(const Call& call);

struct Padding {
  int64_t before = 0, after = 0;
};
Padding PaddingOf(const Dims& pad, int rank, int axis);

// With dimensions of size 1 in front, up to `rank`.
Tensor WithRank(const Tensor& x, size_t rank);

struct Range {
  Number start = Number::Integer(0), end, step = Number::Integer(1);
};
Range RangeOf(const Call& call);

}  // namespace kernelserve::host
