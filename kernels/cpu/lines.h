#pragma once

#include "kernels/common/elementwise/params.h"
#include "kernels/common/reduction/params.h"
#include "kernels/cpu/thread_pool.h"

// The common elementwise ops and reductions of floats, a line of neighbours at a time with SIMD.
// Each does nothing, and says so, for any other.
namespace kernelserve {

[[nodiscard]] bool RunInLines(const ElementwiseParams& params, ThreadPool& pool);
[[nodiscard]] bool RunInLines(const ReductionParams& params, ThreadPool& pool);

}  // namespace kernelserve
