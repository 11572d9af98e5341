#pragma once

#include "kernels/cuda/attention/sm90/plan.h"
#include "kernels/cuda/launch_context.h"

namespace kernelserve {

inline constexpr int kHopperMaxHeadDim = 256, kHopperMaxFloat8HeadDim = 128;
inline constexpr int kHopperBlockMultiple = 128;  // So that no tile straddles a mask's blocks.
inline constexpr int kHopperFewestTileRows = 128;

// Attention on sm_90, for the sequences that the plan does not leave to the decode kernel. It
// checks the index tensors of all.
//
// q, k and v are not empty, and their rows are contiguous. Those that TMA reads have strides above
// 0 and rows on 16-byte boundaries. A bias is float32 or in q's dtype, and contiguous along the
// keys. With q in float8_e4m3, k and v are too, and there are no pages and no rare options.
[[nodiscard]] cudaError_t LaunchHopperAttention(const AttentionParams& params,
                                                const hopper::Plan& plan,
                                                const hopper::Scratch& scratch, ErrorRecord* errors,
                                                const LaunchContext& context);

}  // namespace kernelserve
