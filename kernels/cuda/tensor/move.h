#pragma once

#include <array>

#include "kernels/common/numeric/typed_element.h"
#include "kernels/cuda/tensor/launch_on.h"

// Kernels that move elements of any dtype between views with any strides.
namespace kernelserve::tensor_ops {

// What is read for a place that lies outside the source, by less than the source's size.
enum class Edge : uint8_t { kNever, kFill, kReflect, kReplicate, kWrap };

// Entry i of the destination is entry i - shift of the source. Strides are in elements.
struct MoveAxis {
  int size = 1;
  int64_t to_stride = 0, from_stride = 0, index_stride = 0;
  Edge edge = Edge::kNever;
  int shift = 0, from_size = 0;  // Unless the edge is kNever.
};

struct Move {
  static constexpr int kMostAxes = 2 * kMaxRank;

  Elements from;  // If it is absent, all is filled.
  Elements to;    // If the dtypes differ, elements are cast as PyTorch casts them.
  int rank = 0;
  std::array<MoveAxis, kMostAxes> axes = {};
  Number fill;  // By default 0.

  // Optional. Each element is read this many steps further on; if negative, from the end.
  Elements index;
  int64_t step = 0;
  int steps = 0;

  // If side is not 0, the last two axes keep the entries with side * (column - row - diagonal) >=
  // 0, and the others are filled.
  int side = 0, diagonal = 0;
};
[[nodiscard]] cudaError_t LaunchMove(const Move& move, const LaunchOn& on);

// out[i] = start + i * step, for a real dtype.
struct Range {
  Elements out;
  int count = 0;
  Number start, step;
};
[[nodiscard]] cudaError_t LaunchRange(const Range& range, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
