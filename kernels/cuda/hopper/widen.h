#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/hopper/tensor_map.h"

namespace kernelserve::hopper {

// Copies a float8_e4m3 view to `to` as float16, and points the view at the copy. Its rows are
// contiguous and made of aligned runs of 16.
[[nodiscard]] cudaError_t LaunchWiden(HeadsView& view, Extents extents, void* to,
                                      cudaStream_t stream);

}  // namespace kernelserve::hopper
