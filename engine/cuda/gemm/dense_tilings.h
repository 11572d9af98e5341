#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/gemm/sm90/dense/launch.h"

namespace kernelserve {

// A few ways to cut up a product, the likeliest to be fastest first.
std::vector<DenseTiling> DenseTilings(const DenseGemmParams& params, int multiprocessors);

std::string NameOf(const DenseTiling& tiling);

}  // namespace kernelserve
