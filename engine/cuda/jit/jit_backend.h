#pragma once

#include <functional>
#include <memory>

#include "engine/chain/backend.h"
#include "engine/cuda/device/cuda_device.h"

namespace kernelserve {

// Makes `jit` for an elementwise op, a reduction or their fusion. All that one maker makes share a
// cache of kernels.
using JitBackendMaker = std::function<std::unique_ptr<AnyBackend>(const OpDefinition&)>;
JitBackendMaker JitBackendsOn(const CudaDevice& device);

}  // namespace kernelserve
