#pragma once

#include "engine/chain/backend.h"
#include "engine/cuda/device/cuda_device.h"

namespace kernelserve::tensor_ops {

void AddShapeBackends(const CudaDevice& device, BackendList& list);
void AddLineBackends(const CudaDevice& device, BackendList& list);
void AddIndexingBackends(const CudaDevice& device, BackendList& list);
void AddOrderBackends(const CudaDevice& device, BackendList& list);
void AddMapBackends(const CudaDevice& device, BackendList& list);
void AddLossBackends(const CudaDevice& device, BackendList& list);
void AddClassLossBackends(const CudaDevice& device, BackendList& list);

// Those of the host ops in docs/tensor-ops.md.
inline void AddBackends(const CudaDevice& device, BackendList& list) {
  for (const auto add : {AddShapeBackends, AddLineBackends, AddIndexingBackends, AddOrderBackends,
                         AddMapBackends, AddLossBackends, AddClassLossBackends})
    add(device, list);
}

}  // namespace kernelserve::tensor_ops
