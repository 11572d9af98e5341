#include "kernels/cuda/attention/sm90/launch.h"
#include "kernels/cuda/attention/sm90/stages.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {

cudaError_t LaunchHopperAttention(const AttentionParams& params, const hopper::Plan& plan,
                                  const hopper::Scratch& scratch, ErrorRecord* errors,
                                  const LaunchContext& context) {
  const hopper::Launch launch{params, plan, scratch, context};
  cudaError_t error = scratch.planned == nullptr
                          ? cudaSuccess
                          : LaunchPlanSequences(params, scratch.planned, errors, context.stream);
  const auto then = [&](bool needed, cudaError_t (*stage)(const hopper::Launch&)) {
    if (needed && error == cudaSuccess) error = stage(launch);
  };
  const bool is_general = hopper::HasRareOptions(params) || plan.splits();
  then(plan.gathers() || plan.shares, hopper::LaunchRoute);
  then(plan.gathers(), hopper::LaunchGather);
  then(plan.group > 1, hopper::LaunchPackQueries);
  then(scratch.mask.tiles() > 0, hopper::LaunchMaskBits);
  then(true, is_general ? hopper::LaunchGeneralForward : hopper::LaunchPlainForward);
  then(plan.splits(), hopper::LaunchMergeParts);
  return error;
}

}  // namespace kernelserve
