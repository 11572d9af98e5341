#pragma once

#include "kernels/cuda/primitives/sm90/tensor_map.h"

namespace kernelserve::hopper {

// For any box of bytes, 16-bit floats or int32. It is swizzled if its rows have 128 bytes.
[[nodiscard]] cudaError_t EncodeMapOfBoxes(CUtensorMap& map, void* data, DType dtype,
                                           const Dimension (&dimensions)[4]);

}  // namespace kernelserve::hopper
