#pragma once

#include "engine/cuda/backends.h"

// `hopper`, for operands of one dtype: float16, bfloat16 or float8_e4m3fn.
namespace kernelserve {

std::unique_ptr<AnyBackend> MakeHopperGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeHopperFusedGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeHopperGroupedGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeHopperFusedGroupedGemm(const CudaDevice& device);

}  // namespace kernelserve
