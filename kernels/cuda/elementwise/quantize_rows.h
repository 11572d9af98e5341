#pragma once

#include <cuda_runtime_api.h>

#include <optional>

#include "kernels/common/elementwise/params.h"
#include "kernels/common/params/row_quantize_params.h"

namespace kernelserve {

inline constexpr int kMostQuantizedColumns = 32768;

// Whether the rows are aligned runs of 8, of at most that many, in dtypes that the kernel has.
bool FitsRowKernel(const RowQuantizeParams& params);

// Empty unless the scales are to be found, each lies within a row, and the kernel fits.
std::optional<RowQuantizeParams> AsRows(const QuantizeParams& params);

[[nodiscard]] cudaError_t LaunchQuantizeRows(const RowQuantizeParams& params, cudaStream_t stream);

}  // namespace kernelserve
