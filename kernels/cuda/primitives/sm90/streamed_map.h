#pragma once

#include "kernels/cuda/primitives/sm90/tensor_map.h"

namespace kernelserve::hopper {

// EncodeTensorMap for swizzled boxes, each of which also brings the next along its rows into L2.
[[nodiscard]] cudaError_t EncodeStreamedMap(CUtensorMap& map, const HeadsView& view,
                                            Extents extents, int box_rows);

}  // namespace kernelserve::hopper
