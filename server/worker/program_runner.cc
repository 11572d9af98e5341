#include "server/worker/program_runner.h"

#include <algorithm>
#include <new>

#include "engine/core/status.h"
#include "server/worker/results.h"

namespace kernelserve {

ProgramRunner::ProgramRunner(Engine& engine, Regions& regions, UndoLog& undo_log)
    : engine_(engine),
      regions_(regions),
      undo_log_(undo_log),
      intermediates_(engine.device(), engine.options().max_scratch_bytes),
      workspace_(engine.device(), engine.options().max_scratch_bytes) {}

void ProgramRunner::Add(link::Program program) {
  Loaded& loaded = programs_[program.id()];
  loaded.message = std::move(program);
  const link::Program& message = loaded.message;
  // The last run may not have ended, so the scratch memory has to stay where it is.
  if (message.family() != family_to_load_early_ ||
      std::max(message.scratch_bytes(), message.family_scratch_bytes()) > intermediates_.size())
    return;
  family_to_load_early_ = 0;
  try {
    Load(loaded).IgnoreError();  // Its run will try again, and say why.
  } catch (const std::bad_alloc&) {
    loaded.program.reset();
  }
}

void ProgramRunner::ReleaseScratch() {
  intermediates_.Release();
  workspace_.Release();
}

void ProgramRunner::TrimScratch() {
  // Moving either makes every program plan and record again, so a pause does not cost small ones
  // their memory.
  const int64_t spared_bytes = programs_.empty() ? 0 : int64_t{16} << 20;
  intermediates_.Trim(spared_bytes);
  workspace_.Trim(spared_bytes);
}

absl::StatusOr<BoundCommand> ProgramRunner::Bind(const link::Command& command,
                                                 const link::Program& program,
                                                 const Placements& placements) {
  return BoundCommand::Bind(
      command,
      [&](absl::string_view /*name*/, const v1::Tensor& tensor) -> absl::StatusOr<Storage> {
        if (!tensor.has_name()) return regions_.Find(placements.at(StorageId(tensor)));
        const link::Placement& named = program.names().at(tensor.name());
        return Storage{intermediates_.data() + named.offset(), named.size(),
                       engine_.device().info().place};
      });
}

absl::StatusOr<Program*> ProgramRunner::Load(Loaded& loaded) {
  const link::Program& message = loaded.message;
  // Room for every size at once, since growing would make each of them plan and record again.
  KS_RETURN_IF_ERROR(
      intermediates_.Reserve(std::max(message.scratch_bytes(), message.family_scratch_bytes())));
  if (loaded.program && loaded.generation == intermediates_.generation()) return &*loaded.program;
  std::vector<ProgramOp> ops;
  ops.reserve(message.commands_size());
  for (const link::Command& command : message.commands()) {
    KS_ASSIGN_OR_RETURN(const BoundCommand bound, Bind(command, message, message.placements()));
    ops.push_back({*bound.op(), RunOptionsOf(command.op()), command.feeds_only_next()});
    if (command.has_lifetime()) ops.back().lifetime = command.lifetime();
  }
  loaded.generation = intermediates_.generation();
  return &loaded.program.emplace(
      engine_, workspace_, undo_log_, std::move(ops),
      Tensor::Dense(DType::kUInt8, {message.scratch_bytes()}, intermediates_.data(),
                    engine_.device().info().place));
}

absl::StatusOr<Program::Copies> ProgramRunner::BindCopies(const link::Job& job,
                                                          const link::RunProgram& run,
                                                          v1::Result& result) {
  const link::Program& program = programs_.at(run.program()).message;
  Program::Copies all;
  for (const auto& [commands, copies] :
       {std::pair{&run.inputs(), &all.inputs}, {&run.outputs(), &all.outputs}}) {
    for (const link::Command& command : *commands) {
      KS_ASSIGN_OR_RETURN(const BoundCommand bound, Bind(command, program, job.placements()));
      if (copies == &all.outputs)
        AddOutput(bound, bound.Operands().back(), command.transfer().source().name(), result);
      copies->push_back({bound.transfer()->source, bound.transfer()->destination});
    }
  }
  return all;
}

// After a bad value, later ops read what was there before. That must not be another client's.
absl::Status ProgramRunner::ZeroScratchFor(const link::Program& program) {
  if (zeroed_.family != program.family() || zeroed_.generation != intermediates_.generation())
    zeroed_ = {program.family(), intermediates_.generation()};
  const int64_t bytes = program.scratch_bytes() - zeroed_.bytes;
  if (bytes <= 0) return absl::OkStatus();
  KS_RETURN_IF_ERROR(engine_.device().Zero(intermediates_.data() + zeroed_.bytes, bytes));
  zeroed_.bytes += bytes;
  return absl::OkStatus();
}

absl::Status ProgramRunner::RollBack(const link::Job& job, const link::RunProgram& run) {
  KS_ASSIGN_OR_RETURN(Program* const program, Load(programs_.at(run.program())));
  v1::Result unused;
  KS_ASSIGN_OR_RETURN(const Program::Copies copies, BindCopies(job, run, unused));
  return program->RollBack(copies);
}

absl::StatusOr<bool> ProgramRunner::Run(const link::Job& job, const link::RunProgram& run,
                                        link::CommandDone& done) {
  Loaded& loaded = programs_.at(run.program());
  KS_ASSIGN_OR_RETURN(Program* const program, Load(loaded));
  if (!program->Ready()) return false;
  family_to_load_early_ = job.careful() ? 0 : loaded.message.family();
  const Time start = Clock::now();
  v1::Result& result = *done.mutable_result();
  KS_ASSIGN_OR_RETURN(const Program::Copies copies, BindCopies(job, run, result));

  Device& device = engine_.device();
  const int64_t scratch_bytes = loaded.message.scratch_bytes();
  engine_.runner().note().ExpectWork(/*seconds_of_arithmetic=*/0,
                                     static_cast<double>(scratch_bytes));
  KS_RETURN_IF_ERROR(ZeroScratchFor(loaded.message));
  const Program::Run ran = program->RunAll(job.careful(), copies);

  device.counts().program_runs.fetch_add(1);
  device.counts().program_plans.fetch_add(ran.replanned ? 1 : 0);
  device.counts().program_replays.fetch_add(ran.replayed ? 1 : 0);
  Record({.times = {Clock::now() - start - ran.kernel_time, ran.kernel_time}}, result);
  if (ran.replanned || run.wants_results()) {
    for (const RunReport& report : program->reports()) {
      Record(report, *done.add_op_results());
      done.mutable_op_results()->rbegin()->clear_timing();
    }
  }
  KS_RETURN_IF_ERROR(ran.status);
  return true;
}

}  // namespace kernelserve
