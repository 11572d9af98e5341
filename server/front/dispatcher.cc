#include "server/front/dispatcher.h"

#include <utility>

#include "engine/core/status.h"
#include "server/front/planner.h"
#include "server/wire/status.h"

namespace kernelserve {
namespace {

// A cancelled job stays with its supervisor, and so keeps its memory, until the worker lets go.
absl::Status RunJob(const Call& call, const ServedDevice& device, const std::shared_ptr<Job>& job) {
  constexpr absl::Duration kCancelCheckInterval = absl::Milliseconds(20);
  device.supervisor->Submit(job);
  while (!job->done.WaitForNotificationWithTimeout(kCancelCheckInterval)) {
    if (!call.cancelled()) continue;
    device.supervisor->Cancel(*job);
    return absl::CancelledError("the call was cancelled");
  }
  return absl::OkStatus();
}

absl::Status RunOneStepJob(const Call& call, const ServedDevice& device,
                           const std::shared_ptr<Job>& job) {
  KS_RETURN_IF_ERROR(RunJob(call, device, job));
  return FromWire(job->results.front().status());
}

}  // namespace

struct Dispatcher::Item {
  link::Step step;
  absl::string_view op;  // Empty for a transfer.
  bool counts = false;   // In the metrics.
  StepPlan plan;         // With no device if the step is not valid.
  v1::Result result;
};

Dispatcher::Dispatcher(const Limits& limits, const Fleet& fleet, Leases& leases, OpMetrics& metrics)
    : limits_(limits), fleet_(fleet), leases_(leases), metrics_(metrics) {}

absl::StatusOr<std::vector<v1::Result>> Dispatcher::Run(const Call& call,
                                                        std::vector<link::Step> steps,
                                                        Steps relation) {
  std::vector<Item> items(steps.size());
  Planner planner(limits_, fleet_, leases_, call.lease);
  for (size_t i = 0; i < items.size(); ++i) {
    Item& item = items[i];
    item.step = std::move(steps[i]);
    item.step.set_index(i);
    item.op = KindName(item.step.op());
    item.counts = item.step.mode() == link::MODE_RUN;
    if (absl::StatusOr<StepPlan> plan = planner.Plan(item.step); plan.ok()) {
      item.plan = *std::move(plan);
    } else {
      item.result = FailedResult(plan.status());
    }
    if (relation == Steps::kChained) planner.TraceDataFlow(item.step);
  }

  absl::Status status;
  for (size_t next = 0; next < items.size() && status.ok();) status = RunStretch(call, items, next);
  std::vector<v1::Result> results;
  results.reserve(items.size());
  for (Item& item : items) {
    if (!item.result.has_status()) item.result = FailedResult(status);
    Record(call, item);
    results.push_back(std::move(item.result));
  }
  KS_RETURN_IF_ERROR(status);
  return results;
}

absl::Status Dispatcher::RunStretch(const Call& call, std::vector<Item>& items, size_t& next) {
  const auto job = std::make_shared<Job>(call.arrival);
  job->place_in_queue = call.admission;
  std::vector<Item*> members;
  for (; next < items.size(); ++next) {
    Item& item = items[next];
    if (item.plan.device == nullptr) continue;
    if (!members.empty() && item.plan.device != members[0]->plan.device) break;
    job->AddStep() = std::move(item.step);
    for (const auto& [id, block] : std::exchange(item.plan.blocks, {})) job->Use(id, block);
    members.push_back(&item);
  }
  if (members.empty()) return absl::OkStatus();
  for (size_t i = 0; i < next; ++i) {
    if (items[i].result.status().code() != 0) job->body().add_failed(i);
  }
  KS_RETURN_IF_ERROR(RunJob(call, *members[0]->plan.device, job));
  for (size_t i = 0; i < members.size(); ++i) {
    members[i]->result = std::move(job->results[i]);
    members[i]->result.mutable_seeds()->Swap(&members[i]->plan.picked_seeds);
  }
  return absl::OkStatus();
}

void Dispatcher::Record(const Call& call, const Item& item) {
  if (item.counts)
    metrics_.RecordOp(item.op, item.result, item.plan.usage, Clock::now() - call.arrival);
}

absl::StatusOr<v1::Result> Dispatcher::RunOne(const Call& call, link::Step step) {
  std::vector<link::Step> steps;
  steps.push_back(std::move(step));
  KS_ASSIGN_OR_RETURN(std::vector<v1::Result> results,
                      Run(call, std::move(steps), Steps::kIndependent));
  KS_RETURN_IF_ERROR(FromWire(results.front().status()));
  return std::move(results.front());
}

absl::StatusOr<BlockRef> Dispatcher::Allocate(const Call& call, const ServedDevice& device,
                                              int64_t bytes) {
  const auto make_slab = [&](int64_t slab_bytes) -> absl::StatusOr<UniqueFd> {
    const auto job = std::make_shared<Job>(call.arrival);
    job->place_in_queue = call.admission;
    job->AddStep().set_create_slab(slab_bytes);
    KS_RETURN_IF_ERROR(RunOneStepJob(call, device, job));
    if (!job->slab.valid()) return absl::ResourceExhaustedError("out of file descriptors");
    return std::move(job->slab);
  };
  KS_ASSIGN_OR_RETURN(BlockRef block, device.residents->Allocate(bytes, make_slab));
  const auto job = std::make_shared<Job>(call.arrival);
  job->place_in_queue = call.admission;
  job->AddStep().set_zero("new");
  job->Use("new", block);
  KS_RETURN_IF_ERROR(RunOneStepJob(call, device, job));
  return block;
}

}  // namespace kernelserve
