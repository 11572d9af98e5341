#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <span>

#include "kernels/common/params/attention_params.h"
#include "kernels/common/params/sequence.h"

// Each function queues work on `stream`, and never allocates or waits. It returns launch errors
// only: a fault inside a kernel shows at the next synchronisation.
namespace kernelserve {

// Checks the index tensors and fills `sequences`, which is [batch]. Kernels that take `sequences`
// come after this one.
[[nodiscard]] cudaError_t LaunchPlanSequences(const AttentionParams& params, Sequence* sequences,
                                              ErrorRecord* errors, cudaStream_t stream);

struct QueryStats;
struct BackwardScratch {
  const Sequence* sequences = nullptr;
  QueryStats* stats = nullptr;  // [batch, q_heads, q_len], or [q_heads, q_len] if packed.
  int* suspect = nullptr;       // Whether the gradients must be worked out again.
  bool is_redo = false;         // If so, kernels do nothing unless *suspect.
};

// Fills scratch.stats, which the backward kernels start from.
[[nodiscard]] cudaError_t LaunchBackwardPrologue(const AttentionBackwardParams& params,
                                                 BackwardScratch scratch, cudaStream_t stream);

// For the backward kernels to call, once the stats are final. It does nothing without sinks.
[[nodiscard]] cudaError_t LaunchSinkGradients(const AttentionBackwardParams& params,
                                              BackwardScratch scratch, bool float_peaks,
                                              cudaStream_t stream);

// Follows kernels that take each LSE as it is. Sets *suspect to whether one is too coarse for
// 16-bit gradients, or a row of the gradients starts with an infinity or NaN.
[[nodiscard]] cudaError_t LaunchScreenGradients(const AttentionBackwardParams& params, int* suspect,
                                                cudaStream_t stream);

// `workspace` has AppendScratch::Bytes.
[[nodiscard]] cudaError_t LaunchAppendKv(const AppendKvParams& params, void* workspace,
                                         ErrorRecord* errors, cudaStream_t stream);
[[nodiscard]] cudaError_t LaunchMergeAttention(const MergeAttentionParams& params,
                                               cudaStream_t stream);

// Any dtype, sizes, strides and options, in float32 without tensor cores.
[[nodiscard]] cudaError_t LaunchGenericAttention(const AttentionParams& params,
                                                 const Sequence* sequences, cudaStream_t stream);
[[nodiscard]] cudaError_t LaunchGenericAttentionBackward(const AttentionBackwardParams& params,
                                                         BackwardScratch scratch,
                                                         cudaStream_t stream);

// Follows a kernel that rounds its scores once scaled, for params that are IsPlain() and have an
// LSE. Computes the rows again whose LSE shows that this cost more than 16-bit results can hide.
[[nodiscard]] cudaError_t LaunchRedoCoarseRows(const AttentionParams& params, ErrorRecord* errors,
                                               cudaStream_t stream);

// Computes the rows again whose float32 output starts with a NaN. It takes up to 128 values.
[[nodiscard]] cudaError_t LaunchRedoSpoiltRows(const AttentionParams& params,
                                               const Sequence* sequences, cudaStream_t stream);

// Attention on the tensor cores of sm_80 and later. These need q in float16 or bfloat16, or
// quantised; head sizes that are multiples of 8, up to kFlashMaxHeadDim; contiguous channels in
// aligned runs of 8; and a scale of at most kFlashMaxScale in size.
inline constexpr int kFlashMaxHeadDim = 256;
inline constexpr float kFlashMaxScale = 1e30F;
[[nodiscard]] cudaError_t LaunchFlashAttention(const AttentionParams& params,
                                               const Sequence* sequences, cudaStream_t stream);

// Faster, where params.IsPlain() and the scale is at least kPlainFlashMinScale.
inline constexpr float kPlainFlashMinScale = 1e-30F;
[[nodiscard]] cudaError_t LaunchPlainFlashAttention(const AttentionParams& params,
                                                    cudaStream_t stream);

// All eight tensors have one dtype. Its results are the same on every run.
[[nodiscard]] cudaError_t LaunchFlashAttentionBackward(const AttentionBackwardParams& params,
                                                       BackwardScratch scratch,
                                                       cudaStream_t stream);

// LaunchFlashAttention within the instructions and shared memory of sm_75, for float16.
inline constexpr int kTuringMaxHeadDim = 128;
[[nodiscard]] cudaError_t LaunchTuringAttention(const AttentionParams& params,
                                                const Sequence* sequences, cudaStream_t stream);

// A copy between views of device memory that do not overlap. Strides are in bytes.
struct StridedCopyParams {
  const void* from = nullptr;
  void* to = nullptr;
  int element_bytes = 0;  // A power of 2, up to 16.
  int rank = 0;
  std::array<int64_t, kMaxRank> shape = {}, from_strides = {}, to_strides = {};  // Sizes above 0.
};
[[nodiscard]] cudaError_t LaunchStridedCopy(StridedCopyParams params, cudaStream_t stream);

// Many small copies in one launch, between any memory that the GPU can address.
struct ByteCopy {
  const void* from;
  void* to;
  int64_t bytes;
};
[[nodiscard]] cudaError_t LaunchByteCopies(std::span<const ByteCopy> copies, cudaStream_t stream);

// A kernel that traps, which ruins the CUDA context as any faulty kernel would.
[[nodiscard]] cudaError_t LaunchTrap(cudaStream_t stream);

}  // namespace kernelserve
