#include "engine/execution/overwrites.h"

#include <algorithm>

#include "engine/execution/staging.h"
#include "engine/ops/attention/rope.h"
#include "engine/ops/indexing/copy_pages.h"
#include "engine/ops/sequence/sequence.h"
#include "kernels/common/params/slot_backup.h"

namespace kernelserve {
namespace {

// The sequence op, if it is one that advances a state.
const host::Call* FindAdvance(const Op& op) {
  const auto* call = GetIf<host::Call>(&op);
  return call != nullptr && call->has("state") ? call : nullptr;
}

bool ReadsWhatItUpdates(const Op& op) {
  if (FindAdvance(op) != nullptr) return true;
  const auto* copy = GetIf<CopyPages>(&op);
  return copy != nullptr && !copy->source.present();
}

}  // namespace

void Overwrites::Add(const Tensor& tensor) { tensors.push_back(WithoutBroadcast(tensor)); }

size_t Overwrites::AddUpdate(const Op& op) {
  int64_t bytes = 0;
  if (const AppendKv* append = FindAppend(op)) {
    updates.push_back({*append, slot_bytes});
    bytes = SlotBackupParams{append->Params()}.bytes();
  } else {
    CopyPages copy = Get<CopyPages>(op);
    copy.source = {};  // The backup does not read it, so it need not be brought to the device.
    bytes = PageBackupParams{copy.Params()}.bytes();
    updates.push_back({std::move(copy), slot_bytes});
  }
  slot_bytes += RoundUp(bytes, kAllocationAlignment);
  return updates.size() - 1;
}

void OverwriteTracer::TensorSet::Add(const Tensor& tensor) {
  addresses_.push_back(Addresses(tensor));
  tensors_.push_back(tensor);
}

bool OverwriteTracer::TensorSet::Overlaps(const Tensor& tensor) const {
  const ByteRange addresses = Addresses(tensor);
  for (size_t i = 0; i < addresses_.size(); ++i) {
    if (addresses_[i].Overlaps(addresses) && MayOverlap(tensors_[i], tensor)) return true;
  }
  return false;
}

bool OverwriteTracer::TensorSet::Covers(const Tensor& tensor) const {
  const ByteRange addresses = Addresses(tensor);
  for (size_t i = 0; i < addresses_.size(); ++i) {
    if (addresses_[i].begin <= addresses.begin && addresses.end <= addresses_[i].end &&
        tensors_[i].place == tensor.place && (tensors_[i].IsDense() || tensors_[i] == tensor))
      return true;
  }
  return false;
}

std::optional<size_t> OverwriteTracer::Trace(const Op& op) {
  OperandList operands = Operands(op);
  const auto passed_over = std::ranges::remove_if(operands, [&](const Operand& operand) {
    return operand.tensor->data == nullptr || operand.tensor->elements() == 0 ||
           MayOverlap(*operand.tensor, scratch_);
  });
  operands.erase(passed_over.begin(), passed_over.end());
  for (const Operand& operand : operands) {
    const bool is_read = operand.role == Role::kInput || ReadsWhatItUpdates(op);
    if (is_read && !outputs_.Covers(*operand.tensor)) old_reads_.Add(*operand.tensor);
  }
  bool saves_slots = false;
  for (const Operand& operand : operands) {
    const Tensor& tensor = *operand.tensor;
    if (operand.role == Role::kUpdate) {
      saves_slots |= old_reads_.Overlaps(tensor);
      updates_.Add(tensor);
    } else if (operand.role == Role::kOutput && !outputs_.Covers(tensor)) {
      // What an earlier output covers is saved already, or its old values were never read.
      if (old_reads_.Overlaps(tensor)) overwrites_.Add(tensor);
      outputs_.Add(tensor);
    }
  }
  if (!saves_slots) return std::nullopt;
  const host::Call* advance = FindAdvance(op);
  if (advance == nullptr) return overwrites_.AddUpdate(op);
  const Tensor& state = (*advance)["state"];
  const Tensor& rows = (*advance)["state_indices"];
  // The rows of a pool of states are saved as the pages of a cache are.
  if (rows.present() && rows.elements() > 0) {
    const size_t index = overwrites_.AddUpdate(CopyPages{state, rows, rows});
    overwrites_.updates[index].is_of_states = true;
    return index;
  }
  overwrites_.Add(host::Slice(state, 0, 0, host::SequencesOf(*advance).count));
  return std::nullopt;
}

Overwrites OverwriteTracer::OverwritesWith(std::span<const TensorCopy> inputs,
                                           std::span<const TensorCopy> outputs) const {
  Overwrites all = overwrites_;
  for (const TensorCopy& input : inputs) {
    const auto is_over_input = [&](const TensorCopy& output) {
      return MayOverlap(output.to, input.from);
    };
    if (outputs_.Overlaps(input.from) || updates_.Overlaps(input.from) ||
        std::ranges::any_of(outputs, is_over_input))
      all.Add(input.from);
  }
  for (const TensorCopy& output : outputs) {
    if (old_reads_.Overlaps(output.to)) all.Add(output.to);
  }
  return all;
}

Overwrites OverwritesOf(const Op& op) {
  if (!OverwritesItsInput(op) && !ReadsWhatItUpdates(op)) return {};
  OverwriteTracer tracer;
  tracer.Trace(op);
  return tracer.overwrites();
}

}  // namespace kernelserve
