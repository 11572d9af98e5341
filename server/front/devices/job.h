#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/notification.h"
#include "engine/core/clock.h"
#include "kernelserve/link/link.pb.h"
#include "server/front/call.h"
#include "server/front/memory/block.h"
#include "server/front/memory/write_claim.h"
#include "server/front/planning/stored_program.h"

namespace kernelserve {

// Unless `id` is there already. The placement is true for as long as `pinned` holds the block.
inline void AddPlacement(const std::string& id, const BlockRef& unpinned,
                         google::protobuf::Map<std::string, link::Placement>& placements,
                         std::vector<BlockRef>& pinned) {
  if (placements.contains(id)) return;
  const Block& block = *pinned.emplace_back(Pin(unpinned));
  link::Placement& placement = placements[id];
  placement.set_region(block.region->id);
  placement.set_offset(block.offset);
  placement.set_size(block.size);
  placement.set_read_only(!block.weight_layout.empty());
}

// Commands for one worker, and what has come of them. From its submission until `done`, only the
// supervisor touches it.
struct Job {
  explicit Job(const Call& call)
      : caller(call.caller),
        lease_number(call.lease_number),
        owner(call.owner),
        place_in_queue(call.admission) {
    set_arrival(call.arrival);
    body().set_deadline_nanoseconds(
        std::chrono::nanoseconds(call.deadline.time_since_epoch()).count());
    body().set_owner(call.owner);
    body().set_priority(call.priority);
  }

  link::Job& body() { return *message.mutable_job(); }
  link::Command& AddCommand() {
    ++commands;
    return *body().add_commands();
  }

  // Lets the commands name `block` by `id`, and keeps its memory until the job is done.
  void Use(const std::string& id, const BlockRef& block) {
    AddPlacement(id, block, *body().mutable_placements(), blocks);
  }

  // The first command with no result. A replay drops finished commands from the front of the
  // message.
  const link::Command& NextCommand() {
    return body().commands(body().commands_size() - (commands - static_cast<int>(results.size())));
  }

  // Of a job that is done.
  bool succeeded() const { return !cancelled && message.job().failed().empty(); }

  Time arrival() const {
    return Time(std::chrono::nanoseconds(message.job().arrival_nanoseconds()));
  }
  void set_arrival(Time time) {
    body().set_arrival_nanoseconds(std::chrono::nanoseconds(time.time_since_epoch()).count());
  }

  std::string caller;
  uint64_t lease_number, owner;

  link::ToWorker message;
  int commands = 0;
  std::vector<BlockRef> blocks;
  std::vector<WriteClaim> writes;
  std::shared_ptr<const void> place_in_queue;    // Held even if the caller has left.
  std::shared_ptr<const StoredProgram> program;  // If its one command runs that.
  std::shared_ptr<Job> follower;                 // Is submitted if this succeeds.
  bool cancelled = false;
  std::atomic<bool> cancelled_by_operator = false;  // Its caller watches this.
  Time running_abandoned_since = Time::max();
  int deaths_in_next_command = 0;
  std::vector<int> tripped_by_next_command;  // Indices of backends.

  std::vector<v1::Result> results;                            // One for each command, in the end.
  google::protobuf::RepeatedPtrField<v1::Result> op_results;  // Of the program.
  UniqueFd slab;                                              // From a create_slab command.
  absl::Notification done;
};

}  // namespace kernelserve
