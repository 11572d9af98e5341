#pragma once

#include "engine/chain/backend.h"
#include "engine/cuda/device/cuda_device.h"

namespace kernelserve {

// The chains of the sequence and hyper-connection ops.
void AddSequenceBackends(const CudaDevice& device, BackendList& list);

}  // namespace kernelserve
