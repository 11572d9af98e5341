// Gathers along one axis: in runs of 8 elements that share an index, or element by element.
#include "kernels/common/params/gather_params.h"
#include "kernels/cuda/elementwise/vector_runs.cuh"

namespace kernelserve {
namespace {

__global__ void GatherElements(const __grid_constant__ GatherParams p, int64_t runs,
                               ErrorRecord* errors) {
  TriggerAndSync();
  ForEachThreadItem(runs, [&](int64_t run) { p.Do(run, *errors); });
}

__global__ void __launch_bounds__(kThreadLoopThreads)
    GatherVectors(const __grid_constant__ GatherParams p, uint32_t runs, ErrorRecord* errors) {
  using Io = EightElements;
  const StridedLoop& loop = p.loop;
  TriggerAndSync();
  Io::Raw raw[kRunsAtOnce] = {};
  int64_t to[kRunsAtOnce];
  bool wanted[kRunsAtOnce];
#pragma unroll
  for (int turn = 0; turn < kRunsAtOnce; ++turn) {
    const auto place = loop.Locate<2>(RunOfThread(turn));
    int64_t from = place.inputs[0] + place.column;
    to[turn] = place.out + place.column;
    wanted[turn] = RunOfThread(turn) < runs && p.Follow(place.inputs[1], from, *errors);
    if (wanted[turn]) raw[turn] = Io::Load(loop.out.dtype, loop.inputs[0].data, from);
  }
#pragma unroll
  for (int turn = 0; turn < kRunsAtOnce; ++turn) {
    if (wanted[turn]) Io::StoreRaw(loop.out.dtype, loop.out.data, to[turn], raw[turn]);
  }
}

}  // namespace

bool FitsVectors(const GatherParams& p) {
  return !p.packed.present() && HasWholeRuns(p.loop) && HasAlignedRuns(p.loop.inputs[0]) &&
         p.loop.IsOnePerRun(1) && p.stride % StridedLoop::kRun == 0 &&
         ElementBits(p.loop.out.dtype) <= 32;
}

cudaError_t LaunchSmall(const GatherParams& p, const SmallLaunch& launch) {
  const int64_t runs = p.loop.Runs();
  return launch.vectors ? LaunchDependent(GatherVectors, VectorGrid(runs), kThreadLoopThreads,
                                          launch.stream, p, runs, launch.errors)
                        : LaunchDependent(GatherElements, ThreadLoopGrid(runs), kThreadLoopThreads,
                                          launch.stream, p, runs, launch.errors);
}

}  // namespace kernelserve
