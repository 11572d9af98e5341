// The kernels for q, k and v in float8, whose weights are float16 or, by choice, float8 too.
#include "kernels/cuda/attention/sm90/forward.cuh"

namespace kernelserve::hopper {
namespace {

constexpr Tuning kHalfWeights{.head_dim = 128,
                              .value_dim = 128,
                              .keys = 128,
                              .stages = 4,
                              .queries_in_registers = true,
                              .overlap = Overlap::kSpareWeights};
constexpr Tuning kFloat8Weights{
    .head_dim = 128, .value_dim = kTransposedTile, .keys = kTransposedTile, .stages = 4};

}  // namespace

cudaError_t LaunchFloat8Forward(const Launch& launch) {
  return HasFloat8Weights(launch.p)
             ? LaunchForward<Layout<__nv_fp8_e4m3, __nv_fp8_e4m3, kFloat8Weights>>(launch)
             : LaunchForward<Layout<__nv_fp8_e4m3, __half, kHalfWeights>>(launch);
}

}  // namespace kernelserve::hopper
