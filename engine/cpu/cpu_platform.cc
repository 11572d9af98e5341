#include "engine/cpu/cpu_platform.h"

#include <memory>
#include <utility>

#include "engine/chain/reference_backend.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/cpu_device.h"

namespace kernelserve {

Platform OpenCpuPlatform(int index, int threads) {
  auto device = std::make_unique<CpuDevice>(index, threads);
  BackendList backends;

  backends.push_back(std::make_unique<CpuBackend<Attention>>(device->pool()));
  backends.push_back(std::make_unique<ReferenceBackend<Attention>>());

  backends.push_back(std::make_unique<CpuBackend<Gemm>>(device->pool()));
  backends.push_back(std::make_unique<ReferenceBackend<Gemm>>());

  backends.push_back(std::make_unique<CpuBackend<Sample>>(device->pool()));
  backends.push_back(std::make_unique<ReferenceBackend<Sample>>());

  return {std::move(device), std::move(backends)};
}

}  // namespace kernelserve
