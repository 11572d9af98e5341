#pragma once

#include "engine/cuda/backends.h"

namespace kernelserve {

std::unique_ptr<AnyBackend> MakeFusedQuantize(const CudaDevice& device);

}  // namespace kernelserve
