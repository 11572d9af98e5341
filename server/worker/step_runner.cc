#include "server/worker/step_runner.h"

#include <new>

#include "engine/core/status.h"
#include "server/wire/enums.h"
#include "server/wire/status.h"

namespace kernelserve {
namespace {

// Puts each output in the result, and points those that go back inline at the result's own bytes.
void AddOutputs(const BoundStep& bound, v1::Result& result) {
  for (const Operand& operand : bound.Operands()) {
    if (operand.role != Role::kOutput) continue;
    v1::Tensor& output = (*result.mutable_outputs())[std::string(operand.name)];
    if (const v1::Tensor* named = bound.Message(operand.name)) {
      output = *named;
      continue;
    }
    DescribeDense(*operand.tensor, output);
    output.mutable_data()->resize(operand.tensor->bytes());
    operand.tensor->data = output.mutable_data()->data();
  }
}

absl::Status Record(const RunReport& report, v1::Result& result) {
  result.set_backend(report.backend);
  for (const Fallback& fallback : report.fallbacks) {
    v1::Fallback& wire = *result.add_fallbacks();
    wire.set_backend(fallback.backend);
    wire.set_outcome(ToWire(fallback.outcome));
    wire.set_reason(fallback.reason);
  }
  result.mutable_timing()->set_transfer_seconds(ToSeconds(report.times.transfer));
  result.mutable_timing()->set_kernel_seconds(ToSeconds(report.times.kernel));
  return report.status;
}

}  // namespace

std::optional<v1::Result> StepRunner::Run(const link::Job& job, const link::Step& step,
                                          UniqueFd& fd) {
  const Time arrival{std::chrono::nanoseconds(job.arrival_nanoseconds())};
  v1::Result result;
  result.mutable_timing()->set_queue_seconds(ToSeconds(Clock::now() - arrival));
  absl::Status status;
  try {
    if (step.has_create_slab()) {
      status = CreateSlab(step.create_slab(), fd);
    } else if (step.has_zero()) {
      status = Zero(job.placements().at(step.zero()));
    } else {
      const absl::StatusOr<bool> done = RunBound(job, step, result);
      if (done.ok() && !*done) return std::nullopt;
      status = done.status();
    }
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("the worker is out of host memory");
  }
  *result.mutable_status() = ToWire(status);
  if (!status.ok()) result.clear_outputs();
  return result;
}

absl::StatusOr<bool> StepRunner::RunBound(const link::Job& job, const link::Step& step,
                                          v1::Result& result) {
  const auto lookup = [&](absl::string_view /*name*/, const v1::Tensor& tensor) {
    return regions_.Find(job.placements().at(StorageId(tensor)));
  };
  KS_ASSIGN_OR_RETURN(const BoundStep bound, BoundStep::Bind(step, lookup));
  if (const Transfer* transfer = bound.transfer()) {
    AddOutputs(bound, result);
    KS_RETURN_IF_ERROR(engine_.runner().Copy(transfer->source, transfer->destination));
    return true;
  }

  const Op& op = *bound.op();
  Routing routing = RoutingOf(step.op());
  const RunOptions options{std::move(routing.backend), routing.warm_up};
  if (step.mode() == link::MODE_EXPLAIN) {
    KS_RETURN_IF_ERROR(Record(engine_.Explain(op, options), result));
  } else if (step.mode() == link::MODE_SELF_TEST) {
    const std::optional<absl::Status> verdict = engine_.SelfTest(op, options.backend);
    if (!verdict) return false;
    KS_RETURN_IF_ERROR(*verdict);
  } else {
    if (!engine_.Ready(op, options)) return false;
    AddOutputs(bound, result);
    KS_RETURN_IF_ERROR(Record(engine_.Run(op, options), result));
  }
  return true;
}

absl::Status StepRunner::Zero(const link::Placement& placement) {
  KS_ASSIGN_OR_RETURN(const Storage storage, regions_.Find(placement));
  note_.ExpectWork(/*seconds_of_arithmetic=*/0, static_cast<double>(storage.size));
  KS_RETURN_IF_ERROR(engine_.device().Zero(storage.base, storage.size));
  return engine_.device().Synchronize();
}

absl::Status StepRunner::CreateSlab(int64_t bytes, UniqueFd& fd) {
  absl::StatusOr<UniqueFd> slab = engine_.device().CreateSlab(bytes);
  if (absl::IsResourceExhausted(slab.status())) {
    engine_.runner().ReleaseScratch();
    slab = engine_.device().CreateSlab(bytes);
  }
  KS_ASSIGN_OR_RETURN(fd, std::move(slab));
  return absl::OkStatus();
}

}  // namespace kernelserve
