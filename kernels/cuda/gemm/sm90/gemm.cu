#include "kernels/cuda/gemm/sm90/gemm.cuh"
#include "kernels/cuda/primitives/sm90/tensor_map.h"

namespace kernelserve {
namespace hopper::gemm {
namespace {

constexpr int kBlockSharedBytes = 227 << 10;

template <typename S>
cudaError_t EncodeMaps(Job& job, int experts) {
  const GemmParams& p = job.p;
  const int m = static_cast<int>(p.m), n = static_cast<int>(p.n), k = static_cast<int>(p.k);
  const HeadsView weight{.data = job.weight.codes,
                         .dtype = p.a.dtype,
                         .head_stride = job.weight.matrix_bytes / 2,
                         .token_stride = job.weight.row_bytes / 2};
  cudaError_t error = S::kAlongN
                          ? EncodeTensorMap(job.weight_map, weight, {n, k, experts, 1}, kDepth)
                          : EncodeTensorMap(job.weight_map, weight, {k, n, experts, 1}, kRows);
  const HeadsView tokens{.data = p.a.data, .dtype = p.a.dtype, .token_stride = p.a.row_stride};
  for (int i = 0; i <= WidthIndex(job.tiles.height) && error == cudaSuccess; ++i)
    error = EncodeTensorMap(job.token_maps[i], tokens, {k, m, 1, 1}, Width(i));
  return error;
}

template <typename S>
cudaError_t Launch(Job& job, int experts, const LaunchContext& context) {
  if (const cudaError_t error = EncodeMaps<S>(job, experts)) return error;
  job.column_tiles = CeilDiv(static_cast<int>(job.p.n), kRows);
  job.steps = CeilDiv(static_cast<int>(job.p.k), kDepth);
  job.steps_per_split = CeilDiv(job.steps, job.splits);
  job.stage_bytes = kWeightBytes + Width(WidthIndex(job.tiles.height)) * 128;

  const int64_t items = int64_t{job.tiles.most} * job.column_tiles * job.splits;
  if (items > INT32_MAX) return cudaErrorInvalidConfiguration;
  const int blocks = static_cast<int>(std::min<int64_t>(items, context.multiprocessors));
  constexpr int kTailBytes = sizeof(Tail);
  job.stages = std::min((kBlockSharedBytes - kTailBytes) / job.stage_bytes, kMostStages);
  return LaunchDependent(Gemm<S>, blocks, {kThreads, job.stages * job.stage_bytes + kTailBytes},
                         context.stream, job);
}

}  // namespace
}  // namespace hopper::gemm

int HopperGemmBlockColumns(const GemmParams& /*params*/) { return hopper::gemm::kRows; }

cudaError_t LaunchHopperGemm(const GemmParams& p, const RowTiles& tiles, int experts, int splits,
                             float* partials, const LaunchContext& context) {
  using namespace hopper::gemm;
  Job job{.p = p, .weight = codec::WeightOf(p), .tiles = tiles, .splits = splits};
  if (splits > 1) {
    job.p = {
        .a = p.a,
        .out = {.data = partials, .dtype = DType::kFloat32, .row_stride = p.n, .column_stride = 1},
        .m = p.m,
        .n = p.n,
        .k = p.k};
    job.split_stride = p.m * p.n;
  }
  const MatrixView& out = job.p.out;
  job.has_epilogue = job.p.HasEpilogue();
  job.stores_runs = out.column_stride == 1 && (p.n | out.row_stride) % 8 == 0 &&
                    reinterpret_cast<uintptr_t>(out.data) % 16 == 0;
  const bool half = p.a.dtype == DType::kFloat16;
  const auto launch =
      p.packed.present() || p.b.row_stride == 1
          ? half ? Launch<Shape<__half, false>> : Launch<Shape<__nv_bfloat16, false>>
      : half ? Launch<Shape<__half, true>>
             : Launch<Shape<__nv_bfloat16, true>>;
  const cudaError_t error = launch(job, experts, context);
  return error != cudaSuccess || splits == 1
             ? error
             : LaunchGemmEpilogue(p, partials, splits, context.stream);
}

}  // namespace kernelserve
