#include "server/worker/program_runner.h"

#include "engine/core/status.h"
#include "server/worker/results.h"

namespace kernelserve {

ProgramRunner::ProgramRunner(Engine& engine, Regions& regions)
    : engine_(engine),
      regions_(regions),
      intermediates_(engine.device(), engine.options().max_scratch_bytes),
      workspace_(engine.device(), engine.options().max_scratch_bytes) {}

void ProgramRunner::Add(link::Program program) {
  Loaded& loaded = programs_[program.id()];
  loaded.message = std::move(program);
}

void ProgramRunner::ReleaseScratch() {
  intermediates_.Release();
  workspace_.Release();
}

absl::StatusOr<BoundStep> ProgramRunner::Bind(const link::Step& step, const link::Program& program,
                                              const Placements& placements) {
  return BoundStep::Bind(
      step, [&](absl::string_view /*name*/, const v1::Tensor& tensor) -> absl::StatusOr<Storage> {
        if (!tensor.has_name()) return regions_.Find(placements.at(StorageId(tensor)));
        const link::Placement& named = program.names().at(tensor.name());
        return Storage{intermediates_.data() + named.offset(), named.size(),
                       engine_.device().info().place};
      });
}

absl::Status ProgramRunner::Load(Loaded& loaded) {
  const link::Program& message = loaded.message;
  KS_RETURN_IF_ERROR(intermediates_.Reserve(message.scratch_bytes()));
  if (loaded.program && loaded.generation == intermediates_.generation()) return absl::OkStatus();
  std::vector<ProgramOp> ops;
  ops.reserve(message.steps_size());
  for (const link::Step& step : message.steps()) {
    KS_ASSIGN_OR_RETURN(const BoundStep bound, Bind(step, message, message.placements()));
    ops.push_back(
        {*bound.op(), RunOptionsOf(step.op()), step.feeds_only_next(), step.overwrites()});
  }
  loaded.program.emplace(engine_, workspace_, std::move(ops));
  loaded.generation = intermediates_.generation();
  last_run_ = 0;
  return absl::OkStatus();
}

absl::StatusOr<bool> ProgramRunner::Run(const link::Job& job, const link::RunProgram& run,
                                        link::StepDone& done) {
  Loaded& loaded = programs_.at(run.program());
  KS_RETURN_IF_ERROR(Load(loaded));
  if (!loaded.program || !loaded.program->Ready()) return false;
  const Time start = Clock::now();
  v1::Result& result = *done.mutable_result();
  std::vector<TensorCopy> inputs;
  std::vector<TensorCopy> outputs;
  auto bytes = static_cast<double>(loaded.message.scratch_bytes());
  for (const auto& [steps, copies] :
       {std::pair{&run.inputs(), &inputs}, {&run.outputs(), &outputs}}) {
    for (const link::Step& step : *steps) {
      KS_ASSIGN_OR_RETURN(const BoundStep bound, Bind(step, loaded.message, job.placements()));
      if (copies == &outputs)
        AddOutput(bound, bound.Operands().back(), step.transfer().source().name(), result);
      copies->push_back({bound.transfer()->source, bound.transfer()->destination});
      bytes += static_cast<double>(copies->back().to.bytes());
    }
  }

  Device& device = engine_.device();
  RunNote& note = engine_.runner().note();
  note.ExpectWork(/*seconds_of_arithmetic=*/0, bytes);
  // After a bad value, later ops read what was there before. That must not be another client's.
  if (std::exchange(last_run_, run.program()) != run.program())
    KS_RETURN_IF_ERROR(device.Zero(intermediates_.data(), loaded.message.scratch_bytes()));
  Program::Run ran{device.CopyAll(inputs)};
  const auto note_overwrites = [&](const auto& steps) {
    for (const link::Step& step : steps) {
      if (!step.overwrites().empty()) note.BeginOverwriting(step.overwrites());
    }
  };
  if (ran.status.ok()) {
    note_overwrites(run.inputs());
    ran = loaded.program->RunAll(job.careful(), [&] {
      note_overwrites(run.outputs());
      return device.CopyAll(outputs);
    });
  }
  if (!ran.status.ok()) KS_RETURN_IF_ERROR(device.Synchronize());

  device.counts().program_runs.fetch_add(1);
  device.counts().program_plans.fetch_add(ran.replanned ? 1 : 0);
  device.counts().program_replays.fetch_add(ran.replayed ? 1 : 0);
  Record({.times = {Clock::now() - start - ran.kernel_time, ran.kernel_time}}, result);
  if (ran.replanned || run.wants_results()) {
    for (const RunReport& report : loaded.program->reports()) {
      Record(report, *done.add_op_results());
      done.mutable_op_results()->rbegin()->clear_timing();
    }
  }
  KS_RETURN_IF_ERROR(ran.status);
  return true;
}

}  // namespace kernelserve
