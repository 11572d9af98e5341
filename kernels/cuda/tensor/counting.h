#pragma once

#include <array>

#include "kernels/cuda/tensor/launch_on.h"

// Kernels that count, list or look up values.
namespace kernelserve::tensor_ops {

// Both are integers of any width, or both are in one float dtype or float64.
struct Search {
  Elements sequences;  // [rows, length]
  Elements values;     // [rows, count]
  Elements sorter;     // Optional.
  Elements out;        // int32 or int64
  int rows = 1, length = 0, count = 0;
  bool after_equals = false;
};
[[nodiscard]] cudaError_t LaunchSearch(const Search& p, const LaunchOn& on);

// Adds to counts, and raises `used` past each bin that it counts in. Either may be null.
struct Histogram {
  Elements x;  // Floats, or indices that are their own bins.
  int count = 0, bins = 0;
  float least = 0, most = 0;
  const int64_t *place_of_least = nullptr, *place_of_most = nullptr;  // Or the range is x's there.
  int64_t *counts = nullptr, *used = nullptr;
};
[[nodiscard]] cudaError_t LaunchHistogram(const Histogram& p, const LaunchOn& on);

// Lists some elements of a real dtype, in order: those that are not 0 or, of sorted ones, the first
// of each value. It is launched twice, with a running sum of `tile_counts` between.
struct Listing {
  static constexpr int kTile = 2048;

  Elements x;
  int count = 0;
  bool is_of_distinct = false, only_counts = false;
  int64_t* tile_counts = nullptr;
  int64_t* listed = nullptr;  // How many.

  // The index of each in a tensor of this shape; or each distinct value.
  void* out = nullptr;
  int rank = 0;
  std::array<int, kMaxRank> shape = {};

  // Optional. `repeats` starts as zeros.
  const int64_t* places = nullptr;
  int64_t *inverse = nullptr, *repeats = nullptr;
};
[[nodiscard]] cudaError_t LaunchListing(const Listing& p, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
