#pragma once

#include <optional>

#include "engine/chain/engine.h"
#include "kernelserve/link/link.pb.h"
#include "server/wire/binding.h"
#include "server/worker/regions.h"

namespace kernelserve {

// Does one step of a job on the engine.
class StepRunner {
 public:
  StepRunner(Engine& engine, Regions& regions, RunNote& note)
      : engine_(engine), regions_(regions), note_(note) {}

  // Empty if the step has to wait for a backend to prepare. A new slab's descriptor goes to `fd`.
  std::optional<v1::Result> Run(const link::Job& job, const link::Step& step, UniqueFd& fd);

 private:
  // False if the step has to wait.
  absl::StatusOr<bool> RunBound(const link::Job& job, const link::Step& step, v1::Result& result);
  absl::Status Zero(const link::Placement& placement);
  absl::Status CreateSlab(int64_t bytes, UniqueFd& fd);

  Engine& engine_;
  Regions& regions_;
  RunNote& note_;
};

}  // namespace kernelserve
