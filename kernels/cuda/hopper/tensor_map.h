#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "kernels/common/views.h"

namespace kernelserve::hopper {

struct Extents {
  int channels, tokens, heads, batches;
};

// Describes a view to the copy engine, for boxes of `box_rows` tokens by 128 bytes, swizzled. Each
// extent is above 0, and so is the stride of each extent above 1. Other widths are not swizzled,
// and bring what follows them into the L2 cache.
[[nodiscard]] cudaError_t EncodeTensorMap(CUtensorMap& map, const HeadsView& view, Extents extents,
                                          int box_rows, int box_bytes = 128);

}  // namespace kernelserve::hopper
