#include "engine/chain/device_table.h"

#include <algorithm>

namespace kernelserve {

absl::string_view Name(Outcome outcome) {
  constexpr std::array kNames = {"success", "declined", "failed", "skipped"};
  return kNames[static_cast<size_t>(outcome)];
}

void BackendStats::Reset() {
  for (ResettableCounter& counter : outcomes) counter.Reset();
  kernel_nanoseconds.Reset();
}

void InjectedFault::Set(Fault fault, std::optional<uint32_t> runs) {
  runs_left_.store(0);
  fault_.store(fault);
  runs_left_.store(runs ? int64_t{*runs} : kEveryRun);
}

Fault InjectedFault::Peek() const { return runs_left_.load() == 0 ? Fault::kNone : fault_.load(); }

Fault InjectedFault::Take() {
  int64_t left = runs_left_.load();
  while (left > 0 && !runs_left_.compare_exchange_weak(left, left - 1)) {
  }
  return left == 0 ? Fault::kNone : fault_.load();
}

Duration RunNote::Longest(double seconds_of_arithmetic, double bytes) {
  constexpr double kSlowestBytesPerSecond = 5e7;
  constexpr double kMonth = 3e6;
  const double seconds = seconds_of_arithmetic + bytes / kSlowestBytesPerSecond;
  return FromSeconds(std::min(seconds, kMonth));
}

absl::StatusOr<int> DeviceTable::Register(absl::string_view op, absl::string_view backend,
                                          bool has_start_up_check) {
  if (const BackendState* known = Find(op, backend)) {
    return static_cast<int>(known - backends_.data());
  }
  const size_t index = count_.load();
  if (index == backends_.size()) return absl::InternalError("the table of backends is full");
  backends_[index].op.Set(op);
  backends_[index].backend.Set(backend);
  backends_[index].awaits_start_up_check.store(has_start_up_check);
  count_.store(index + 1);
  return static_cast<int>(index);
}

BackendState* DeviceTable::Find(absl::string_view op, absl::string_view backend) {
  for (BackendState& state : backends()) {
    if (state.op.Get() == op && state.backend.Get() == backend) return &state;
  }
  return nullptr;
}

}  // namespace kernelserve
