#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/elementwise/params.h"

namespace kernelserve {

// Whether it is a gated activation whose gate and up alternate, in aligned runs of 16.
bool IsInterleavedGate(const ElementwiseParams& params);
[[nodiscard]] cudaError_t LaunchInterleavedGate(const ElementwiseParams& params,
                                                cudaStream_t stream);

}  // namespace kernelserve
