#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "kernels/common/attention_params.h"
#include "kernels/common/gemm_params.h"
#include "kernels/common/sample_params.h"

// Each function queues work on `stream`, and never allocates or waits. It returns launch errors
// only: a fault inside a kernel shows at the next synchronisation.
namespace kernelserve {

// Any dtype, sizes and strides, in float32 without tensor cores.
[[nodiscard]] cudaError_t LaunchGenericAttention(const AttentionParams& params,
                                                 cudaStream_t stream);
[[nodiscard]] cudaError_t LaunchGenericGemm(const GemmParams& params, cudaStream_t stream);
[[nodiscard]] cudaError_t LaunchGenericSample(const SampleParams& params, cudaStream_t stream);

// Finishes a GEMM from `product`, which is a @ b as dense float32 [batch, m, n].
[[nodiscard]] cudaError_t LaunchGemmEpilogue(const GemmParams& params, const float* product,
                                             cudaStream_t stream);

// Attention on the tensor cores of sm_80 and later. It needs float16 or bfloat16 inputs; head sizes
// that are multiples of 8, up to kFlashMaxHeadDim; contiguous channels; rows aligned to 16 bytes;
// and a scale within the bounds below.
inline constexpr int kFlashMaxHeadDim = 256;
inline constexpr float kFlashMinScale = 1e-30F, kFlashMaxScale = 1e30F;
[[nodiscard]] cudaError_t LaunchFlashAttention(const AttentionParams& params, cudaStream_t stream);

// A copy between views of device memory that do not overlap. Strides are in bytes.
struct StridedCopyParams {
  const void* from = nullptr;
  void* to = nullptr;
  int element_bytes = 0;  // A power of 2, up to 16.
  int rank = 0;
  std::array<int64_t, kMaxRank> shape = {}, from_strides = {}, to_strides = {};  // Sizes above 0.
};
[[nodiscard]] cudaError_t LaunchStridedCopy(StridedCopyParams params, cudaStream_t stream);

// A kernel that traps, which ruins the CUDA context as any faulty kernel would.
[[nodiscard]] cudaError_t LaunchTrap(cudaStream_t stream);

}  // namespace kernelserve
