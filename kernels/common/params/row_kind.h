#pragma once

#include <cstdint>

#include "kernels/common/numeric/elements.h"

namespace kernelserve {

enum class RowKind : uint8_t { kRmsNorm, kLayerNorm, kSoftmax };

// Whether a mean square plus eps is far enough inside float32's range that no square that matters
// has overflowed or underflowed. False for NaN.
KS_HOST_DEVICE bool IsSafeMeanSquare(float value) { return value >= 0x1p-100F && value < kInf; }

// In variances. Past this, the rounding of the mean would show beside the deviations from it.
inline constexpr float kLargestSquaredMean = 16;

}  // namespace kernelserve
