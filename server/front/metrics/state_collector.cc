#include "server/front/metrics/state_collector.h"

#include <string>
#include <utility>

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

}  // namespace

std::vector<MetricFamily> StateCollector::Collect() const {
  auto calls = Counter("kernelserve_backend_calls_total", "Ops offered to a backend, by outcome.");
  auto breaker = Gauge("kernelserve_breaker_state", "0 closed, 1 half-open, 2 open.");
  auto trips = Counter("kernelserve_breaker_trips_total", "Times that a breaker opened.");
  auto enabled = Gauge("kernelserve_backend_enabled", "0 while an operator has it disabled.");
  auto restarts = Counter("kernelserve_worker_restarts_total", "Workers that died or hung.");
  auto up = Gauge("kernelserve_worker_up", "1 while the device has a worker that serves.");
  auto resident = Gauge("kernelserve_resident_bytes", "Memory held by resident tensors.");
  auto memory = Gauge("kernelserve_device_memory_bytes", "All the memory that the device has.");
  auto queue = Gauge("kernelserve_queue_depth", "Jobs that are queued or running on the device.");
  for (const ServedDevice& device : fleet_.devices()) {
    const Labels by_device = {{"device", device.name()}};
    const Supervisor::WorkerStatus worker = device.supervisor->worker_status();
    Add(restarts, by_device, worker.restarts);
    Add(up, by_device, worker.pid != 0);
    Add(resident, by_device, device.residents->bytes_in_use());
    Add(memory, by_device, device.supervisor->hello().memory_bytes());
    Add(queue, by_device, worker.jobs);
    for (BackendState& state : device.supervisor->table().backends()) {
      const Labels labels = {
          {"op", state.op.Get()}, {"backend", state.backend.Get()}, {"device", device.name()}};
      Add(breaker, labels, static_cast<int>(state.breaker.state()));
      Add(trips, labels, state.breaker.trips());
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
  return {calls,  breaker, trips,  enabled, restarts,  up,           resident,
          memory, queue,   shared, leases,  in_flight, queued_bytes, build};
}

}  // namespace kernelserve
