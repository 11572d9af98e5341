#pragma once

#include <optional>
#include <vector>

#include "engine/execution/undo_log.h"
#include "engine/program/fusion.h"
#include "engine/program/scratchpad.h"

namespace kernelserve {

// A list of valid ops on fixed memory, to be run many times. Backends are picked once, and again
// whenever a switch, a breaker or a tuned choice changes. Neighbours are fused, and queued with no
// wait between them; from the second run on, a device that can record them replays that.
class Program {
 public:
  // The first three outlive this. `intermediates` holds the values that each run makes anew.
  Program(Engine& engine, Scratchpad& workspace, UndoLog& undo_log, std::vector<ProgramOp> ops,
          const Tensor& intermediates = {});

  // As Engine::Ready, for every op.
  bool Ready();

  struct Run {
    absl::Status status;  // Its message begins with the index of the op that failed.
    Duration kernel_time = {};
    bool replanned = false;  // Or a backend failed: either way, reports() have news.
    bool replayed = false;
  };

  // What a run copies before its first op, and after its last.
  struct Copies {
    std::vector<TensorCopy> inputs, outputs;
  };

  // Stops at the first op that fails, though those queued with it may have run, and rolls back what
  // was overwritten in place. `careful` waits for each op, so that a crash names its backend.
  Run RunAll(bool careful, const Copies& copies);

  // Undoes a run that another process left unfinished.
  absl::Status RollBack(const Copies& copies);

  // Of the last run, for each op. Ops that were queued together have no times of their own.
  const std::vector<RunReport>& reports() const { return reports_; }

 private:
  // One op, or the fusion of several.
  struct Node {
    std::vector<size_t> parts;
    std::optional<Op> fused;
    Engine::Link* link = nullptr;  // Null unless it can be queued among others.
    std::vector<ResettableCounter*> counters;
    std::shared_ptr<const void> retained;

    size_t first() const { return parts.front(); }
  };

  // Nodes that are queued together, or a single one that is not.
  struct Segment {
    size_t first, end;
    Duration longest = {};
    int runs = 0;
    Device::Replay replay;
  };

  const Op& OpOf(const Node& node) const {
    return node.fused ? *node.fused : ops_[node.first()].op;
  }
  bool Stale() const;
  absl::Status Plan();
  void AddNode(Node node, bool prepares);

  // The fusion that starts at `first`, if a backend takes one now or, as `ready` says, soon will.
  struct Found {
    Fusion fusion;
    bool ready;
  };
  std::optional<Found> FindFusion(size_t first);
  void PickBackend(Node& node, bool prepares);
  void RetryFusion(Engine::Link& link, const Op& fused);

  // False if a backend refused to queue its op, so that the run must start again, carefully.
  absl::StatusOr<bool> Attempt(bool careful, const Copies& copies, Run& run);
  absl::Status RunAlone(const Node& node, Run& run);
  absl::Status Enqueue(const Segment& segment);
  absl::StatusOr<bool> RunTogether(Segment& segment, std::span<const TensorCopy> then, Run& run);

  // Null unless the node overwrites cache slots that the run may have read.
  const Overwrites::Update* UpdateOf(const Node& node) const;

  Engine& engine_;
  Scratchpad& workspace_;
  UndoLog& undo_log_;
  std::vector<ProgramOp> ops_;
  OverwriteTracer tracer_;
  std::vector<std::optional<size_t>> updates_;  // For each op, as the tracer gave them.
  std::vector<RunReport> reports_;
  std::vector<size_t> fusable_;  // For each op, how many from it on are neither pinned nor updates.
  std::vector<std::pair<const FusionPattern*, std::vector<Engine::Link*>>> patterns_;
  std::vector<absl::string_view> op_names_;  // Of its ops and what they may fuse into, each once.

  std::vector<Node> nodes_;
  std::vector<Segment> segments_;
  std::vector<bool> availability_;  // Of those ops' backends, when this was planned.
  Choices choices_;                 // For its nodes' classes, likewise. Workspace depends on them.
  int64_t workspace_bytes_ = 0;
  uint64_t workspace_generation_ = 0, undo_log_generation_ = 0;
  Time replan_at_;
};

}  // namespace kernelserve
