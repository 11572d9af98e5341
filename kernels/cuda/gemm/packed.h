#pragma once

// The kernels for weights whose codes have 2 to 8 bits. Each takes what launch.h's kernels for
// 16-bit weights take, with a weight that HasCodec. A gate needs n to be a multiple of 16.
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/gemm/launch.h"

namespace kernelserve {

inline bool IsDecoded(const GemmParams& p) {
  return p.packed.present() && p.packed.layout.bits() < 16;
}

// Writes the weight in `to`'s dtype, float16 or bfloat16, in rows padded to a multiple of 8.
// In float16, each row is divided by its factor.
[[nodiscard]] cudaError_t LaunchDecodeWeight(const PackedView& weight, const MatrixView& to,
                                             cudaStream_t stream);

// For up to kStreamingRows rows in a tile, on sm_80 and later.
struct StreamingPlan {
  int warps = 0;
  int blocks = 0;  // For each tile of rows.
  int ring_offset = 0, sums_offset = 0, tokens_offset = 0, shared_bytes = 0;
  bool starts_early = false;  // Whether it fits beside the last kernel's block.
  bool fits = false;          // In shared memory, with every token if there is a norm.
};
StreamingPlan PlanPackedStreaming(const FusedGemmParams& params, const RowTiles& tiles, int warps,
                                  bool grouped, int multiprocessors,
                                  int64_t shared_memory_per_block);
[[nodiscard]] cudaError_t LaunchPackedStreaming(const FusedGemmParams& params,
                                                const RowTiles& tiles, const StreamingPlan& plan,
                                                cudaStream_t stream);

// For any number of rows, on sm_90 alone, with no norm. Blocks take whole tiles in turn. The tiles
// that are left after the last full round may be shared out along k instead.
inline constexpr int kPackedTileRows = 128;

constexpr int PackedTileWidth(int64_t rows) {
  return rows <= 16 ? 16 : rows <= 32 ? 32 : rows <= 64 ? 64 : kPackedTileRows;
}

struct TilePlan {
  int weight_rows = 128;  // Of a tile: 128 or 256.
  int blocks = 0;
  int whole_tiles = 0, shared_tiles = 0;
  int shared_steps = 0;  // Of 128 columns, for each block; no more than a tile has.

  int64_t PartialFloats(int tile_height) const {
    return shared_tiles == 0 ? 0 : int64_t{blocks + shared_tiles} * tile_height * weight_rows;
  }
};

// Whether out, c and bias can be moved 8 elements at a time. A gate needs that.
inline bool FinishesInRuns(const FusedGemmParams& params) {
  const GemmParams& p = params.gemm;
  const auto in_runs = [](const MatrixView& view, int64_t other_stride) {
    return view.column_stride == 1 && other_stride % 8 == 0 &&
           reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
  };
  return p.n % (params.gates ? 16 : 8) == 0 && in_runs(p.out, p.out.row_stride) &&
         (!p.c.present() || in_runs(p.c, p.c.row_stride)) &&
         (!p.bias.present() || in_runs(p.bias, p.bias.batch_strides[0]));
}

[[nodiscard]] cudaError_t LaunchPackedTiles(const FusedGemmParams& params, const RowTiles& tiles,
                                            const TilePlan& plan, float* partials,
                                            cudaStream_t stream);

}  // namespace kernelserve
