#include "kernels/cuda/gemm/sm90/packed_tiles.cuh"
#include "kernels/cuda/primitives/sm90/map_of_boxes.h"

namespace kernelserve {
namespace hopper::packed {
namespace {

constexpr int kBlockSharedBytes = 227 << 10, kFinishThreads = 128;

// Adds up the parts of the shared tiles. A thread takes 8 rows of the weight for one token.
__global__ void __launch_bounds__(kFinishThreads)
    FinishSharedTiles(const __grid_constant__ Problem problem) {
  using Io = EightElements;
  const TilePlan& plan = problem.plan;
  TriggerDependentLaunch();
  const int shared = blockIdx.y, runs = plan.weight_rows / Io::kWidth;
  const int token = (blockIdx.x * kFinishThreads + threadIdx.x) / runs, run = threadIdx.x % runs;
  const Tile tile = TileAt(problem, plan.whole_tiles + shared);
  const int first_block = shared * problem.steps / plan.shared_steps;
  const int parts = token < tile.tokens.count
                        ? ((shared + 1) * problem.steps - 1) / plan.shared_steps + 1 - first_block
                        : 0;
  const int64_t stride = int64_t{problem.tiles.height} * plan.weight_rows;
  const int64_t first =
      (first_block + shared) * stride + token * plan.weight_rows + run * Io::kWidth;
  WarmParameters(problem);
  GridDependencySync();

  constexpr int kAtOnce = 4;
  Io::Values sums = {};
#pragma unroll 1
  for (int some = 0; some < parts; some += kAtOnce) {
    Io::Raw raw[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (some + i < parts)
        raw[i] = Io::Load(DType::kFloat32, problem.partials, first + (some + i) * stride);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * Io::kWidth; ++i)
      sums[i % Io::kWidth] += Io::Widen(DType::kFloat32, raw[i / Io::kWidth])[i % Io::kWidth];
  }
  Finish(problem, tile, token, run / 2, sums);
}

// A box has the tile's rows. With a gate, it takes half of them from each half of the weight.
cudaError_t EncodeMaps(Job& job) {
  const GemmParams& p = job.problem.fused.gemm;
  const PackedView& weight = p.packed;
  const WeightLayout& layout = weight.layout;
  const int halves = job.problem.fused.gates ? 2 : 1,
            box_rows = job.problem.plan.weight_rows / halves;
  const int64_t rows = p.n / halves, experts = layout.matrices();

  const int64_t row_words = weight.row_bytes / 4;
  cudaError_t error =
      layout.in_cells()
          ? EncodeMapOfBoxes(
                job.code_map, weight.codes, DType::kInt32,
                {{kBandRows * row_words, 1, job.band_bytes / 4},
                 {CeilDiv<int64_t>(rows, kBandRows), kBandRows * row_words, box_rows / kBandRows},
                 {halves, rows * row_words, halves},
                 {experts, weight.matrix_bytes / 4}})
          : EncodeMapOfBoxes(job.code_map, weight.codes, DType::kInt8,
                             {{p.k, 1, kWeightBlock},
                              {rows, weight.row_bytes, box_rows},
                              {halves, rows * weight.row_bytes, halves},
                              {experts, weight.matrix_bytes}});
  const auto encode_words = [&](CUtensorMap& map, uint32_t* words, int64_t count, int in_stage) {
    if (error != cudaSuccess || in_stage == 0) return;
    error = EncodeMapOfBoxes(map, words, DType::kInt32,
                             {{rows, 1, box_rows},
                              {halves, rows, halves},
                              {count, layout.padded_n(), in_stage},
                              {experts, count * layout.padded_n()}});
  };
  encode_words(job.record_map, weight.records, layout.spans, job.reading.record_rows);
  encode_words(job.extra_map, weight.extras, layout.extras(), job.reading.extra_rows);

  const HeadsView tokens{.data = p.a.data, .dtype = p.a.dtype, .token_stride = p.a.row_stride};
  const RowTiles& tiles = job.problem.tiles;
  for (int i = 0; i <= WidthIndex(tiles.height) && error == cudaSuccess; ++i) {
    const bool used = tiles.table != nullptr || i == WidthIndex(tiles.height) ||
                      i == WidthIndex(tiles.At(tiles.most - 1, p.m).count);
    if (used)
      error = EncodeTensorMap(job.token_maps[i], tokens,
                              {static_cast<int>(p.k), static_cast<int>(p.m), 1, 1}, 16 << i);
  }
  return error;
}

void LayOutSharedMemory(Job& job) {
  const Problem& problem = job.problem;
  const int rows = problem.plan.weight_rows;
  job.teams = rows == 128 ? 2 : 1;
  job.band_bytes = kWeightBlock * problem.fused.gemm.packed.layout.bits();
  job.lower_rows = problem.fused.gates ? rows / 2 : kBandRows;
  job.code_bytes = rows / kBandRows * job.band_bytes;
  job.panel_bytes = PackedTileWidth(problem.tiles.height) * 128;
  job.stage_bytes = job.code_bytes + 2 * job.panel_bytes;
  job.record_bytes = (job.reading.record_rows + job.reading.extra_rows) * rows * 4;
  const int each = job.stage_bytes + job.record_bytes;
  job.stages = std::min((kBlockSharedBytes - static_cast<int>(sizeof(Tail))) / each, kMostStages);
  job.stages -= job.stages % job.teams;  // Each stage belongs to one team.
  job.records_offset = job.stages * job.stage_bytes;
  job.tail_offset = job.stages * each;
}

}  // namespace
}  // namespace hopper::packed

cudaError_t LaunchPackedTiles(const FusedGemmParams& params, const RowTiles& tiles,
                              const TilePlan& plan, float* partials, cudaStream_t stream) {
  using namespace hopper::packed;
  const GemmParams& p = params.gemm;
  Job job{.reading = codec::Reading::Of(p.packed.layout),
          .problem = {.fused = params,
                      .alpha = p.alpha,
                      .tiles = tiles,
                      .plan = plan,
                      .weight_tiles = CeilDiv(static_cast<int>(p.n), plan.weight_rows),
                      .steps = CeilDiv(static_cast<int>(p.k), kWeightBlock),
                      .partials = partials,

                      .in_runs = FinishesInRuns(params)}};
  job.problem.fused.gemm.alpha = 1;
  job.problem.has_epilogue = job.problem.fused.gemm.HasEpilogue();
  LayOutSharedMemory(job);
  if (const cudaError_t error = EncodeMaps(job)) return error;
  const cudaError_t error =
      codec::Dispatch(p.a.dtype, p.packed.layout, [&]<typename T, typename Codec>() {
        return LaunchDependent(
            IsWide(tiles) ? Gemm<T, Codec, true> : Gemm<T, Codec, false>, plan.blocks,
            {kThreads, job.tail_offset + static_cast<int>(sizeof(Tail))}, stream, job);
      });
  if (error != cudaSuccess || plan.shared_tiles == 0) return error;
  const dim3 grid(CeilDiv(tiles.height * plan.weight_rows / EightElements::kWidth, kFinishThreads),
                  plan.shared_tiles);
  return LaunchDependent(FinishSharedTiles, grid, kFinishThreads, stream, job.problem);
}

}  // namespace kernelserve
