#include "engine/chain/staging.h"

#include "engine/core/status.h"

namespace kernelserve {
namespace {

absl::string_view InputUnder(const Operand& output, const OperandList& operands) {
  if (output.role == Role::kInput) return {};
  for (const Operand& other : operands) {
    if (other.role == Role::kInput && MayOverlap(*output.tensor, *other.tensor)) return other.name;
  }
  return {};
}

}  // namespace

StagedOp::StagedOp(const Op& original, Place place) : staged_(original) {
  const OperandList originals = Operands(original);
  const OperandList staged = Operands(staged_);
  for (size_t i = 0; i < originals.size(); ++i) {
    const absl::string_view overlapped = InputUnder(originals[i], originals);
    const Tensor& tensor = *originals[i].tensor;
    const bool could_change = originals[i].is_index && tensor.place == Place::kHost;
    if (tensor.place == place && overlapped.empty() && !could_change) continue;
    *staged[i].tensor = Compacted(tensor, place);
    stand_ins_.push_back({originals[i], staged[i].tensor, overlapped});
  }
}

absl::Status StagedOp::Load(Device& device, Arena& scratch) {
  for (const StandIn& stand_in : stand_ins_) {
    KS_ASSIGN_OR_RETURN(stand_in.staged->data, scratch.Allocate(stand_in.staged->Extent().size()));
  }
  for (const StandIn& stand_in : stand_ins_) {
    if (stand_in.original.role == Role::kOutput) continue;
    KS_RETURN_IF_ERROR(device.Copy(WithoutBroadcast(*stand_in.original.tensor),
                                   WithoutBroadcast(*stand_in.staged)));
  }
  return stand_ins_.empty() ? absl::OkStatus() : device.Synchronize();
}

absl::Status StagedOp::Store(Device& device, RunNote& note) {
  for (const StandIn& stand_in : stand_ins_) {
    if (stand_in.original.role == Role::kInput) continue;
    if (!stand_in.overlapped_input.empty()) {
      note.overwritten_input.Set(stand_in.overlapped_input);
      note.overwriting_op_id.store(note.op_id.load());
    }
    KS_RETURN_IF_ERROR(device.Copy(*stand_in.staged, *stand_in.original.tensor));
  }
  return stand_ins_.empty() ? absl::OkStatus() : device.Synchronize();
}

}  // namespace kernelserve
