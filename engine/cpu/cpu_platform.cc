#include "engine/cpu/cpu_platform.h"

#include <memory>
#include <utility>

#include "engine/chain/reference_backend.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/cpu_device.h"

namespace kernelserve {
namespace {

// Every op has the same chain, tried in this order.
template <typename OpType>
void AddChain(ThreadPool& pool, BackendList& backends) {
  backends.push_back(std::make_unique<CpuBackend<OpType>>(pool));
  backends.push_back(std::make_unique<ReferenceBackend<OpType>>());
}

}  // namespace

Platform OpenCpuPlatform(int index, int threads) {
  auto device = std::make_unique<CpuDevice>(index, threads);
  BackendList backends;
  AddChain<Attention>(device->pool(), backends);
  AddChain<Gemm>(device->pool(), backends);
  AddChain<Sample>(device->pool(), backends);
  AddChain<AttentionBackward>(device->pool(), backends);
  AddChain<AppendKv>(device->pool(), backends);
  AddChain<MergeAttention>(device->pool(), backends);
  return {std::move(device), std::move(backends)};
}

}  // namespace kernelserve
