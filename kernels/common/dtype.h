#pragma once

#include <cstdint>

#include "kernels/common/host_device.h"

namespace kernelserve {

// kNone marks a tensor that is absent, or an option that is unset.
enum class DType : uint8_t {
  kNone,
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt32,
  kFloat8E4M3,
  kFloat8E5M2,
  kInt8,
  kBool
};

// One byte that a scale multiplies.
KS_HOST_DEVICE constexpr bool IsQuantized(DType dtype) {
  return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2 || dtype == DType::kInt8;
}

// Kernels keep shapes and strides in arrays of this length.
inline constexpr int kMaxRank = 8;

}  // namespace kernelserve
