#pragma once

#include <optional>
#include <vector>

#include "engine/program/fusion.h"
#include "engine/program/scratchpad.h"

namespace kernelserve {

// A list of valid ops on fixed memory, to be run many times. Backends are picked once, and again
// whenever a switch, a breaker or a tuned choice changes. Neighbours are fused, and queued with no
// wait between them; from the second run on, a device that can record them replays that.
class Program {
 public:
  // `engine` and `workspace` outlive this.
  Program(Engine& engine, Scratchpad& workspace, std::vector<ProgramOp> ops);

  // As Engine::Ready, for every op.
  bool Ready();

  struct Run {
    absl::Status status;  // Its message begins with the index of the op that failed.
    Duration kernel_time = {};
    bool replanned = false;  // Or a backend failed: either way, reports() have news.
    bool replayed = false;
  };

  // Stops at the first op that fails, but those queued with it may have run. `careful` waits for
  // each op, so that a crash names its backend. `then` queues what is to follow, and is waited for.
  Run RunAll(bool careful, absl::FunctionRef<absl::Status()> then);

  // Of the last run, for each op. Ops that were queued together have no times of their own.
  const std::vector<RunReport>& reports() const { return reports_; }

 private:
  // One op, or the fusion of `count`.
  struct Step {
    size_t first, count;
    std::optional<Op> fused;
    Engine::Link* link = nullptr;  // Null unless it can be queued among others.
    std::vector<ResettableCounter*> counters;
  };

  // Steps that are queued together, or a single one that is not.
  struct Stretch {
    size_t first, end;
    Duration longest = {};
    int runs = 0;
    Device::Replay replay;
  };

  const Op& OpOf(const Step& step) const { return step.fused ? *step.fused : ops_[step.first].op; }
  bool Stale() const;
  absl::Status Plan();
  Step PlanStep(size_t first);
  void RetryFusion(Engine::Link& link, const Op& fused);

  absl::Status RunAlone(const Step& step, Run& run);
  absl::Status Enqueue(const Stretch& stretch);

  // False if a backend refused to queue its op, so that every step must be run alone.
  absl::StatusOr<bool> RunTogether(Stretch& stretch, absl::FunctionRef<absl::Status()> then,
                                   Run& run);
  void NoteOverwrites(size_t first_op, size_t end_op);

  Engine& engine_;
  Scratchpad& workspace_;
  std::vector<ProgramOp> ops_;
  std::vector<RunReport> reports_;

  std::vector<Step> steps_;
  std::vector<Stretch> stretches_;
  std::vector<bool> availability_;  // Of the engine's links, when this was planned.
  Choices choices_;                 // For its steps' classes, likewise. Workspace depends on them.
  uint64_t workspace_generation_ = 0;
  Time replan_at_;
  bool careful_next_ = false;  // To find the backend that made a run abort.
};

}  // namespace kernelserve
