#include "server/front/observability/state_collector.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/ops/op.h"

namespace kernelserve {
namespace {

using prometheus::MetricFamily;
using Labels = std::vector<prometheus::ClientMetric::Label>;

MetricFamily Counter(const char* name, const char* help) {
  return {name, help, prometheus::MetricType::Counter};
}

MetricFamily Gauge(const char* name, const char* help) {
  return {name, help, prometheus::MetricType::Gauge};
}

template <typename Number>
void Add(MetricFamily& family, Labels labels, Number value) {
  prometheus::ClientMetric& metric = family.metric.emplace_back();
  metric.label = std::move(labels);
  metric.counter.value = metric.gauge.value = static_cast<double>(value);
}

// Those that are always shown, and those that a caller or an operator has touched.
absl::flat_hash_set<std::string> OpsToShow(DeviceTable& table) {
  absl::flat_hash_set<std::string> ops;
  for (BackendState& state : table.backends()) {
    const bool offered = std::ranges::any_of(
        kOutcomes, [&](Outcome outcome) { return state.stats[outcome].total() > 0; });
    if (offered || !state.enabled.load() || state.breaker.trips() > 0 ||
        FindOp(state.op.Get())->row().always_in_metrics)
      ops.insert(state.op.Get());
  }
  return ops;
}

}  // namespace

std::vector<MetricFamily> StateCollector::Collect() const {
  auto calls = Counter("kernelserve_backend_calls_total", "Ops offered to a backend, by outcome.");
  auto breaker = Gauge("kernelserve_breaker_state", "0 closed, 1 half-open, 2 open.");
  auto trips = Counter("kernelserve_breaker_trips_total", "Times that a breaker opened.");
  auto enabled = Gauge("kernelserve_backend_enabled", "0 while an operator has it disabled.");
  auto left = Gauge("kernelserve_no_backend_left", "1 while an op has no usable backend.");
  auto out = Gauge("kernelserve_out_of_service", "1 while workers fail to start, and why.");
  auto restarts = Counter("kernelserve_worker_restarts_total", "Workers that died or hung.");
  auto up = Gauge("kernelserve_worker_up", "1 while the device has a worker that serves.");
  auto resident = Gauge("kernelserve_resident_bytes", "Memory held for resident tensors.");
  auto live = Gauge("kernelserve_resident_live_bytes", "The size of those tensors themselves.");
  auto memory = Gauge("kernelserve_device_memory_bytes", "All the memory that the device has.");
  auto queue = Gauge("kernelserve_queue_depth", "Jobs that are queued or running on the device.");
  auto oldest = Gauge("kernelserve_oldest_job_seconds", "The age of the oldest of those jobs.");
  auto audits = Counter("kernelserve_audits_total", "Answers that were recomputed afterwards.");
  auto mismatches = Counter("kernelserve_audit_mismatches_total", "Those that came out otherwise.");
  using Count = std::atomic<uint64_t> DeviceCounts::*;
  std::vector<std::pair<MetricFamily, Count>> counts = {
      {Counter("kernelserve_plan_cache_misses_total",
               "Plans that cuDNN, cuBLASLt, NVRTC or XLA had to build."),
       &DeviceCounts::plans_built},
      {Counter("kernelserve_merged_launches_total", "Launches that several calls shared."),
       &DeviceCounts::merged_launches},
      {Counter("kernelserve_merged_ops_total", "The ops in those launches."),
       &DeviceCounts::merged_ops},
      {Counter("kernelserve_overlapped_ops_total", "Ops whose copies ran beside other ops."),
       &DeviceCounts::overlapped_copies},
      {Counter("kernelserve_program_runs_total", "Runs of programs."), &DeviceCounts::program_runs},
      {Counter("kernelserve_program_plans_total", "Those that had to pick backends first."),
       &DeviceCounts::program_plans},
      {Counter("kernelserve_program_replays_total", "Those that replayed a CUDA graph."),
       &DeviceCounts::program_replays}};
  for (const ServedDevice& device : fleet_.devices()) {
    const Labels by_device = {{"device", device.name()}};
    const Supervisor::WorkerStatus worker = device.supervisor->worker_status();
    for (auto& [family, count] : counts)
      Add(family, by_device, (device.supervisor->table().counts.*count).load());
    Add(restarts, by_device, worker.restarts);
    Add(up, by_device, worker.pid != 0);
    if (!worker.out_of_service.ok())
      Add(out,
          {{"device", device.name()}, {"reason", std::string(worker.out_of_service.message())}}, 1);
    for (const std::string& op : device.OpsWithNoBackend())
      Add(left, {{"op", op}, {"device", device.name()}}, 1);
    Add(resident, by_device, device.residents->bytes_in_use());
    if (device.residents->bytes_in_use() > 0) Add(live, by_device, device.residents->live_bytes());
    Add(memory, by_device, device.supervisor->hello().memory_bytes());
    Add(queue, by_device, worker.jobs);
    const std::vector<JobSummary> jobs = device.supervisor->Jobs();
    if (!jobs.empty()) Add(oldest, by_device, ToSeconds(Clock::now() - jobs.front().arrival));
    const absl::flat_hash_set<std::string> shown = OpsToShow(device.supervisor->table());
    for (BackendState& state : device.supervisor->table().backends()) {
      if (!shown.contains(state.op.Get())) continue;
      const Labels labels = {
          {"op", state.op.Get()}, {"backend", state.backend.Get()}, {"device", device.name()}};
      Add(breaker, labels, static_cast<int>(state.breaker.state()));
      Add(trips, labels, state.breaker.trips());
      Add(audits, labels, state.stats.audits.total());
      Add(mismatches, labels, state.stats.mismatches.total());
      Add(enabled, labels, state.enabled.load());
      for (const Outcome outcome : kOutcomes) {
        Labels with_outcome = labels;
        with_outcome.push_back({"outcome", std::string(Name(outcome))});
        Add(calls, std::move(with_outcome), state.stats[outcome].total());
      }
    }
  }
  auto shared = Gauge("kernelserve_shared_bytes", "Memory held by shared host buffers.");
  auto leases = Gauge("kernelserve_leases", "Leases that have not ended.");
  auto in_flight = Gauge("kernelserve_calls_in_flight", "Calls that are queued or running.");
  auto queued_bytes = Gauge("kernelserve_queued_bytes", "The size of those calls' requests.");
  auto build = Gauge("kernelserve_build_info", "Always 1; the label gives the version.");
  const Admission::Load load = admission_.load();
  Add(queued_bytes, {}, load.bytes);
  Add(build, {{"version", std::string(Version())}}, 1);
  Add(shared, {}, buffers_.bytes_in_use());
  Add(leases, {}, leases_.count());
  Add(in_flight, {}, load.calls);
  std::vector<MetricFamily> all = {audits,   mismatches, calls,        breaker, trips, enabled,
                                   restarts, up,         resident,     memory,  queue, shared,
                                   leases,   in_flight,  queued_bytes, build};
  all.insert(all.end(), {out, left, oldest, live});
  for (auto& [family, count] : counts) all.push_back(std::move(family));
  std::erase_if(all, [](const MetricFamily& family) { return family.metric.empty(); });
  return all;
}

}  // namespace kernelserve
