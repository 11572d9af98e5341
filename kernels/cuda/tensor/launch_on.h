#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/common/numeric/dtype.h"

// What the kernels of the host ops share. Each launch queues work, and never allocates or waits.
// Unless its header says otherwise, its tensors are dense, start on 16 bytes, and have from 1 to
// kMostElements elements; and a float is float32, float16 or bfloat16.
namespace kernelserve::tensor_ops {

// A place in a tensor fits in an int, with room to step past the end.
inline constexpr int64_t kMostElements = (int64_t{1} << 31) - (1 << 22);

struct LaunchOn {
  cudaStream_t stream = nullptr;

  // Optional. Unless it holds 0, the kernels that follow indices or may write the outputs of an op
  // with rules do nothing.
  const int* refused = nullptr;
};

// A small operand of any float dtype, or an index of any integer one. Absent if it has no dtype.
struct Elements {
  void* data = nullptr;
  DType dtype = DType::kNone;

  KS_HOST_DEVICE bool present() const { return dtype != DType::kNone; }
};

// A tensor seen as [outer, length, inner]. Its lines run along the middle.
struct LineShape {
  int outer = 1, length = 1, inner = 1;

  KS_HOST_DEVICE int lines() const { return outer * inner; }
};

}  // namespace kernelserve::tensor_ops
