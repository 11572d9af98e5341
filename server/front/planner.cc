#include "server/front/planner.h"

#include <algorithm>
#include <limits>

#include "absl/random/random.h"
#include "engine/core/status.h"
#include "server/wire/known_fields.h"
#include "server/wire/options.h"

namespace kernelserve {
namespace {

constexpr int64_t kBytesPerSeed = 10;  // The longest varint.

Transport TransportOf(const v1::Tensor* message) {
  if (message != nullptr && message->has_buffer_id()) return Transport::kShared;
  return message != nullptr && message->has_resident_id() ? Transport::kResident
                                                          : Transport::kInline;
}

// The bytes of its storage that a tensor claims, even past the storage's end; all of them if its
// layout makes no sense.
ByteRange ClaimedBytes(const v1::Tensor& message) {
  constexpr int64_t kBoundless = std::numeric_limits<int64_t>::max() / 2;
  const auto lookup = [](absl::string_view, const v1::Tensor&) {
    return Storage{.size = kBoundless};
  };
  const absl::StatusOr<Tensor> tensor = FromWire("", message, lookup, ShapeOnly::kRefused);
  if (!tensor.ok()) return {0, kBoundless};
  return tensor->Extent().Shifted(static_cast<int64_t>(message.offset()));
}

}  // namespace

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

absl::StatusOr<StepPlan> Planner::Plan(link::Step& step) {
  if (step.has_op()) KS_RETURN_IF_ERROR(CheckKnownFields(step.op()));
  StepPlan plan;
  const auto lookup = [&](absl::string_view name,
                          const v1::Tensor& tensor) -> absl::StatusOr<Storage> {
    const bool shared = tensor.has_buffer_id();
    KS_ASSIGN_OR_RETURN(BlockRef block,
                        leases_.Find(lease_, shared ? BlockKind::kBuffer : BlockKind::kResident,
                                     absl::StrCat(name, shared ? ".buffer_id" : ".resident_id"),
                                     StorageId(tensor)));
    return Storage{.size =
                       plan.blocks.emplace_back(StorageId(tensor), std::move(block)).second->size};
  };
  KS_ASSIGN_OR_RETURN(const BoundStep bound, BoundStep::Bind(step, lookup));
  KS_ASSIGN_OR_RETURN(plan.device, Route(step, plan));
  const bool runs = step.mode() == link::MODE_RUN;
  KS_RETURN_IF_ERROR(CheckLimits(bound, runs, plan));

  // Picked here, so that a replay on a new worker draws the same.
  if (const int64_t missing = runs && step.has_op() ? MissingSeeds(*bound.op()) : 0; missing > 0) {
    thread_local absl::BitGen generator;
    for (int64_t i = 0; i < missing; ++i) plan.picked_seeds.Add(absl::Uniform<uint64_t>(generator));
    SetSeeds(plan.picked_seeds, *step.mutable_op());
  }
  return plan;
}

absl::Status Planner::CheckLimits(const BoundStep& bound, bool runs, StepPlan& plan) {
  int64_t reply_bytes = 0;
  absl::string_view inline_output = "seed";
  for (const Operand& operand : bound.Operands()) {
    KS_RETURN_IF_ERROR(CheckTensorLimits(operand.name, *operand.tensor, limits_));
    if (operand.role == Role::kUpdate) continue;  // Little of it is touched.
    const Transport transport = TransportOf(bound.Message(operand.name));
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

absl::StatusOr<const ServedDevice*> Planner::Route(const link::Step& step,
                                                   const StepPlan& plan) const {
  absl::string_view home;
  for (const auto& [id, block] : plan.blocks) {
    if (block->device.empty()) continue;
    if (!home.empty() && home != block->device) {
      return Invalid("the resident tensors are on both ", home, " and ", block->device,
                     "; they must share a device");
    }
    home = block->device;
  }
  const std::string asked = RoutingOf(step.op()).device;
  KS_ASSIGN_OR_RETURN(const ServedDevice* device, fleet_.Find(asked.empty() ? home : asked));
  if (home.empty() || device->name() == home) return device;
  return Invalid("device is ", Quoted(asked), " but the op's resident tensors are on ", home);
}

void Planner::TraceDataFlow(link::Step& step) {
  std::vector<uint32_t> sources;
  ForEachTensor(step.op(), [&](Role role, const v1::Tensor& tensor) {
    if (StorageId(tensor).empty()) return;
    if (role != Role::kInput) {
      const bool dense = role == Role::kOutput && tensor.strides().empty();
      writes_[StorageId(tensor)].push_back({step.index(), ClaimedBytes(tensor), dense});
      return;
    }
    const auto written = writes_.find(StorageId(tensor));
    if (written == writes_.end()) return;
    const ByteRange read = ClaimedBytes(tensor);
    // Latest first: a write that covers the whole read hides those before it.
    const std::vector<Write>& writes = written->second;
    for (size_t count = writes.size(); count > 0; --count) {
      const Write& write = writes[count - 1];
      if (write.step == step.index() || !write.bytes.Overlaps(read)) continue;
      sources.push_back(write.step);
      if (write.dense && write.bytes.begin <= read.begin && read.end <= write.bytes.end) break;
    }
  });
  step.mutable_reads_from()->Assign(sources.begin(), sources.end());
}

}  // namespace kernelserve
