#include "server/front/dispatcher.h"

#include <optional>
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

struct Item {
  absl::string_view op;  // Empty for a transfer.
  bool counts = false;   // In the metrics.
  std::optional<StepPlan> plan;
};

}  // namespace

Dispatcher::Dispatcher(const Limits& limits, const Fleet& fleet, Leases& leases, OpMetrics& metrics)
    : limits_(limits),
      fleet_(fleet),
      leases_(leases),
      metrics_(metrics),
      calls_("max_calls", limits.max_calls) {}

absl::StatusOr<std::vector<v1::Result>> Dispatcher::Run(const Call& call,
                                                        std::vector<link::Step> steps) {
  KS_ASSIGN_OR_RETURN(const Quota::Share place_in_queue, calls_.Take(1));
  std::vector<v1::Result> results(steps.size());
  std::vector<Item> items(steps.size());
  Planner planner(limits_, fleet_, leases_, call.lease);
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].set_index(i);
    items[i] = {KindName(steps[i].op()), steps[i].mode() == link::MODE_RUN};
    if (absl::StatusOr<StepPlan> plan = planner.Plan(steps[i]); plan.ok()) {
      items[i].plan = *std::move(plan);
    } else {
      results[i] = FailedResult(plan.status());
      if (items[i].counts) metrics_.RecordOp(items[i].op, results[i], {}, {});
    }
  }

  // Each run of valid steps on one device is one job.
  for (size_t next = 0; next < steps.size();) {
    const auto job = std::make_shared<Job>(call.arrival);
    const ServedDevice* device = nullptr;
    std::vector<std::pair<size_t, StepPlan*>> members;
    for (; next < steps.size(); ++next) {
      std::optional<StepPlan>& plan = items[next].plan;
      if (!plan) continue;
      if (device != nullptr && plan->device != device) break;
      device = plan->device;
      job->AddStep() = std::move(steps[next]);
      for (const auto& [id, block] : std::exchange(plan->blocks, {})) job->Use(id, block);
      members.emplace_back(next, &*plan);
    }
    if (device == nullptr) break;
    for (size_t i = 0; i < next; ++i) {
      if (results[i].status().code() != 0) job->body().add_failed(i);
    }
    KS_RETURN_IF_ERROR(RunJob(call, *device, job));
    for (size_t member = 0; member < members.size(); ++member) {
      const auto [i, plan] = members[member];
      results[i] = std::move(job->results[member]);
      results[i].mutable_seeds()->Swap(&plan->picked_seeds);
      if (items[i].counts) {
        metrics_.RecordOp(items[i].op, results[i], plan->usage, Clock::now() - call.arrival);
      }
    }
  }
  return results;
}

absl::StatusOr<v1::Result> Dispatcher::RunOne(const Call& call, link::Step step) {
  std::vector<link::Step> steps;
  steps.push_back(std::move(step));
  KS_ASSIGN_OR_RETURN(std::vector<v1::Result> results, Run(call, std::move(steps)));
  KS_RETURN_IF_ERROR(FromWire(results.front().status()));
  return std::move(results.front());
}

absl::StatusOr<BlockRef> Dispatcher::Allocate(const Call& call, const ServedDevice& device,
                                              int64_t bytes) {
  KS_ASSIGN_OR_RETURN(const Quota::Share place_in_queue, calls_.Take(1));
  const auto make_slab = [&](int64_t slab_bytes) -> absl::StatusOr<UniqueFd> {
    const auto job = std::make_shared<Job>(call.arrival);
    job->AddStep().set_create_slab(slab_bytes);
    KS_RETURN_IF_ERROR(RunOneStepJob(call, device, job));
    if (!job->slab.valid()) return absl::ResourceExhaustedError("out of file descriptors");
    return std::move(job->slab);
  };
  KS_ASSIGN_OR_RETURN(BlockRef block, device.residents->Allocate(bytes, make_slab));
  const auto job = std::make_shared<Job>(call.arrival);
  job->AddStep().set_zero("new");
  job->Use("new", block);
  KS_RETURN_IF_ERROR(RunOneStepJob(call, device, job));
  return block;
}

}  // namespace kernelserve
