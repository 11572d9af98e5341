#include "server/front/devices/served_device.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <set>

#include "engine/ops/op.h"

namespace kernelserve {
namespace {

constexpr int64_t kMoreThanAnyDevice = int64_t{1} << 60;

// The rest is left for scratch memory, and on the host for everyone else. A PJRT device's resident
// tensors are in the host's memory.
int64_t DefaultResidentLimit(const DeviceName& name, int64_t memory_bytes) {
  return name.kind == "cuda" ? memory_bytes / 10 * 9 : memory_bytes / 2;
}

}  // namespace

struct PoolHandle::Pools {
  Pools(const DeviceName& device, const Limits& limits)
      : device(device),
        limits(limits),
        stand_in(device.ToString(), limits.max_tensors, kMoreThanAnyDevice) {}

  const DeviceName device;
  const Limits limits;
  ResidentPool stand_in;
  std::optional<ResidentPool> opened;
  std::atomic<ResidentPool*> current = &stand_in;
};

PoolHandle::PoolHandle(const DeviceName& device, const Limits& limits)
    : pools_(std::make_shared<Pools>(device, limits)) {}

void PoolHandle::Open(int64_t memory_bytes) const {
  const Limits& limits = pools_->limits;
  pools_->current = &pools_->opened.emplace(
      pools_->device.ToString(), limits.max_tensors,
      limits.max_resident_bytes != 0 ? limits.max_resident_bytes
                                     : DefaultResidentLimit(pools_->device, memory_bytes));
}

bool PoolHandle::is_open() const { return pools_->current.load() != &pools_->stand_in; }

ResidentPool* PoolHandle::operator->() const { return pools_->current.load(); }

std::vector<std::string> ServedDevice::OpsWithNoBackend() const {
  const auto serves = [](const BackendState& state) {
    return state.enabled.load() && state.breaker.state() == BreakerState::kClosed;
  };
  // An idle server asks this often, of hundreds of ops, so names are read only for what is down.
  const auto backends = supervisor->table().backends();
  std::set<std::string> ops;
  for (const BackendState& state : backends) {
    if (!serves(state)) ops.insert(state.op.Get());
  }
  std::erase_if(ops, [&](const std::string& op) {
    return FindOp(op)->row().is_fusion || std::ranges::any_of(backends, [&](const auto& state) {
             return serves(state) && state.op.Equals(op);
           });
  });
  return {ops.begin(), ops.end()};
}

}  // namespace kernelserve
