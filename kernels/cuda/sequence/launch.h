#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "kernels/common/sequence/params.h"
#include "kernels/common/sequence/streams.h"

// The kernels of the sequence and hyper-connection ops, for float32, float16 and bfloat16. Only an
// op's last kernel writes its state, so a launch that fails leaves that as it was.
namespace kernelserve {

struct SequenceLaunch {
  const int* refused = nullptr;  // From LaunchSequenceCheck; null if there is nothing to check.
  void* workspace = nullptr;
  cudaStream_t stream = nullptr;
};

// A tensor with a row for each token.
struct TokenTensor {
  HeadsView view;
  int heads = 0, channels = 0;
};
using TokenTensors = std::array<TokenTensor, 6>;

// Sets `*refused` to whether an index is bad, and zeroes the rows of `outputs` that belong to no
// sequence. `owners` has room for the pool's rows.
[[nodiscard]] cudaError_t LaunchSequenceCheck(const Sequences& sequences,
                                              const TokenTensors& outputs, int* refused,
                                              int* owners, ErrorRecord* errors,
                                              cudaStream_t stream);

[[nodiscard]] cudaError_t LaunchConvolution(const ConvolutionParams& p, const SequenceLaunch& on);
bool FitsVectorConvolution(const ConvolutionParams& p);
[[nodiscard]] cudaError_t LaunchVectorConvolution(const ConvolutionParams& p,
                                                  const SequenceLaunch& on);
int64_t ConvolutionBackwardBytes(const ConvolutionParams& p);
[[nodiscard]] cudaError_t LaunchConvolutionBackward(const ConvolutionParams& p,
                                                    const SequenceLaunch& on);

// Token by token, for any scan. The second is quicker on a dense float32 pool.
[[nodiscard]] cudaError_t LaunchRecurrentScan(const ScanParams& p, const SequenceLaunch& on);
[[nodiscard]] cudaError_t LaunchStepScan(const ScanParams& p, const SequenceLaunch& on);
int64_t RecurrentBackwardBytes(const ScanParams& p);
[[nodiscard]] cudaError_t LaunchRecurrentBackward(const ScanParams& p, const SequenceLaunch& on);

// For the prompts of a selective scan.
bool FitsPipelinedScan(const ScanParams& p);
[[nodiscard]] cudaError_t LaunchPipelinedScan(const ScanParams& p, const SequenceLaunch& on);

// On the tensor cores of sm_80 and later, for ssd_scan and the delta rule.
bool FitsChunkedScan(const ScanParams& p);
int ChunkedScanSharedBytes(const ScanParams& p);
int64_t ChunkedScanBytes(const ScanParams& p);
[[nodiscard]] cudaError_t LaunchChunkedScan(const ScanParams& p, const SequenceLaunch& on);
int ChunkedBackwardSharedBytes(const ScanParams& p);
int64_t ChunkedBackwardBytes(const ScanParams& p);
[[nodiscard]] cudaError_t LaunchChunkedBackward(const ScanParams& p, const SequenceLaunch& on);

[[nodiscard]] cudaError_t LaunchMix(const MixParams& p, cudaStream_t stream);
bool FitsVectorMix(const MixParams& p);
[[nodiscard]] cudaError_t LaunchVectorMix(const MixParams& p, cudaStream_t stream);
int64_t StreamDotBytes(const StreamDotParams& p);
[[nodiscard]] cudaError_t LaunchStreamDots(const StreamDotParams& p, void* workspace,
                                           cudaStream_t stream);

inline constexpr int kMostSinkhornSize = 32;
int64_t SinkhornBytes(const SinkhornParams& p);
[[nodiscard]] cudaError_t LaunchSinkhorn(const SinkhornParams& p, void* workspace,
                                         cudaStream_t stream);
int64_t StreamGateBytes(const StreamGateParams& p);

// `tensor_cores` allows those of sm_80 and later.
[[nodiscard]] cudaError_t LaunchStreamGates(const StreamGateParams& p, bool tensor_cores,
                                            void* workspace, cudaStream_t stream);

}  // namespace kernelserve
