#pragma once

#include "kernels/cuda/tensor/launch_on.h"

namespace kernelserve::tensor_ops {

// A running total along each line of floats or int64, in the same dtype.
struct Scan {
  enum Kind : uint8_t { kSum, kProduct, kLargest, kSmallest, kLogSumExp };

  Kind kind = kSum;
  Elements x;
  void* out = nullptr;
  int64_t* places = nullptr;  // For the extremes: where each was last seen.
  LineShape shape;
  void* workspace = nullptr;
};
int64_t WorkspaceBytes(const Scan& scan);
[[nodiscard]] cudaError_t LaunchScan(const Scan& scan, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
