// The kernels for attention with no rare options.
#include "kernels/cuda/attention/sm90/forward.cuh"

namespace kernelserve::hopper {
namespace {

// After a change here, look for "Performance Loss" in what ptxas -v prints: tiles that need too
// many registers still compile, but their products no longer overlap anything.
constexpr Tuning k64{
    .head_dim = 64, .value_dim = 64, .keys = 128, .stages = 4, .queries_in_registers = true};
constexpr Tuning k64Tall{.head_dim = 64, .value_dim = 64, .keys = 128, .consumers = 3, .stages = 4};
constexpr Tuning k128{.head_dim = 128,
                      .value_dim = 128,
                      .keys = 128,
                      .stages = 3,
                      .queries_in_registers = true,
                      .overlap = Overlap::kHalves};
constexpr Tuning k128Paged = [] {
  Tuning tuning = k128;
  tuning.pages_in_bands = true;
  return tuning;
}();
constexpr Tuning k128Float8{.head_dim = 128,
                            .value_dim = 128,
                            .keys = 128,
                            .stages = 4,
                            .queries_in_registers = true,
                            .overlap = Overlap::kSpareWeights};
constexpr Tuning k192And128{.head_dim = 192, .value_dim = 128, .keys = 128};
constexpr Tuning k256{.head_dim = 256, .value_dim = 256, .keys = 64};

// A third consumer gains about a fifth, unless its rows are padding or straddle a mask's blocks.
bool SuitsTallTiles(const AttentionParams& p) {
  const int queries = p.cu_seqlens_q.present() ? CeilDiv(p.q_len, p.batch) : p.q_len;
  return !p.block_mask.present() &&
         5 * RoundUp(queries, 3 * kGroupRows) < 6 * RoundUp(queries, 2 * kGroupRows);
}

bool SuitsBands(const AttentionParams& p) {
  return p.paging.present() && p.head_dim == k128Paged.head_dim &&
         p.value_dim == k128Paged.value_dim && CanMapPages(p.k, p.kv_heads) &&
         CanMapPages(p.v, p.kv_heads);
}

// A row's bits depend on the width of a tile but not on its height. So that every op is
// batch-invariant, only the height may depend on lengths, and not with Overlap::kHalves.
template <typename T>
cudaError_t LaunchForHeadSize(const Launch& launch) {
  const AttentionParams p = OnScratch(launch);
  const int channels = std::max(p.head_dim, p.value_dim);
  if (channels <= 64) {
    return SuitsTallTiles(p) ? LaunchForward<Layout<T, T, k64Tall>>(launch)
                             : LaunchForward<Layout<T, T, k64>>(launch);
  }
  if (SuitsBands(p)) return LaunchForward<Layout<T, T, k128Paged>>(launch);
  if (channels <= 128) return LaunchForward<Layout<T, T, k128>>(launch);
  if (p.head_dim <= 192 && p.value_dim <= 128)
    return LaunchForward<Layout<T, T, k192And128>>(launch);
  return LaunchForward<Layout<T, T, k256>>(launch);
}

}  // namespace

cudaError_t LaunchPlainForward(const Launch& launch) {
  const DType dtype = launch.p.q.dtype;
  if (dtype == DType::kFloat8E4M3)
    return LaunchForward<Layout<__nv_fp8_e4m3, __half, k128Float8>>(launch);
  return dtype == DType::kFloat16 ? LaunchForHeadSize<__half>(launch)
                                  : LaunchForHeadSize<__nv_bfloat16>(launch);
}

}  // namespace kernelserve::hopper
