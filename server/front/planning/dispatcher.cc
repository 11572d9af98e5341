#include "server/front/planning/dispatcher.h"

#include <utility>

#include "engine/core/status.h"
#include "engine/ops/gemm/weights.h"
#include "engine/wire/status.h"
#include "server/front/memory/slab_jobs.h"
#include "server/front/planning/planner.h"

namespace kernelserve {

struct Dispatcher::Item {
  link::Command command;
  absl::string_view op;  // Empty for a transfer.
  bool counts = false;   // In the metrics.
  CommandPlan plan;      // With no device if the command is not valid.
  v1::Result result;
};

Dispatcher::Dispatcher(const Limits& limits, const Fleet& fleet, Leases& leases, OpMetrics& metrics)
    : limits_(limits), fleet_(fleet), leases_(leases), metrics_(metrics) {}

absl::StatusOr<std::vector<v1::Result>> Dispatcher::Run(const Call& call,
                                                        std::vector<link::Command> commands,
                                                        DataFlow flow, OutputRoom* room) {
  std::vector<Item> items(commands.size());
  Planner planner(limits_, fleet_, leases_, call.lease);
  if (room != nullptr) KS_RETURN_IF_ERROR(planner.UseRoom(*room));
  for (size_t i = 0; i < items.size(); ++i) {
    Item& item = items[i];
    item.command = std::move(commands[i]);
    item.command.set_index(i);
    item.op = KindName(item.command.op());
    item.counts = item.command.mode() == link::MODE_RUN;
    if (absl::StatusOr<CommandPlan> plan = planner.Plan(item.command); plan.ok()) {
      item.plan = *std::move(plan);
    } else {
      item.result = FailedResult(plan.status());
    }
    if (flow == DataFlow::kChained) planner.TraceDataFlow(item.command);
  }
  if (room != nullptr && !room->is_enough()) return std::vector<v1::Result>();

  absl::Status status;
  for (size_t next = 0; next < items.size() && status.ok();)
    status = RunOnOneDevice(call, items, next);
  std::vector<v1::Result> results;
  results.reserve(items.size());
  for (Item& item : items) {
    if (!item.result.has_status()) item.result = FailedResult(status);
    Record(call, item);
    results.push_back(std::move(item.result));
  }
  KS_RETURN_IF_ERROR(status);
  return results;
}

absl::Status Dispatcher::RunOnOneDevice(const Call& call, std::vector<Item>& items, size_t& next) {
  const auto job = std::make_shared<Job>(call);
  std::vector<Item*> members;
  for (; next < items.size(); ++next) {
    Item& item = items[next];
    if (item.plan.device == nullptr) continue;
    if (!members.empty() && item.plan.device != members[0]->plan.device) break;
    job->AddCommand() = std::move(item.command);
    for (const auto& [id, block] : std::exchange(item.plan.blocks, {})) job->Use(id, block);
    for (WriteClaim& claim : item.plan.writes) job->writes.push_back(std::move(claim));
    members.push_back(&item);
  }
  if (members.empty()) return absl::OkStatus();
  for (size_t i = 0; i < next; ++i) {
    if (items[i].result.status().code() != 0) job->body().add_failed(i);
  }
  KS_RETURN_IF_ERROR(members[0]->plan.device->supervisor->Run(job, call));
  for (size_t i = 0; i < members.size(); ++i) {
    members[i]->result = std::move(job->results[i]);
    members[i]->result.mutable_seeds()->Swap(&members[i]->plan.picked_seeds);
  }
  return absl::OkStatus();
}

void Dispatcher::Record(const Call& call, const Item& item) {
  if (item.counts)
    metrics_.RecordOp(item.op, item.result, item.plan.usage, Clock::now() - call.arrival);
}

absl::StatusOr<v1::Result> Dispatcher::RunOne(const Call& call, link::Command command) {
  std::vector<link::Command> commands;
  commands.push_back(std::move(command));
  KS_ASSIGN_OR_RETURN(std::vector<v1::Result> results,
                      Run(call, std::move(commands), DataFlow::kIndependent));
  KS_RETURN_IF_ERROR(FromWire(results.front().status()));
  return std::move(results.front());
}

absl::Status Dispatcher::RunProgram(const Call& call,
                                    const std::shared_ptr<const StoredProgram>& program,
                                    v1::ExecuteRequest& request, v1::ExecuteResponse& response) {
  KS_ASSIGN_OR_RETURN(ProgramRun run, StartProgram(call, program, request));
  return FinishProgram(call, run, response);
}

absl::StatusOr<ProgramRun> Dispatcher::StartProgram(
    const Call& call, const std::shared_ptr<const StoredProgram>& program,
    v1::ExecuteRequest& request, Job* follows) {
  Planner planner(limits_, fleet_, leases_, call.lease);
  KS_ASSIGN_OR_RETURN(ProgramRun run, ProgramRun::Plan(program, request, planner, call));
  program->device->supervisor->Submit(run.job(), follows);
  return run;
}

absl::Status Dispatcher::FinishProgram(const Call& call, ProgramRun& run,
                                       v1::ExecuteResponse& response) {
  Job& job = *run.job();
  const StoredProgram& program = *job.program;
  KS_RETURN_IF_ERROR(program.device->supervisor->Await(job, call));
  KS_RETURN_IF_ERROR(FromWire(job.results.front().status()));
  run.Respond(response);
  metrics_.RecordProgram(response.program(), run.usage(), Clock::now() - job.arrival());
  for (const auto& [kind, count] : program.ops_by_kind)
    metrics_.CountSuccesses(kind, program.device->name(), count);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Block>> Dispatcher::Allocate(const Call& call,
                                                            const ServedDevice& device,
                                                            int64_t bytes, ResidentPool::Use use) {
  SlabJobs worker(*device.supervisor, call);
  KS_ASSIGN_OR_RETURN(std::shared_ptr<Block> block, device.residents->Allocate(bytes, worker, use));
  if (use == ResidentPool::Use::kPacked) return block;
  const auto job = std::make_shared<Job>(call);
  job->AddCommand().set_zero("new");
  job->Use("new", block);
  KS_RETURN_IF_ERROR(device.supervisor->Run(job, call));
  KS_RETURN_IF_ERROR(FromWire(job->results.front().status()));
  return block;
}

// The layout depends on what g_idx holds, which only a worker can see.
absl::StatusOr<BlockRef> Dispatcher::Pack(const Call& call, v1::PackWeightOp& op) {
  if (op.has_packed()) return Invalid("packed is set; leave it to the server");
  if (op.group_order() != v1::GROUP_ORDER_UNSPECIFIED) return PackInOneOrder(call, op);
  for (const v1::GroupOrder order : {v1::GROUP_ORDER_RISING, v1::GROUP_ORDER_SHUFFLED}) {
    op.set_group_order(order);
    absl::StatusOr<BlockRef> block = PackInOneOrder(call, op);
    if (!absl::IsFailedPrecondition(block.status())) return block;
  }
  op.set_group_order(v1::GROUP_ORDER_ANY);
  return PackInOneOrder(call, op);
}

absl::StatusOr<BlockRef> Dispatcher::PackInOneOrder(const Call& call, v1::PackWeightOp& op) {
  const auto job = std::make_shared<Job>(call);
  link::Command& command = job->AddCommand();
  command.mutable_op()->mutable_pack_weight()->Swap(&op);
  command.set_mode(link::MODE_EXPLAIN);  // Until it has an output.
  KS_ASSIGN_OR_RETURN(const CommandPlan plan,
                      Planner(limits_, fleet_, leases_, call.lease).Plan(command));
  const int64_t bytes = PackedBytes(plan.packs);
  KS_ASSIGN_OR_RETURN(std::shared_ptr<Block> block,
                      Allocate(call, *plan.device, bytes, ResidentPool::Use::kPacked));
  command.set_mode(link::MODE_RUN);
  v1::Tensor& packed = *command.mutable_op()->mutable_pack_weight()->mutable_packed();
  DescribeDense(Tensor::Dense(DType::kUInt8, {bytes}), packed);
  packed.set_resident_id("new");
  job->Use("new", block);
  for (const auto& [id, used] : plan.blocks) job->Use(id, used);
  KS_RETURN_IF_ERROR(plan.device->supervisor->Run(job, call));
  op.Swap(command.mutable_op()->mutable_pack_weight());
  op.clear_packed();
  const v1::Result& result = job->results.front();
  if (!absl::IsFailedPrecondition(FromWire(result.status())))
    metrics_.RecordOp(PackWeight::kName, result, plan.usage, Clock::now() - call.arrival);
  KS_RETURN_IF_ERROR(FromWire(result.status()));
  block->weight_layout = ToBytes(plan.packs);
  block->weight_format = op.format();
  return block;
}

}  // namespace kernelserve
