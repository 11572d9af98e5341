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
  for (const absl::string_view name : NamesOf<OpType>()) {
    backends.push_back(std::make_unique<CpuBackend<OpType>>(pool, name));
    backends.push_back(std::make_unique<ReferenceBackend<OpType>>(name));
  }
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
  AddChain<GroupedGemm>(device->pool(), backends);
  AddChain<MoeRoute>(device->pool(), backends);
  AddChain<PackWeight>(device->pool(), backends);
  AddChain<UnpackWeight>(device->pool(), backends);
  AddChain<Elementwise>(device->pool(), backends);
  AddChain<Quantize>(device->pool(), backends);
  AddChain<Gather>(device->pool(), backends);
  AddChain<Normalize>(device->pool(), backends);
  AddChain<Rope>(device->pool(), backends);
  return {std::move(device), std::move(backends)};
}

}  // namespace kernelserve
