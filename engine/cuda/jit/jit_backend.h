#pragma once

#include <functional>
#include <memory>

#include "engine/chain/backend.h"
#include "engine/cuda/device/cuda_device.h"

namespace kernelserve {

// Makes `jit` for an elementwise op, a reduction or their fusion. All that one maker makes share a
// cache of kernels. `has_vector_kernel` says whether a later backend is nearly as fast for an op.
using JitBackendMaker = std::function<std::unique_ptr<AnyBackend>(
    const OpDefinition& op, bool (*has_vector_kernel)(const Op&))>;
JitBackendMaker JitBackendsOn(const CudaDevice& device);

}  // namespace kernelserve
