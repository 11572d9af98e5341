#pragma once

#include <array>

#include "kernels/common/numeric/typed_element.h"
#include "kernels/cuda/tensor/launch_on.h"

// Kernels that write by index. Every run gives the same bits.
namespace kernelserve::tensor_ops {

enum class Combiner : uint8_t { kReplace, kAdd, kMultiply };

// Combines each slice of `source`, times `factor`, with the slice of `out` that its index names. Of
// several that replace one slice, the last stays. They are floats or int64, unless they replace.
struct Scatter {
  Combiner combiner = Combiner::kAdd;
  Elements source;      // [outer, count, inner]
  void* out = nullptr;  // [outer, size, inner]
  int outer = 1, count = 0, size = 0, inner = 1;
  Number factor = Number::Integer(1);

  // The slice is the sum of the index times `step`, and its own place in `shape` times `strides`.
  Elements index;
  int step = 1, rank = 0;
  std::array<int, kMaxRank> shape = {}, strides = {};

  void* workspace = nullptr;
};
int64_t WorkspaceBytes(const Scatter& scatter);
[[nodiscard]] cudaError_t LaunchScatter(const Scatter& scatter, const LaunchOn& on);

// The same within each row of floats, whose elements have an index each.
struct RowScatter {
  static constexpr int kLongest = 8192;

  Combiner combiner = Combiner::kAdd;
  Elements source, index;  // [rows, count]
  const void* input = nullptr;
  void* out = nullptr;  // Like the input, [rows, size]
  int rows = 0, count = 0, size = 0;
};
[[nodiscard]] cudaError_t LaunchRowScatter(const RowScatter& scatter, const LaunchOn& on);

// Writes 1 at each row's class.
struct OneHot {
  Elements classes;
  int64_t* out = nullptr;
  int rows = 0, length = 0;
};
[[nodiscard]] cudaError_t LaunchOneHot(const OneHot& p, const LaunchOn& on);

// Reduces runs of the slices of a table of floats.
struct Segments {
  enum Kind : uint8_t { kSum, kMean, kLargest, kSmallest, kProduct };

  Kind kind = kSum;
  Elements table;       // [outer, size, inner]
  void* out = nullptr;  // [outer, count, inner]
  int outer = 1, size = 0, count = 0, inner = 1;

  // Optional, [outer, bound_count]. Segment i starts at entry i + first_bound, which is 0 before
  // the first and `entries` past the last. Without them the segments are of equal length.
  Elements bounds;
  int bound_count = 0, first_bound = 0, entries = 0;

  // For bags, whose entries name slices, and which give 0 if they are empty.
  Elements ids, factors;
  int padding = -1;

  bool has_initial = false;
  float initial = 0;
};
[[nodiscard]] cudaError_t LaunchSegments(const Segments& p, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
