#include <utility>

#include "kernels/cuda/gemm/sm90/dense/kernel.cuh"
#include "kernels/cuda/primitives/sm90/tensor_map.h"

namespace kernelserve {
namespace hopper::dense {
namespace {

constexpr int kMostGridRows = 65535;

bool HasAlignedFours(const MatrixView& view) {
  return view.column_stride == 1 && view.row_stride % 4 == 0 &&
         reinterpret_cast<uintptr_t>(view.data) % (ElementBits(view.dtype) / 2) == 0;
}

SigmoidWeighting WeightingOf(Activation activation) {
  constexpr float kTwiceRootOfTwoOverPi = 1.59576912F;
  if (activation == Activation::kSilu) return {1, 0};
  if (activation == Activation::kGeluTanh)
    return {kTwiceRootOfTwoOverPi, 0.044715F * kTwiceRootOfTwoOverPi};
  return {};
}

cudaError_t EncodeMaps(Job& job, DenseTile tile) {
  const GroupedParams& groups = job.params.product;
  const GemmParams& p = groups.gemm;
  const int m = static_cast<int>(p.m), n = static_cast<int>(p.n), k = static_cast<int>(p.k);
  const HeadsView weight{.data = p.b.data,
                         .dtype = p.b.dtype,
                         .head_stride = p.b.batch_strides[0],
                         .token_stride = p.b.column_stride};
  const cudaError_t error = EncodeTensorMap(job.weight_map, weight,
                                            {k, n, std::max(groups.experts, 1), 1}, tile.rows / 2);
  if (error != cudaSuccess || groups.gathers) return error;
  const HeadsView tokens{.data = p.a.data, .dtype = p.a.dtype, .token_stride = p.a.row_stride};
  job.last_tokens = groups.experts > 0 ? std::min(m, tile.tokens / 4) : (m - 1) % tile.tokens + 1;
  if (const cudaError_t of_last =
          EncodeTensorMap(job.last_token_map, tokens, {k, m, 1, 1}, job.last_tokens))
    return of_last;
  return EncodeTensorMap(job.token_map, tokens, {k, m, 1, 1}, tile.tokens);
}

// Returns its size.
template <typename S>
int LayOutSharedMemory(Job& job) {
  constexpr int kTailBytes = sizeof(typename S::Tail);
  constexpr int kGroupBytes = sizeof(GroupStart);
  static_assert(3 * (S::kStageBytes + S::kScaleBytes) + kTailBytes +
                    (kMostDenseExperts + 1) * kGroupBytes <=
                S::kSharedBytes);
  static_assert(3 * S::kStageBytes >= kMostDenseSlots / 8);
  const int after_ring = kTailBytes + (job.params.product.experts + 1) * kGroupBytes;
  const int each = S::kStageBytes + (job.scales_blocks ? S::kScaleBytes : 0);
  job.stages = std::min((S::kSharedBytes - after_ring) / each, kMostStages);
  job.scales_offset = job.stages * S::kStageBytes;
  job.tail_offset = job.stages * each;
  job.groups_offset = job.tail_offset + kTailBytes;
  job.ring_tokens = job.scales_offset / S::kPitchBytes / kChunkTokens * kChunkTokens;
  return job.tail_offset + after_ring;
}

template <typename S>
cudaError_t Launch(Job& job, const DenseTiling& tiling, cudaStream_t stream) {
  const GroupedParams& groups = job.params.product;
  const int m = static_cast<int>(groups.gemm.m);
  job.column_tiles = CeilDiv(job.width, job.params.gates ? S::kRows / 2 : S::kRows);
  job.token_tiles =
      groups.experts > 0 ? std::min(m, m / S::kTokens + groups.experts) : CeilDiv(m, S::kTokens);
  job.reads_weights_once = m <= S::kTokens * std::max(groups.experts, 1);
  job.steps = CeilDiv(static_cast<int>(groups.gemm.k), S::kDepth);
  const int64_t items = int64_t{job.token_tiles} * job.column_tiles;
  if (items > INT32_MAX / 2) return cudaErrorInvalidConfiguration;
  job.splits = items <= kMostGridRows ? tiling.splits : 1;
  job.steps_per_split = CeilDiv(job.steps, job.splits);
  const int shared_bytes = LayOutSharedMemory<S>(job);
  if (const cudaError_t error = cudaFuncSetAttribute(
          Gemm<S>, cudaFuncAttributeMaxDynamicSharedMemorySize, S::kSharedBytes))
    return error;

  // As few blocks as finish in the same number of turns.
  const int64_t turns = job.splits > 1 ? 1 : CeilDiv<int64_t>(items, tiling.blocks);
  cudaLaunchAttribute attributes[] = {{.id = cudaLaunchAttributeProgrammaticStreamSerialization},
                                      {.id = cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {static_cast<unsigned>(job.splits), 1, 1};
  const int64_t blocks =
      groups.experts > 0 && turns > 1 ? tiling.blocks : CeilDiv<int64_t>(items, turns);
  const cudaLaunchConfig_t config{.gridDim = dim3(job.splits, blocks),
                                  .blockDim = dim3(kThreads),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes),
                                  .stream = stream,
                                  .attrs = attributes,
                                  .numAttrs = job.splits > 1 ? 2U : 1U};
  return cudaLaunchKernelEx(&config, Gemm<S>, job);
}

template <typename T, const auto& kTiles, size_t kIndex = 0>
cudaError_t LaunchTile(Job& job, const DenseTiling& tiling, cudaStream_t stream) {
  if constexpr (kIndex == kTiles.size()) {
    return cudaErrorInvalidValue;
  } else {
    constexpr DenseTile kTile = kTiles[kIndex];
    return tiling.tile == kTile ? Launch<Shape<T, kTile.tokens, kTile.rows>>(job, tiling, stream)
                                : LaunchTile<T, kTiles, kIndex + 1>(job, tiling, stream);
  }
}

}  // namespace
}  // namespace hopper::dense

cudaError_t LaunchDenseGemm(const DenseGemmParams& params, const DenseTiling& tiling,
                            cudaStream_t stream) {
  using namespace hopper::dense;
  const GemmParams& p = params.product.gemm;
  Job job{.params = params,
          .activation = WeightingOf(params.gates ? params.gate : p.activation),
          .width = static_cast<int>(params.gates ? p.n / 2 : p.n),
          .scales_blocks = p.a_scale.varies_with_k() || p.b_scale.varies_with_k(),
          .has_factors =
              p.a_scale.present() || p.b_scale.present() || p.bias.present() || p.alpha != 1};
  job.stores_vectors =
      job.width % 4 == 0 && HasAlignedFours(p.out) && (p.c.data == nullptr || HasAlignedFours(p.c));
  const bool is_float8 = IsFloat8(p.a.dtype);
  job.is_usual = p.out.dtype == (is_float8 ? DType::kBFloat16 : p.a.dtype) &&
                 p.activation == Activation::kNone &&
                 (is_float8 || (!job.has_factors && !p.c.present()));
  if (const cudaError_t error = EncodeMaps(job, tiling.tile)) return error;
  if (p.a.dtype == DType::kFloat8E4M3)
    return LaunchTile<__nv_fp8_e4m3, kFloat8Tiles>(job, tiling, stream);
  return p.a.dtype == DType::kFloat16 ? LaunchTile<__half, kHalfTiles>(job, tiling, stream)
                                      : LaunchTile<__nv_bfloat16, kHalfTiles>(job, tiling, stream);
}

}  // namespace kernelserve
