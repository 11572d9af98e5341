#include "server/front/planning/planner.h"

#include <algorithm>

#include "absl/random/random.h"
#include "engine/core/status.h"
#include "engine/ops/gemm/weights.h"
#include "engine/wire/known_fields.h"
#include "engine/wire/options.h"

namespace kernelserve {
namespace {

constexpr int64_t kBytesPerSeed = 10;  // The longest varint.

Transport TransportOf(const v1::Tensor* message) {
  if (message != nullptr && message->has_buffer_id()) return Transport::kShared;
  return message != nullptr && (message->has_resident_id() || message->has_name())
             ? Transport::kResident
             : Transport::kInline;
}

// Among the devices of the first one's kind. One with no worker counts as the busiest.
const ServedDevice* LeastBusy(const Fleet& fleet) {
  const auto kind = [](const ServedDevice& device) {
    return absl::string_view(device.name()).substr(0, device.name().find(':'));
  };
  const auto load = [](const ServedDevice& device) {
    const Supervisor::WorkerStatus worker = device.supervisor->worker_status();
    return std::pair(worker.pid == 0, worker.jobs);
  };
  const ServedDevice* best = &fleet.devices().front();
  for (const ServedDevice& device : fleet.devices()) {
    if (&device != best && kind(device) == kind(*best) && load(device) < load(*best))
      best = &device;
  }
  return best;
}

absl::Status ClaimWrites(const BoundCommand& bound, CommandPlan& plan) {
  for (const Operand& operand : bound.Operands()) {
    if (operand.role == Role::kInput) continue;
    const v1::Tensor* message = bound.Message(operand.name);
    if (message == nullptr || !message->has_resident_id()) continue;
    for (const auto& [id, block] : plan.blocks) {
      if (id != message->resident_id()) continue;
      std::optional<WriteClaim> claim = WriteClaim::Take(block);
      if (!claim) {
        return absl::FailedPreconditionError(absl::StrCat(
            operand.name, " is written, but it lies in a tensor that has been published, which is ",
            "read-only for good; write to another tensor"));
      }
      plan.writes.push_back(*std::move(claim));
      break;
    }
  }
  return absl::OkStatus();
}

}  // namespace

google::protobuf::RepeatedField<uint64_t> PickSeeds(int64_t count) {
  thread_local absl::BitGen generator;
  google::protobuf::RepeatedField<uint64_t> seeds;
  for (int64_t i = 0; i < count; ++i) seeds.Add(absl::Uniform<uint64_t>(generator));
  return seeds;
}

absl::Status CheckTensorLimits(absl::string_view name, const Tensor& tensor, const Limits& limits) {
  if (tensor.rank() > limits.max_rank) {
    return Invalid(name, ".shape has ", tensor.rank(), " dimensions, but --max_rank is ",
                   limits.max_rank);
  }
  if (tensor.bytes() > limits.max_tensor_bytes) {
    return Invalid(name, " is ", Name(tensor.dtype), " ", ToString(tensor.shape), ", or ",
                   tensor.bytes(), " bytes, but --max_tensor_bytes is ", limits.max_tensor_bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<BlockRef> Planner::FindBlock(absl::string_view name, const v1::Tensor& tensor) {
  if (memory_of_ != nullptr) {
    const auto found = memory_of_->blocks_by_id.find(StorageId(tensor));
    if (found != memory_of_->blocks_by_id.end()) return found->second;
  }
  const bool shared = tensor.has_buffer_id();
  return leases_.Find(lease_, shared ? BlockKind::kBuffer : BlockKind::kResident,
                      absl::StrCat(name, shared ? ".buffer_id" : ".resident_id"),
                      StorageId(tensor));
}

absl::Status Planner::FindWeight(link::Command& command) {
  const v1::Tensor* weight = PackedWeightOf(command.op());
  if (weight == nullptr || !weight->has_resident_id()) return absl::OkStatus();
  KS_ASSIGN_OR_RETURN(const BlockRef block, FindBlock(WeightField(command.op()), *weight));
  command.set_weight_layout(block->weight_layout);
  return absl::OkStatus();
}

absl::StatusOr<Storage> Planner::Find(const link::Command& command, absl::string_view name,
                                      const v1::Tensor& tensor, CommandPlan& plan) {
  if (tensor.has_name()) {
    if (names_ == nullptr || !names_->contains(tensor.name()))
      return Invalid(name, ".name is set, but this is no program with that intermediate");
    return Storage{.size = names_->at(tensor.name()).size()};
  }
  KS_ASSIGN_OR_RETURN(BlockRef block, FindBlock(name, tensor));
  const bool is_the_weight = !command.weight_layout().empty() && name == WeightField(command.op());
  if (!block->weight_layout.empty() && !is_the_weight)
    return Invalid(name,
                   ".resident_id names a packed weight, whose bytes cannot be read or written");
  return Storage{.size =
                     plan.blocks.emplace_back(StorageId(tensor), std::move(block)).second->size};
}

absl::StatusOr<CommandPlan> Planner::Plan(link::Command& command) {
  if (command.has_op()) {
    // A program's compiler has checked its ops.
    if (names_ == nullptr) KS_RETURN_IF_ERROR(CheckKnownFields(command.op()));
    KS_RETURN_IF_ERROR(FindWeight(command));
  }
  if (command.op().has_pack_weight() && command.mode() == link::MODE_RUN)
    return Invalid("pack_weight is run by Memory.PackWeight");
  CommandPlan plan;
  const auto lookup = [&](absl::string_view name, const v1::Tensor& tensor) {
    return Find(command, name, tensor, plan);
  };
  KS_ASSIGN_OR_RETURN(const BoundCommand bound, BoundCommand::Bind(command, lookup));
  KS_RETURN_IF_ERROR(ClaimWrites(bound, plan));
  KS_RETURN_IF_ERROR(Route(command, plan));
  if (command.op().has_pack_weight()) plan.packs = Get<PackWeight>(*bound.op()).Params().to.layout;
  if (names_ == nullptr) {
    // Binding passes over an output that has only a name, which would leave it nowhere to go.
    if (const absl::string_view named = bound.given().FirstNamed(); !named.empty())
      return Invalid(named, ".name is set, but only Execute has intermediates");
  }
  const bool runs = command.mode() == link::MODE_RUN;
  if (command.has_op() && (names_ != nullptr || !runs)) {
    for (const Operand& operand : bound.Operands()) {
      if (operand.role == Role::kOutput)
        plan.outputs.push_back({operand.name, operand.tensor->dtype, operand.tensor->shape});
    }
  }
  KS_RETURN_IF_ERROR(CheckLimits(bound, runs, plan));
  if (room_ != nullptr) PlaceOutputs(bound, *command.mutable_op(), plan);

  // Picked here, so that a replay on a new worker draws the same.
  if (const int64_t missing = runs && command.has_op() ? MissingSeeds(*bound.op()) : 0;
      missing > 0) {
    plan.picked_seeds = PickSeeds(missing);
    KeepGivenSeeds(command.op().sample(), plan.picked_seeds);
    SetSeeds(plan.picked_seeds, *command.mutable_op());
  }
  return plan;
}

absl::Status Planner::UseRoom(OutputRoom& room) {
  const v1::OutputSpace& space = room.space();
  KS_ASSIGN_OR_RETURN(room_buffer_, leases_.Find(lease_, BlockKind::kBuffer,
                                                 "output_space.buffer_id", space.buffer_id()));
  const auto size = static_cast<uint64_t>(room_buffer_->size);
  if (space.offset() % OutputRoom::kAlignment != 0)
    return Invalid("output_space.offset is ", space.offset(), "; it must be a multiple of ",
                   OutputRoom::kAlignment);
  if (space.offset() > size || space.size_bytes() > size - space.offset()) {
    return Invalid("output_space has ", space.size_bytes(), " bytes from ", space.offset(),
                   ", but its buffer holds ", size);
  }
  room_ = &room;
  return absl::OkStatus();
}

void Planner::PlaceOutputs(const BoundCommand& bound, v1::Op& op, CommandPlan& plan) {
  for (const Operand& operand : bound.Operands()) {
    if (operand.role != Role::kOutput || bound.Message(operand.name) != nullptr ||
        operand.tensor->elements() == 0)
      continue;
    v1::Tensor& output = MutableTensor(op, operand.name);
    DescribeDense(*operand.tensor, output);
    output.set_buffer_id(room_->space().buffer_id());
    output.set_offset(room_->Take(operand.tensor->bytes()));
    plan.blocks.emplace_back(output.buffer_id(), room_buffer_);
  }
}

absl::Status Planner::CheckLimits(const BoundCommand& bound, bool runs, CommandPlan& plan) {
  int64_t reply_bytes = 0;
  absl::string_view inline_output = "seed";
  for (const Operand& operand : bound.Operands()) {
    KS_RETURN_IF_ERROR(CheckTensorLimits(operand.name, *operand.tensor, limits_));
    if (operand.role == Role::kUpdate) continue;  // Little of it is touched.
    const v1::Tensor* message = bound.Message(operand.name);
    const Transport transport =
        message == nullptr && room_ != nullptr ? Transport::kShared : TransportOf(message);
    const int64_t bytes = WithoutBroadcast(*operand.tensor).bytes();
    const bool is_output = operand.role == Role::kOutput;
    (is_output ? plan.usage.output_bytes
               : plan.usage.input_bytes)[static_cast<size_t>(transport)] += bytes;
    if (is_output && transport == Transport::kInline) {
      if (reply_bytes == 0) inline_output = operand.name;
      reply_bytes += bytes;
    }
  }
  if (const Op* op = bound.op()) {
    plan.usage.flops = Flops(*op);
    if (plan.usage.flops > limits_.max_op_flops) {
      return Invalid("the ", Name(*op), " needs ", plan.usage.flops,
                     " FLOPs, but --max_op_flops is ", limits_.max_op_flops);
    }
    if (names_ != nullptr) {  // The tensors that a program returns are counted with its transfers.
      reply_bytes = 0;
      inline_output = "seed";
    }
    reply_bytes += MissingSeeds(*op) * kBytesPerSeed;
  }
  if (!runs) return absl::OkStatus();
  if (reply_bytes > limits_.max_message_bytes - reply_bytes_) {
    return Invalid(inline_output, " would bring the reply to ", reply_bytes_ + reply_bytes,
                   " bytes, but --max_message_bytes is ", limits_.max_message_bytes,
                   "; have it written to shared memory or a resident tensor");
  }
  reply_bytes_ += reply_bytes;
  return absl::OkStatus();
}

absl::Status Planner::Route(const link::Command& command, CommandPlan& plan) {
  absl::string_view home;
  for (const auto& [id, block] : plan.blocks) {
    if (block->device.empty()) continue;
    if (!home.empty() && home != block->device) {
      return Invalid("the resident tensors are on both ", home, " and ", block->device,
                     "; they must share a device");
    }
    home = block->device;
  }
  const absl::string_view asked = RoutingOf(command.op()).device;
  plan.device_is_given = !asked.empty() || !home.empty();
  if (!plan.device_is_given) {
    if (least_busy_ == nullptr) least_busy_ = LeastBusy(fleet_);
    plan.device = least_busy_;
    return absl::OkStatus();
  }
  KS_ASSIGN_OR_RETURN(plan.device, fleet_.Find(asked.empty() ? home : asked));
  if (home.empty() || plan.device->name() == home) return absl::OkStatus();
  return Invalid("device is ", Quoted(asked), " but the op's resident tensors are on ", home);
}

void Planner::TraceDataFlow(link::Command& command) {
  std::vector<uint32_t> sources;
  ForEachTensor(command.op(), [&](const Operand& operand, const v1::Tensor& tensor) {
    const Role role = operand.role;
    if (StorageId(tensor).empty()) return;
    if (role != Role::kInput) {
      const bool dense = role == Role::kOutput && tensor.strides().empty();
      writes_[StorageId(tensor)].push_back({command.index(), ClaimedBytes(tensor), dense});
      return;
    }
    const auto written = writes_.find(StorageId(tensor));
    if (written == writes_.end()) return;
    const ByteRange read = ClaimedBytes(tensor);
    // Latest first: a write that covers the whole read hides those before it.
    const std::vector<Write>& writes = written->second;
    for (size_t count = writes.size(); count > 0; --count) {
      const Write& write = writes[count - 1];
      if (write.command == command.index() || !write.bytes.Overlaps(read)) continue;
      sources.push_back(write.command);
      if (write.dense && write.bytes.begin <= read.begin && read.end <= write.bytes.end) break;
    }
  });
  command.mutable_reads_from()->Assign(sources.begin(), sources.end());
}

}  // namespace kernelserve
