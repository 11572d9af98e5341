// Finds quantisation's scales, before the elementwise kernels divide by them.
#include "kernels/common/elementwise/ranges.h"
#include "kernels/cuda/elementwise/quantize_rows.h"
#include "kernels/cuda/elementwise/vector_runs.cuh"

namespace kernelserve {
namespace {

__global__ void SetScales(const __grid_constant__ QuantizeParams p, int64_t runs, bool clear) {
  TriggerAndSync();
  ForEachThreadItem(runs, [&](int64_t run) { p.SetScales(run, clear); });
}

// Most runs raise nothing, and a read is far cheaper than a contended atomic.
__device__ __forceinline__ void Raise(uint32_t* so_far, uint32_t largest) {
  if (largest > __ldcg(so_far)) atomicMax(so_far, largest);
}

__global__ void FindLargest(const __grid_constant__ QuantizeParams p, int64_t runs) {
  TriggerAndSync();
  ForEachThreadItem(runs, [&](int64_t run) {
    const auto place = p.divide.loop.Locate<2>(run);
    Raise(p.LargestSoFar(place), p.LargestIn(place));
  });
}

// Like FindLargest, but lanes that share a scale first agree on the largest.
__global__ void __launch_bounds__(kThreadLoopThreads)
    FindLargestInVectors(const __grid_constant__ VectorLoop loop, uint32_t runs) {
  using Io = EightElements;
  const StridedView& x = loop.inputs[0];
  TriggerAndSync();
  Io::Raw raw[kRunsAtOnce];
  int64_t scale[kRunsAtOnce];
#pragma unroll
  for (int turn = 0; turn < kRunsAtOnce; ++turn) {
    const auto place = loop.Locate<2>(min(RunOfThread(turn), runs - 1));
    scale[turn] = loop.Offset(place, StridedLoop::kScales);
    raw[turn] = Io::Load(x.dtype, x.data, place.inputs[0] + place.column);
  }
#pragma unroll
  for (int turn = 0; turn < kRunsAtOnce; ++turn) {
    uint32_t largest = 0;
    for (const float value : Io::Widen(x.dtype, raw[turn]))
      largest = max(largest, __float_as_uint(value) & 0x7FFFFFFF);
    // Matching is slow, and most warps lie under one scale.
    const bool has_one =
        __all_sync(kWholeWarp, scale[turn] == __shfl_sync(kWholeWarp, scale[turn], 0));
    const unsigned sharers = has_one ? kWholeWarp : __match_any_sync(kWholeWarp, scale[turn]);
#if __CUDA_ARCH__ >= 800
    largest = __reduce_max_sync(sharers, largest);
    if (WarpTeam::lane() != __ffs(sharers) - 1) continue;
#else
    static_cast<void>(sharers);
#endif
    Raise(static_cast<uint32_t*>(loop.inputs[StridedLoop::kScales].data) + scale[turn], largest);
  }
}

enum class RangeStep : uint8_t { kClear, kWiden, kFinish };

__global__ void FindRanges(const __grid_constant__ QuantizeParams p, int64_t runs, RangeStep step) {
  TriggerAndSync();
  ForEachThreadItem(runs, [&](int64_t run) {
    step == RangeStep::kWiden
        ? WidenRanges(p, run, [](uint32_t* word, uint32_t bits) { Raise(word, bits); })
        : SetRanges(p, run, step == RangeStep::kClear);
  });
}

cudaError_t LaunchFindRanges(const QuantizeParams& p, cudaStream_t stream) {
  for (const RangeStep step : {RangeStep::kClear, RangeStep::kWiden, RangeStep::kFinish}) {
    const int64_t runs = (step == RangeStep::kWiden ? p.divide.loop : p.scales).Runs();
    if (const cudaError_t error = LaunchDependent(FindRanges, ThreadLoopGrid(runs),
                                                  kThreadLoopThreads, stream, p, runs, step))
      return error;
  }
  return cudaSuccess;
}

}  // namespace

bool FitsVectors(const QuantizeParams& p) {
  return FitsVectors(p.divide) && HasAlignedRuns(p.divide.loop.inputs[0]);
}

cudaError_t LaunchSmall(const QuantizeParams& p, const SmallLaunch& launch) {
  if (const auto rows = AsRows(p); rows && launch.vectors)
    return LaunchQuantizeRows(*rows, launch.stream);
  const auto set_scales = [&](bool clear) {
    return LaunchDependent(SetScales, ThreadLoopGrid(p.scales.Runs()), kThreadLoopThreads,
                           launch.stream, p, p.scales.Runs(), clear);
  };
  if (p.limit != 0) {
    if (const cudaError_t error = set_scales(/*clear=*/true)) return error;
    const int64_t runs = p.divide.loop.Runs();
    if (const cudaError_t error =
            launch.vectors && runs > 0
                ? LaunchDependent(FindLargestInVectors, VectorGrid(runs), kThreadLoopThreads,
                                  launch.stream, VectorLoop(p.divide.loop), runs)
                : LaunchDependent(FindLargest, ThreadLoopGrid(runs), kThreadLoopThreads,
                                  launch.stream, p, runs)) {
      return error;
    }
    if (const cudaError_t error = set_scales(/*clear=*/false)) return error;
  }
  if (p.range.most != 0) {
    if (const cudaError_t error = LaunchFindRanges(p, launch.stream)) return error;
  }
  return LaunchSmall(p.divide, launch);
}

}  // namespace kernelserve
