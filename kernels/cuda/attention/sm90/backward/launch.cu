#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/attention/sm90/backward/arguments.h"
#include "kernels/cuda/primitives/sm90/tensor_map.h"
#include "kernels/cuda/primitives/team.cuh"

namespace kernelserve {
namespace hopper::backward {
namespace {

cudaError_t EncodeTensorMaps(Arguments& a) {
  const AttentionParams& p = a.b.forward;
  const int batches = p.cu_seqlens_q.present() ? 1 : p.batch;
  const auto of_queries = [&](CUtensorMap& map, const HeadsView& view, int channels) {
    return EncodeTensorMap(map, view, {channels, p.q_len, p.q_heads, batches}, kTileRows);
  };
  const auto of_keys = [&](CUtensorMap& map, const HeadsView& view, int channels) {
    return EncodeTensorMap(map, view, {channels, p.kv_len, p.kv_heads, batches}, kTileRows);
  };
  for (const cudaError_t error :
       {of_queries(a.q, p.q, p.head_dim), of_queries(a.out, p.out, p.value_dim),
        of_queries(a.dout, a.b.dout, p.value_dim), of_keys(a.k, p.k, p.head_dim),
        of_keys(a.v, p.v, p.value_dim)}) {
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

// A thread takes four channels of dk or dv, so the order of the sum is fixed.
template <typename T>
__global__ void AddParts(const __grid_constant__ AttentionBackwardParams b, const float4* sums,
                         int parts, int quads, int64_t items) {
  const AttentionParams& p = b.forward;
  ForEachThreadItem(items, [&](int64_t item) {
    const int64_t row = item / quads, token = row / p.kv_heads, batch = token / p.kv_len;
    const int quad = item - row * quads;
    float4 sum{};
#pragma unroll 4
    for (int part = 0; part < parts; ++part) {
      const float4 term = sums[(row * parts + part) * quads + quad];
      sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
    }
    const bool of_keys = quad * 4 < p.head_dim;
    const HeadsView& to = of_keys ? b.dk : b.dv;
    const int64_t offset = to.Offset(batch, row - token * p.kv_heads, token - batch * p.kv_len) +
                           quad * 4 - (of_keys ? 0 : p.head_dim);
    *reinterpret_cast<uint2*>(static_cast<T*>(to.data) + offset) = {Pack<T>(sum.x, sum.y),
                                                                    Pack<T>(sum.z, sum.w)};
  });
}

template <typename T>
cudaError_t LaunchGradients(const Arguments& a, const LaunchContext& context) {
  const AttentionParams& p = a.b.forward;
  const bool has_options =
      p.HasPerScoreOptions() || p.softcap != 0 || p.chunk != 0 || p.kv_start.present();
  const auto launch = has_options ? LaunchBothSides<T, true> : LaunchBothSides<T, false>;
  if (const cudaError_t error = launch(a, context)) return error;
  if (a.own.partial_sums == nullptr) return cudaSuccess;
  const int quads = (p.head_dim + p.value_dim) / 4;
  const int64_t items = CountKeyRows(p) * quads;
  AddParts<T><<<ThreadLoopGrid(items), kThreadLoopThreads, 0, context.stream>>>(
      a.b, reinterpret_cast<const float4*>(a.own.partial_sums), a.own.of_keys.parts, quads, items);
  return cudaGetLastError();
}

}  // namespace
}  // namespace hopper::backward

cudaError_t LaunchHopperAttentionBackward(const AttentionBackwardParams& params,
                                          BackwardScratch common,
                                          const hopper::backward::Scratch& own,
                                          const LaunchContext& context) {
  hopper::backward::Arguments a{.b = params, .common = common, .own = own};
  if (const cudaError_t error = hopper::backward::EncodeTensorMaps(a)) return error;
  if (const cudaError_t error = LaunchPlan(a, context)) return error;
  const auto launch = params.forward.q.dtype == DType::kFloat16
                          ? hopper::backward::LaunchGradients<__half>
                          : hopper::backward::LaunchGradients<__nv_bfloat16>;
  if (const cudaError_t error = launch(a, context)) return error;
  // These do it all again if an LSE was coarse, and give dsinks and dbias either way.
  common.is_redo = true;
  return LaunchFlashAttentionBackward(params, common, context.stream);
}

}  // namespace kernelserve
