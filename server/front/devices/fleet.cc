#include "server/front/devices/fleet.h"

#include <glob.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "engine/core/status.h"
#include "server/front/log.h"

namespace kernelserve {
namespace {

void LogChains(const Supervisor& device) {
  Log(Severity::kInfo, device.name(), " is ", device.hello().description());
  std::map<std::string, std::vector<std::string>> chains;
  for (const BackendState& state : device.table().backends()) {
    chains[state.op.Get()].push_back(state.backend.Get());
  }
  for (const auto& [op, backends] : chains) {
    Log(Severity::kInfo, op, " on ", device.name(), ": ", absl::StrJoin(backends, " -> "));
  }
}

// The rest is left for scratch memory, and on the host for everyone else.
int64_t DefaultResidentLimit(const DeviceName& name, int64_t memory_bytes) {
  return name.kind == "cpu" ? memory_bytes / 2 : memory_bytes / 10 * 9;
}

// Only a worker that has started knows the true count. Until then the driver's device files are
// the guide; where there are none, as under WSL, a second GPU still gets its try.
int MostGpusLikely() {
  glob_t files{};
  glob("/dev/nvidia[0-9]*", GLOB_NOSORT, nullptr, &files);
  const int count = static_cast<int>(files.gl_pathc);
  globfree(&files);
  return std::max(count, 2);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> Fleet::Start(const Config& config) {
  std::unique_ptr<Fleet> fleet(new Fleet(config));
  if (config.devices == "auto") {
    KS_RETURN_IF_ERROR(fleet->AddEveryDevice());
    return fleet;
  }
  KS_ASSIGN_OR_RETURN(const std::vector<DeviceName> names, ParseDeviceNames(config.devices));
  for (const DeviceName& name : names) KS_RETURN_IF_ERROR(fleet->Add(name));
  return fleet;
}

absl::Status Fleet::AddEveryDevice() {
  int gpus = MostGpusLikely();
  for (int index = 0; index < gpus; ++index) {
    if (const absl::Status added = Add({"cuda", index}); added.ok()) {
      gpus = devices_.back().supervisor->hello().devices_of_this_kind();
    } else {
      Log(Severity::kWarning, "leaving out ", added.message());
    }
  }
  if (devices_.empty()) Log(Severity::kWarning, "serving without a GPU");
  return Add({"cpu", 0});
}

absl::Status Fleet::Add(const DeviceName& name) {
  const auto on_serving_change = [this](bool serving) {
    const std::lock_guard lock(mutex_);
    workers_serving_ += serving ? 1 : -1;
    if (listener_) listener_(workers_serving_ > 0);
  };
  KS_ASSIGN_OR_RETURN(auto supervisor, Supervisor::Start(name, config_, on_serving_change));
  LogChains(*supervisor);
  const Limits& limits = config_.limits;
  auto residents = std::make_unique<ResidentPool>(
      supervisor->name(), limits.max_tensors,
      limits.max_resident_bytes != 0
          ? limits.max_resident_bytes
          : DefaultResidentLimit(name, supervisor->hello().memory_bytes()));
  devices_.push_back({std::move(supervisor), std::move(residents)});
  return absl::OkStatus();
}

absl::StatusOr<const ServedDevice*> Fleet::Find(absl::string_view name) const {
  for (const ServedDevice& device : devices_) {
    if (name.empty() || device.name() == name ||
        absl::StartsWith(device.name(), absl::StrCat(name, ":"))) {
      return &device;
    }
  }
  return Invalid("device is ", Quoted(name), ", but this server has only ",
                 absl::StrJoin(devices_, ", ", [](std::string* text, const ServedDevice& device) {
                   text->append(device.name());
                 }));
}

void Fleet::WatchServing(std::function<void(bool)> listener) {
  const std::lock_guard lock(mutex_);
  listener_ = std::move(listener);
  if (listener_) listener_(workers_serving_ > 0);
}

}  // namespace kernelserve
