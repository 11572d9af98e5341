#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/params/moe_params.h"

namespace kernelserve {

// Writes each token's weighted sum of its slots' rows, unless *refused. `slots` is dense [m, n], of
// bfloat16 or float32, and out lies in aligned runs of 8.
[[nodiscard]] cudaError_t LaunchWeighSlots(const GroupedParams& params, const MatrixView& slots,
                                           const int* refused, cudaStream_t stream);

}  // namespace kernelserve
