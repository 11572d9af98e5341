#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernelserve/v1/kernels.pb.h"
#include "server/front/call.h"
#include "server/front/config.h"
#include "server/front/devices/fleet.h"
#include "server/front/memory/leases.h"
#include "server/front/observability/op_metrics.h"
#include "server/front/planning/output_room.h"
#include "server/front/planning/runs.h"

namespace kernelserve {

// Whether a command may read what an earlier one writes, and so must not run if that one fails.
enum class DataFlow : uint8_t { kIndependent, kChained };

// The one path that all work takes to the workers. Each method but StartProgram blocks until the
// work is done, or the call is cancelled. Thread-safe.
class Dispatcher {
 public:
  Dispatcher(const Limits& limits, const Fleet& fleet, Leases& leases, OpMetrics& metrics);

  // Runs ops or transfers in order, with a result for each. An error is the whole call's. If
  // `room` turns out too small, nothing runs and there are no results.
  absl::StatusOr<std::vector<v1::Result>> Run(const Call& call, std::vector<link::Command> commands,
                                              DataFlow flow, OutputRoom* room = nullptr);

  // Runs one command, whose failure is the call's.
  absl::StatusOr<v1::Result> RunOne(const Call& call, link::Command command);

  // The request's inputs and destinations are taken.
  absl::Status RunProgram(const Call& call, const std::shared_ptr<const StoredProgram>& program,
                          v1::ExecuteRequest& request, v1::ExecuteResponse& response);

  // RunProgram's two halves. `follows` is as in Supervisor::Submit, and on the program's device.
  absl::StatusOr<ProgramRun> StartProgram(const Call& call,
                                          const std::shared_ptr<const StoredProgram>& program,
                                          v1::ExecuteRequest& request, Job* follows = nullptr);
  absl::Status FinishProgram(const Call& call, ProgramRun& run, v1::ExecuteResponse& response);

  // A resident block: of zeros, unless it is for a packed weight.
  absl::StatusOr<std::shared_ptr<Block>> Allocate(const Call& call, const ServedDevice& device,
                                                  int64_t bytes, ResidentPool::Use use);

  // A new packed weight. The op's tensors are taken.
  absl::StatusOr<BlockRef> Pack(const Call& call, v1::PackWeightOp& op);

 private:
  struct Item;

  // Runs the valid items from `next` on, as far as they share a device, and moves `next` past them.
  absl::Status RunOnOneDevice(const Call& call, std::vector<Item>& items, size_t& next);
  absl::StatusOr<BlockRef> PackInOneOrder(const Call& call, v1::PackWeightOp& op);
  void Record(const Call& call, const Item& item);

  const Limits& limits_;
  const Fleet& fleet_;
  Leases& leases_;
  OpMetrics& metrics_;
};

}  // namespace kernelserve
