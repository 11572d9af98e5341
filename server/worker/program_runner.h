#pragma once

#include <map>
#include <optional>

#include "engine/program/program.h"
#include "server/link/binding.h"
#include "server/worker/regions.h"

namespace kernelserve {

// The front's programs. A run goes from its inputs to its outputs with nothing in between, so all
// programs share one scratch memory for their intermediates.
class ProgramRunner {
 public:
  ProgramRunner(Engine& engine, Regions& regions, UndoLog& undo_log);

  // May be called while the device works. A new size of the last run's program is loaded at once,
  // but only one for each run, since that takes no turn.
  void Add(link::Program program);
  void Drop(uint64_t id) { programs_.erase(id); }

  // False if the run has to wait for a backend to prepare.
  absl::StatusOr<bool> Run(const link::Job& job, const link::RunProgram& run,
                           link::CommandDone& done);

  // Undoes a run that the last worker left unfinished.
  absl::Status RollBack(const link::Job& job, const link::RunProgram& run);

  void ReleaseScratch();
  void TrimScratch();

 private:
  struct Loaded {
    link::Program message;
    std::optional<Program> program;
    uint64_t generation = 0;  // Of the scratch memory that it is bound to.
  };

  using Placements = google::protobuf::Map<std::string, link::Placement>;
  absl::StatusOr<BoundCommand> Bind(const link::Command& command, const link::Program& program,
                                    const Placements& placements);
  absl::StatusOr<Program*> Load(Loaded& loaded);

  absl::Status ZeroScratchFor(const link::Program& program);

  // Inline outputs are given room in `result`.
  absl::StatusOr<Program::Copies> BindCopies(const link::Job& job, const link::RunProgram& run,
                                             v1::Result& result);

  Engine& engine_;
  Regions& regions_;
  UndoLog& undo_log_;
  Scratchpad intermediates_, workspace_;
  struct Zeroed {
    uint64_t family = 0, generation = 0;
    int64_t bytes = 0;
  } zeroed_;  // The start of the scratch memory, which since then only that family has used.
  std::map<uint64_t, Loaded> programs_;
  uint64_t family_to_load_early_ = 0;
};

}  // namespace kernelserve
