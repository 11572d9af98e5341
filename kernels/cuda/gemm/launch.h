#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/common/params/gemm_params.h"
#include "kernels/common/params/moe_params.h"
#include "kernels/common/quant/packing.h"
#include "kernels/cuda/launch_context.h"

// Each function queues work on its stream, and never allocates or waits.
namespace kernelserve {

// How the rows of a product are cut up: evenly or, for a grouped one, by a table on the device.
struct RowTiles {
  int height = 0;
  int most = 0;
  RowTile* table = nullptr;
  int* count = nullptr;  // 0 after bad indices.

  static RowTiles Even(int64_t rows, int height) {
    return {static_cast<int>(std::min<int64_t>(height, rows)),
            static_cast<int>(CeilDiv<int64_t>(rows, height))};
  }
  KS_HOST_DEVICE int size() const { return table != nullptr ? *count : most; }
  KS_HOST_DEVICE RowTile At(int index, int64_t rows) const {
    if (table != nullptr) return table[index];
    return {0, index * height,
            static_cast<int>(std::min<int64_t>(+height, rows - int64_t{index} * height))};
  }
};

// Any dtypes, sizes and strides, without tensor cores. `tiles` is empty unless it has a table.
inline constexpr int kGenericGemmRows = 64;
[[nodiscard]] cudaError_t LaunchGenericGemm(const GemmParams& params, const RowTiles& tiles,
                                            cudaStream_t stream);

// One plain matrix with any strides, and up to 65535 rows. For a few thousand products.
[[nodiscard]] cudaError_t LaunchTinyGemm(const GemmParams& params, cudaStream_t stream);

// Finishes a GEMM from the sum of `parts` dense arrays [batch, m, n], of int32 if it sums integers
// and otherwise of float32.
[[nodiscard]] cudaError_t LaunchGemmEpilogue(const GemmParams& params, const void* product,
                                             int parts, cudaStream_t stream);

// Writes one operand of the first matrix as rows along k, padded with zeros to their stride, a
// multiple of 8.
struct Expansion {
  bool of_b = false;
  MatrixView to;
  bool whole_scale = false;  // Also applies a scale that could have waited for the sum.
  bool normalized = false;   // Divides a packed weight by its factors.
  IndexView order;           // Row r is row order[r] / top_k, unless *tile_count is 0.
  int top_k = 1;
  const int* tile_count = nullptr;
  IndexView offsets;  // Of each expert's rows, which follow its own order of columns.
};
[[nodiscard]] cudaError_t LaunchExpand(const GemmParams& params, const Expansion& expansion,
                                       cudaStream_t stream);

// Writes dense float32 [matrices, blocks, rows] from the scales of rows `step` apart, or 1s.
struct ScaleTable {
  float* data = nullptr;
  int64_t matrices = 1, blocks = 1, rows = 0;
  int64_t real_rows = 0, step = 1;
  int64_t block_stride = 0, row_stride = 1;
};
[[nodiscard]] cudaError_t LaunchTabulateScales(const ScaleView& scales, const ScaleTable& table,
                                               cudaStream_t stream);

[[nodiscard]] cudaError_t LaunchPack(const PackParams& params, ErrorRecord* errors,
                                     cudaStream_t stream);
[[nodiscard]] cudaError_t LaunchUnpack(const UnpackParams& params, cudaStream_t stream);

[[nodiscard]] cudaError_t LaunchRoute(const RouteParams& params, ErrorRecord* errors,
                                      cudaStream_t stream);

// Checks the indices, and fills the table of tiles and, with an order, each slot's row.
[[nodiscard]] cudaError_t LaunchPlanGroups(const GroupedParams& params, const RowTiles& tiles,
                                           int* rows, ErrorRecord* errors, cudaStream_t stream);
[[nodiscard]] cudaError_t LaunchScatter(const GroupedParams& params, const float* products,
                                        const int* rows, const int* tile_count,
                                        cudaStream_t stream);

// The kernels below take one matrix with no scales. a is float16 or bfloat16 in aligned rows that
// can be read to a multiple of 8. b has a's dtype, in aligned rows, or is such a packed weight.
// packed.h has the kernels for the other weights that HasCodec.
bool HasCodec(const WeightLayout& layout, DType dtype);

// Streams the weights through registers, on sm_80 and later. For few rows.
inline constexpr int kStreamingRows = 16, kMostStreamingTiles = 65535;
inline constexpr int kMostNormalizedElements = 16384;  // Of a, in a fused op.
int DefaultStreamingWarps(const GemmParams& params, int multiprocessors);
[[nodiscard]] cudaError_t LaunchStreamingGemm(const FusedGemmParams& params, const RowTiles& tiles,
                                              int warps, cudaStream_t stream);

// On sm_90 alone. b may also lie in rows along n. With `splits` of k, each writes float32 [m, n] to
// `partials`, and a second kernel sums them.
inline constexpr int kNarrowTileRows = 64, kWideTileRows = 192;
int HopperGemmBlockColumns(const GemmParams& params);
[[nodiscard]] cudaError_t LaunchHopperGemm(const GemmParams& params, const RowTiles& tiles,
                                           int experts, int splits, float* partials,
                                           const LaunchContext& context);

[[nodiscard]] cudaError_t LaunchFloat64Gemm(const GemmParams& params, cudaStream_t stream);

}  // namespace kernelserve
