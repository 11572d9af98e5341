#include "kernels/cuda/hopper/forward.cuh"
#include "kernels/cuda/hopper/widen.h"

namespace kernelserve {
namespace hopper {
namespace {

constexpr Tuning k64{.head_dim = 64, .value_dim = 64, .keys = 128};
constexpr Tuning k128{.head_dim = 128, .value_dim = 128, .keys = 128};
constexpr Tuning k192And128{
    .head_dim = 192, .value_dim = 128, .keys = 128, .queries_in_registers = false};
constexpr Tuning k256{.head_dim = 256, .value_dim = 256, .keys = 64, .queries_in_registers = false};

// Nothing here may depend on lengths or on the batch, which keeps every op batch-invariant.
template <typename T>
cudaError_t LaunchForHeadSize(const AttentionParams& p, const HopperScratch& scratch,
                              const LaunchContext& context) {
  const int channels = std::max(p.head_dim, p.value_dim);
  if (channels <= 64) return LaunchForward<Layout<T, T, k64>>(p, scratch, context);
  if (channels <= 128) return LaunchForward<Layout<T, T, k128>>(p, scratch, context);
  if (p.head_dim <= 192 && p.value_dim <= 128)
    return LaunchForward<Layout<T, T, k192And128>>(p, scratch, context);
  return LaunchForward<Layout<T, T, k256>>(p, scratch, context);
}

cudaError_t LaunchFloat8(AttentionParams p, const HopperScratch& scratch,
                         const LaunchContext& context) {
  if (const cudaError_t error =
          LaunchWiden(p.v, ExtentsOfKeys(p, p.value_dim), scratch.widened_values, context.stream))
    return error;
  return LaunchForward<Layout<__nv_fp8_e4m3, __half, k128>>(p, scratch, context);
}

}  // namespace
}  // namespace hopper

cudaError_t LaunchHopperAttention(const AttentionParams& params, const HopperScratch& scratch,
                                  const LaunchContext& context) {
  if (params.q.dtype == DType::kFloat8E4M3) return hopper::LaunchFloat8(params, scratch, context);
  return params.q.dtype == DType::kFloat16
             ? hopper::LaunchForHeadSize<__half>(params, scratch, context)
             : hopper::LaunchForHeadSize<__nv_bfloat16>(params, scratch, context);
}

}  // namespace kernelserve
