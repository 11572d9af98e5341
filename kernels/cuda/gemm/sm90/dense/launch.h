#pragma once

#include <cuda_runtime_api.h>

#include <array>

#include "kernels/common/params/moe_params.h"
#include "kernels/cuda/launch_context.h"

// Products of float16, bfloat16 or float8_e4m3fn operands, on sm_90 alone.
namespace kernelserve {

// a and b have one dtype, and lie in aligned rows along k. Only float8 has scales that vary with k,
// in blocks of 128. out is a float with whole rows. The epilogue's activation, or else the gate's,
// is one that HasDenseActivation.
struct DenseGemmParams {
  // With no experts it is one matrix. With weights, out gets each slot's row, not yet weighted.
  GroupedParams product;
  bool gates = false;  // Then n is twice the width of out, and there is no c.
  Activation gate = Activation::kNone;

  // For groups, whose indices the kernel checks. If they are bad it writes only these two.
  ErrorRecord* errors = nullptr;
  int* refused = nullptr;
};

inline constexpr int kMostDenseExperts = 1024, kMostDenseSlots = 480 << 10;

inline bool HasDenseActivation(Activation activation) {
  return activation == Activation::kNone || activation == Activation::kSilu ||
         activation == Activation::kGeluTanh;
}

// What a block multiplies at a time: rows of a, by rows of the weight.
struct DenseTile {
  int tokens = 0, rows = 0;
  bool operator==(const DenseTile&) const = default;
};
inline constexpr auto kHalfTiles =
    std::to_array<DenseTile>({{32, 128}, {64, 128}, {128, 128}, {128, 256}, {192, 256}});
inline constexpr auto kFloat8Tiles =
    std::to_array<DenseTile>({{32, 128}, {64, 128}, {128, 128}, {128, 256}, {160, 128}});

// Whether two blocks fit on a multiprocessor.
constexpr bool SharesMultiprocessor(DenseTile tile, bool float8) {
  return tile.tokens <= (float8 ? 32 : 64);
}

struct DenseTiling {
  DenseTile tile;
  int splits = 1;  // Up to 8 blocks share a tile's k.
  int blocks = 0;  // Without splits, at most this many take the tiles in turn.
};

[[nodiscard]] cudaError_t LaunchDenseGemm(const DenseGemmParams& params, const DenseTiling& tiling,
                                          cudaStream_t stream);

}  // namespace kernelserve
