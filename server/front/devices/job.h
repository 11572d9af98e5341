#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "engine/core/clock.h"
#include "kernelserve/link/link.pb.h"
#include "server/front/memory/block.h"

namespace kernelserve {

// Steps for one worker, and what has come of them. From Supervisor::Submit until `done`, only the
// supervisor touches it.
struct Job {
  explicit Job(Time arrival) {
    body().set_arrival_nanoseconds(std::chrono::nanoseconds(arrival.time_since_epoch()).count());
  }

  link::Job& body() { return *message.mutable_job(); }
  link::Step& AddStep() {
    ++steps;
    return *body().add_steps();
  }

  // Lets the steps name `block` by `id`, and keeps its memory until the job is done.
  void Use(const std::string& id, const BlockRef& block) {
    if (body().placements().contains(id)) return;
    link::Placement& placement = (*body().mutable_placements())[id];
    placement.set_region(block->region->id);
    placement.set_offset(block->offset);
    placement.set_size(block->size);
    blocks.push_back(block);
  }

  // The first step with no result. A replay drops finished steps from the front of the message.
  const link::Step& NextStep() {
    return body().steps(body().steps_size() - (steps - static_cast<int>(results.size())));
  }

  link::ToWorker message;
  int steps = 0;
  std::vector<BlockRef> blocks;
  std::shared_ptr<const void> place_in_queue;  // Held even if the caller has left.
  bool cancelled = false;
  int deaths_in_next_step = 0;

  std::vector<v1::Result> results;  // One for each step, in the end.
  UniqueFd slab;                    // From a create_slab step.
  absl::Notification done;
};

}  // namespace kernelserve
