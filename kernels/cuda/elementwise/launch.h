#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/elementwise/params.h"
#include "kernels/common/params/rope_params.h"
#include "kernels/common/params/row_params.h"

// The ops whose time goes on moving memory. `vectors` moves 8 elements at a time, and
// needs params for which FitsVectors holds.
namespace kernelserve {

struct GatherParams;

bool FitsVectors(const ElementwiseParams& params);
bool FitsVectors(const GatherParams& params);
bool FitsVectors(const QuantizeParams& params);
bool FitsVectors(const RowParams& params);
bool FitsVectors(const RopeParams& params);

struct SmallLaunch {
  bool vectors = false;
  void* workspace = nullptr;  // For rope, of AppendScratch::Bytes.
  ErrorRecord* errors = nullptr;
  cudaStream_t stream = nullptr;
};

[[nodiscard]] cudaError_t LaunchSmall(const ElementwiseParams& params, const SmallLaunch& launch);
[[nodiscard]] cudaError_t LaunchSmall(const GatherParams& params, const SmallLaunch& launch);
[[nodiscard]] cudaError_t LaunchSmall(const QuantizeParams& params, const SmallLaunch& launch);
[[nodiscard]] cudaError_t LaunchSmall(const RowParams& params, const SmallLaunch& launch);
[[nodiscard]] cudaError_t LaunchSmall(const RopeParams& params, const SmallLaunch& launch);

// For a view whose `strides` run from the innermost dimension. An absent one passes.
template <typename View>
bool HasAlignedRuns(const View& view) {
  if (view.dtype == DType::kNone) return true;
  int64_t stride_bits = 0;
  for (size_t dim = 1; dim < view.strides.size(); ++dim) stride_bits |= view.strides[dim];
  return view.strides[0] == 1 && stride_bits % 8 == 0 &&
         reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
}

}  // namespace kernelserve
