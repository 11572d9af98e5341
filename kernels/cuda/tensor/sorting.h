#pragma once

#include "kernels/cuda/tensor/launch_on.h"

namespace kernelserve::tensor_ops {

// Finds the elements of some ranks in each row of a real dtype. NaN is the largest, and equal
// elements keep their order.
struct Ranking {
  Elements x;  // [rows, length]
  int rows = 0, length = 0;
  bool descending = false;
  int first = 0, count = 0;   // The ranks.
  void* values = nullptr;     // [rows, count]; optional.
  int64_t* places = nullptr;  // [rows, count]
  void* workspace = nullptr;
};
int64_t WorkspaceBytes(const Ranking& ranking);
[[nodiscard]] cudaError_t LaunchRanking(const Ranking& ranking, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
