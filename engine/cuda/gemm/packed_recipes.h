#pragma once

// Which of our kernels multiplies by a weight that IsDecoded, and how the work is cut up.
#include <vector>

#include "engine/cuda/gemm/own_gemm.h"

namespace kernelserve {

// The likeliest to be fastest comes first. `experts` is 0 unless the product is grouped. There may
// be none for a fused op.
std::vector<Recipe> PackedRecipes(const FusedGemmParams& params, int experts,
                                  const DeviceInfo& device);

// Whether writing the weight out once, for the library, costs less than `recipe` does.
bool LibraryIsFaster(const FusedGemmParams& params, const Recipe& recipe, const DeviceInfo& device);

absl::Status RunPackedGemm(const FusedGemmParams& params, const Recipe& recipe,
                           const RowTiles& tiles, int experts, const DeviceInfo& device,
                           Pass& pass);

}  // namespace kernelserve
