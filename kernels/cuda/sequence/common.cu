// The kernels that run before and after those of the sequence ops.
#include "kernels/cuda/sequence/common.cuh"

namespace kernelserve {
namespace sequence {
namespace {

// Block 0 checks, and the others clear.
__global__ void Check(const __grid_constant__ Sequences sequences,
                      const __grid_constant__ TokenTensors outputs, int* refused, int* owners,
                      ErrorRecord* errors) {
  TriggerAndSync();
  if (blockIdx.x == 0) {
    const int any_fault = __syncthreads_or(!sequences.Check(BlockTeam(), owners, *errors));
    if (threadIdx.x == 0) *refused = any_fault;
    return;
  }
  const int64_t used = max(sequences.Start(sequences.count), 0);
  for (int64_t row = used + blockIdx.x - 1; row < sequences.tokens; row += gridDim.x - 1) {
    for (const auto& [view, heads, channels] : outputs) {
      for (int i = threadIdx.x; view.present() && i < heads * channels; i += blockDim.x)
        Store(view, view.Offset(0, i / channels, row) + i % channels * view.channel_stride, 0);
    }
  }
}

__global__ void StoreSums(const __grid_constant__ Sums sums) {
  TriggerAndSync();
  const auto& [view, heads, channels] = sums.to;
  ForEachThreadItem(sums.size(), [&](int64_t item) {
    const int64_t row = item / (heads * channels);
    const auto in_row = static_cast<int>(item - row * (heads * channels));
    Store(view,
          view.Offset(row / sums.tokens, in_row / channels, row % sums.tokens) +
              in_row % channels * view.channel_stride,
          sums.data[item]);
  });
}

}  // namespace

cudaError_t LaunchStoreSums(std::initializer_list<Sums> all, cudaStream_t stream) {
  for (const Sums& sums : all) {
    if (sums.size() == 0) continue;
    if (const cudaError_t error =
            Launch(StoreSums, ThreadLoopGrid(sums.size()), kThreadLoopThreads, stream, sums))
      return error;
  }
  return cudaSuccess;
}

}  // namespace sequence

cudaError_t LaunchSequenceCheck(const Sequences& sequences, const TokenTensors& outputs,
                                int* refused, int* owners, ErrorRecord* errors,
                                cudaStream_t stream) {
  constexpr int kMostClearingBlocks = 64;
  const int clearing = sequences.packed() ? std::min(sequences.tokens, kMostClearingBlocks) : 0;
  return sequence::Launch(sequence::Check, 1 + clearing, kThreadLoopThreads, stream, sequences,
                          outputs, refused, owners, errors);
}

}  // namespace kernelserve
