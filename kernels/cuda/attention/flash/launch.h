#pragma once

#include "kernels/cuda/launch.h"

// float32 attention, and the bias's gradient, on the tensor cores of sm_80 and later.
namespace kernelserve {

// Few queries over many keys would leave multiprocessors idle, so their keys are cut into this many
// parts. If that is more than 1, they need room for records.
int Tf32x3Parts(const AttentionParams& params, int multiprocessors);
int64_t Tf32x3RecordBytes(const AttentionParams& params, int parts);

// Both take any options. Head sizes are multiples of 4, and rows are contiguous and start on
// 16-byte boundaries.
inline constexpr int kTf32x3MaxHeadDim = 128;
[[nodiscard]] cudaError_t LaunchTf32x3Attention(const AttentionParams& params,
                                                const Sequence* sequences, int parts,
                                                float* records, cudaStream_t stream);
[[nodiscard]] cudaError_t LaunchTf32x3AttentionBackward(const AttentionBackwardParams& params,
                                                        BackwardScratch scratch,
                                                        cudaStream_t stream);

// For the backward launches to call, once the stats are final. It does nothing unless dbias is
// wanted.
[[nodiscard]] cudaError_t LaunchBiasGradient(const AttentionBackwardParams& params,
                                             BackwardScratch scratch, cudaStream_t stream);

}  // namespace kernelserve
