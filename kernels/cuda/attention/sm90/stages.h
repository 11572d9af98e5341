#pragma once

// The launches that make up attention on Hopper, in their order. plan.h says what each is for.
#include <cuda_runtime_api.h>

#include "kernels/cuda/attention/sm90/plan.h"
#include "kernels/cuda/launch_context.h"

namespace kernelserve::hopper {

struct Launch {
  const AttentionParams& p;
  const Plan& plan;
  const Scratch& scratch;
  const LaunchContext& context;
};

// Fills `own`, `decoded` and `gathered_ends` from `planned`.
[[nodiscard]] cudaError_t LaunchRoute(const Launch& launch);

[[nodiscard]] cudaError_t LaunchGather(const Launch& launch);
[[nodiscard]] cudaError_t LaunchPackQueries(const Launch& launch);
[[nodiscard]] cudaError_t LaunchMaskBits(const Launch& launch);

// One of the first two, which begins with the third.
[[nodiscard]] cudaError_t LaunchPlainForward(const Launch& launch);
[[nodiscard]] cudaError_t LaunchGeneralForward(const Launch& launch);
[[nodiscard]] cudaError_t LaunchPlanTurns(const Launch& launch, int tile_rows);

[[nodiscard]] cudaError_t LaunchMergeParts(const Launch& launch);

// Where a sequence's gathered keys start: the first tile that any of its queries reads.
KS_HOST_DEVICE int FirstGatheredKey(const Sequence& s) {
  return s.prefix > 0 ? 0 : std::min(s.KeyBegin(0), +s.kv.length) / kGeneralTile * kGeneralTile;
}

}  // namespace kernelserve::hopper
