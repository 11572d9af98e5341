#pragma once

#include <cstdint>

namespace kernelserve {

// kNone marks a tensor that is absent, or an option that is unset.
enum class DType : uint8_t { kNone, kFloat32, kFloat16, kBFloat16, kInt32 };

// Kernels keep shapes and strides in arrays of this length.
inline constexpr int kMaxRank = 8;

}  // namespace kernelserve
