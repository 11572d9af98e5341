#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/chain/backend.h"
#include "engine/chain/device_table.h"
#include "engine/chain/fallback_cause.h"
#include "engine/chain/scratch_op.h"
#include "engine/execution/runner.h"

namespace kernelserve {

struct EngineOptions {
  BreakerPolicy breaker;
  int64_t max_scratch_bytes = int64_t{8} << 30;
};

struct RunOptions {
  std::string backend;        // Use only this one; empty walks the chain.
  bool warm_up = false;       // Makes Ready wait for the first backend that would accept.
  int counts_as = 1;          // The callers' ops that it stands for.
  bool is_validated = false;  // The caller has done so, for this op or the one it copies.

  bool operator==(const RunOptions&) const = default;
};

// A backend that did not answer.
struct Fallback {
  std::string backend;
  FallbackCause cause;
  std::string reason;

  Outcome outcome() const { return OutcomeOf(cause); }
};

struct RunReport {
  absl::Status status;
  std::string backend;              // That answered; empty on failure.
  std::vector<Fallback> fallbacks;  // Each backend before it, the unsuited ones too.
  RunTimes times;
};

// Sends each op down its chain of backends on one device. One thread makes all calls; others, or
// other processes, may read and change the table meanwhile.
class Engine {
 public:
  // Registers the platform's backends in `table`, which outlives the engine.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Platform platform, DeviceTable& table,
                                                        const EngineOptions& options = {});

  // Validates the op, runs it on the first backend that can, and waits for it. If none can, those
  // with open breakers are tested early. The status is UNIMPLEMENTED if all backends declined,
  // UNAVAILABLE if none is left for another reason, and DATA_LOSS if the device was lost.
  RunReport Run(const Op& op, const RunOptions& options = {});

  // What Run would do now. It runs and counts nothing, and the op needs no data.
  RunReport Explain(const Op& op, const RunOptions& options = {});

  // False while the backend that `options` wants to wait for is still preparing, which this starts.
  // Always true for an op that is neither pinned nor a warm-up.
  bool Ready(const Op& op, const RunOptions& options);

  // Runs `backend`, whatever its switch and breaker say, on a small op like `op` with random data,
  // and checks the answer. It counts and trips nothing. Empty while the backend is still preparing.
  std::optional<absl::Status> SelfTest(const Op& op, absl::string_view backend);

  // Takes the next step in the backends' start-up checks, if one can be taken without waiting, and
  // says whether any are left. A backend with such checks is skipped until they pass.
  bool AdvanceStartUpChecks();

  Device& device() { return *platform_.device; }
  Runner& runner() { return runner_; }
  const EngineOptions& options() const { return options_; }

  // The rest is for programs, audits and tuning, which run backends themselves.
  struct StartUpProgress {
    size_t next = 0;
    bool prepared = false, passed_one = false;
  };

  struct Link {
    AnyBackend* backend;
    int index;  // In the table.
    BackendState* state;
    StartUpProgress checks;
  };

  std::span<Link> links() { return links_; }
  Link* Find(absl::string_view op, absl::string_view backend);  // Null if there is none.
  bool WouldRun(const Link& link, const Op& op) const {
    return link.backend->op_name() == Name(op) && !FindObstacle(link, op, /*pinned=*/false);
  }

  // What Run would do now, and which counters it would raise.
  struct Pick {
    Link* link = nullptr;
    RunReport report;
    std::vector<ResettableCounter*> counters;
    bool provisional = false;  // An earlier backend is preparing.
  };
  // Without `prepares`, a backend that is not ready is left so.
  Pick Choose(const Op& op, const RunOptions& options, bool prepares = true);

  // Changes whenever a switch, a breaker or a fault could make Choose pick otherwise for one of
  // the ops of these names.
  std::vector<bool> Availability(std::span<const absl::string_view> ops) const;

  void Warn(const std::string& text) const {
    if (on_warning) on_warning(text);
  }

  std::function<void(const std::string&)> on_warning;
  std::function<void(const Op& staged, Link&)> on_chosen;

 private:
  Engine(Platform platform, DeviceTable& table, const EngineOptions& options);

  // The links that may run a valid op: its whole chain, or the one that is pinned.
  using Chain = std::span<Link* const>;
  absl::StatusOr<Chain> Candidates(const Op& op, const RunOptions& options) const;

  // Why `link` would not run the op now, or nothing if it would.
  std::optional<Fallback> FindObstacle(const Link& link, const Op& op, bool pinned) const;

  // What a walk does at a backend that would take the op once it has prepared.
  struct IfNotReady {
    bool prepare;  // Starts that.
    bool stop;     // Takes it for the answer.
  };

  // The one walk of a chain. Gives the first link that would run the op, or null, and adds those
  // before it to `fallbacks`. It starts after the ones that are there already.
  Link* Walk(Chain chain, const Op& op, const RunOptions& options, IfNotReady if_not_ready,
             std::vector<Fallback>& fallbacks) const;

  // If no backend was left, the report has neither a backend nor an error.
  RunReport RunOnFirstThatWorks(Chain chain, const Op& op, const RunOptions& options);

  // Whether a backend that would take the op has passed, and so is closed again.
  absl::StatusOr<bool> TestOpenBackends(Chain chain, const Op& op);

  void NoteChosen(const Op& op, Link& link) const;
  std::optional<absl::Status> SelfTest(const Op& op, Link& link);
  std::optional<absl::Status> RunAndVerify(absl::StatusOr<ScratchOp> scratch, Link& link);

  // The verdict on all the link's start-up checks, once there is one.
  std::optional<absl::Status> NextStartUpCheck(Link& link);

  Platform platform_;
  EngineOptions options_;
  Runner runner_;
  std::vector<Link> links_;
  absl::flat_hash_map<absl::string_view, std::vector<Link*>> chains_;  // By op.
};

}  // namespace kernelserve
