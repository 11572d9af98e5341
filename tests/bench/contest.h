#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chain/backend.h"
#include "engine/chain/scratch_op.h"

namespace kernelserve {

// The verdict of a pinned backend, once it has had time to prepare.
Verdict SettledVerdict(AnyBackend& backend, const Op& op, const DeviceInfo& device);

struct Score {
  std::string backend;
  std::string declined;         // Why it has no times, or empty.
  std::vector<double> seconds;  // For one launch, from each round, in rising order.

  double median() const { return seconds[seconds.size() / 2]; }
};

// Several backends racing on one op, with the same random inputs in device memory.
class Contest {
 public:
  // Runs each backend once and checks its output against the reference. `names` picks backends;
  // empty picks all but the reference. `platform` outlives the result.
  static absl::StatusOr<std::unique_ptr<Contest>> Prepare(const Platform& platform,
                                                          const Op& shapes,
                                                          const std::vector<std::string>& names);

  // The backends take turns, so that all meet the same clocks and temperature.
  absl::StatusOr<std::vector<Score>> Race(int rounds);

  double flops() const { return Flops(host_.op()); }
  double bytes() const;  // Each tensor once.

 private:
  struct Entrant {
    AnyBackend* backend;
    std::string declined;
    Memory workspace;
    int launches_per_round = 1;
  };

  Contest(Device& device, ScratchOp host) : device_(device), host_(std::move(host)) {}

  absl::Status PlaceCopies();
  absl::Status Enter(AnyBackend& backend);
  absl::Status CheckOutput(Entrant& entrant);
  absl::StatusOr<double> SecondsPerLaunch(Entrant& entrant, int launches);

  Device& device_;
  ScratchOp host_;
  std::vector<Memory> memory_;
  std::vector<Op> copies_;  // Used in turn, so that no launch finds its inputs in the cache.
  size_t next_copy_ = 0;
  std::vector<Entrant> entrants_;
};

}  // namespace kernelserve
