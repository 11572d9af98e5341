// Rotary position embedding. A block takes a token, and works out its angles once for all heads.
// With few tokens each block checks all the indices, which saves a launch.
#include "kernels/cuda/early_start.cuh"
#include "kernels/cuda/eight_elements.cuh"
#include "kernels/cuda/small/launch.h"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/warm_parameters.cuh"

namespace kernelserve {
namespace {

constexpr int kThreads = 256, kCheckThreads = 1024;

__global__ void CheckIndices(const __grid_constant__ RopeParams p, int* sound,
                             ErrorRecord* errors) {
  TakeTurnInStream();
  const int all = __syncthreads_and(p.Check(threadIdx.x, kCheckThreads, *errors));
  if (threadIdx.x == 0) *sound = all;
}

template <typename Io>
__global__ void __launch_bounds__(kThreads)
    Rotate(const __grid_constant__ RopeParams p, const int* sound, ErrorRecord* errors) {
  __shared__ float turns[kMostRotaryChannels];
  LetNextKernelStart();
  WarmParameters(p);
  AwaitLastKernel();
  if (sound != nullptr ? *sound == 0
                       : !__syncthreads_and(p.Check(threadIdx.x, blockDim.x, *errors)))
    return;
  for (int64_t item = blockIdx.x; item < p.Items(); item += gridDim.x)
    TokenRotator<Io, BlockTeam>(p, item, {}, turns).Run();
}

bool HasAlignedChannels(const HeadsView& view) {
  return !view.present() ||
         (view.channel_stride == 1 && reinterpret_cast<uintptr_t>(view.data) % 16 == 0 &&
          (view.batch_stride | view.head_stride | view.token_stride | view.run_stride) % 8 == 0);
}

}  // namespace

bool FitsVectors(const RopeParams& p) {
  const AppendKvParams& append = p.append;
  return (p.pairs | p.head_dim | append.value_dim) % 8 == 0 &&
         std::ranges::all_of(
             std::array{p.x, p.out, p.k_out, append.k, append.v, append.k_cache, append.v_cache},
             HasAlignedChannels);
}

cudaError_t LaunchSmall(const RopeParams& p, const SmallLaunch& launch) {
  const bool checks_apart =
      (p.cos.present() || p.appends()) && std::max<int64_t>(p.Items(), p.append.batch) > kThreads;
  if (checks_apart) {
    const cudaError_t error =
        LaunchEarly(CheckIndices, 1, kCheckThreads, launch.stream, p, launch.flag, launch.errors);
    if (error != cudaSuccess) return error;
  }
  // With many tokens, smaller blocks keep more of them in flight while the angles are found.
  return LaunchEarly(launch.vectors ? Rotate<EightElements> : Rotate<SingleElements>,
                     LoopingGrid(std::max<int64_t>(p.Items(), 1)),
                     p.Items() > 1024 ? kThreads / 4 : kThreads, launch.stream, p,
                     checks_apart ? launch.flag : nullptr, launch.errors);
}

}  // namespace kernelserve
