#include "engine/execution/undo_log.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/core/status.h"
#include "engine/ops/attention/append_kv.h"
#include "engine/ops/indexing/copy_pages.h"
#include "kernels/common/params/slot_backup.h"

namespace kernelserve {
namespace {

absl::Status QueueBackup(Device& device, const Op& update, void* backup, bool restores) {
  if (const auto* copy = GetIf<CopyPages>(&update))
    return device.CopyPages({copy->Params(), backup, restores});
  return device.CopySlots({Get<AppendKv>(update).Params(), backup, restores});
}

// As a backend, so that the runner brings it the tensors that are elsewhere.
class SlotCopier final : public AnyBackend {
 public:
  SlotCopier(Device& device, absl::string_view op_name, void* backup, bool restores)
      : device_(device), op_name_(op_name), backup_(backup), restores_(restores) {}

  absl::string_view op_name() const override { return op_name_; }
  absl::string_view name() const override { return "undo"; }
  Place place() const override { return device_.info().place; }
  Verdict Check(const Op& /*op*/, const CheckContext& /*context*/) const override {
    return Accept();
  }
  int64_t WorkspaceBytes(const Op& /*op*/) const override { return 0; }
  absl::Status Run(const Op& op, const RunContext& /*context*/) override {
    return QueueBackup(device_, op, backup_, restores_);
  }

 private:
  Device& device_;
  absl::string_view op_name_;
  void* backup_;
  bool restores_;
};

int64_t RoomFor(const Tensor& tensor) { return RoundUp(tensor.bytes(), kAllocationAlignment); }

// The updates' slots come first, so that they lie in the same place in every run of a program.
int64_t BytesOf(const Overwrites& overwrites) {
  int64_t bytes = overwrites.slot_bytes;
  for (const Tensor& tensor : overwrites.tensors) bytes += RoomFor(tensor);
  return bytes;
}

// Marks every slot and page as not saved. Large runs of pages are passed over, since only the
// places in front of them say what is saved.
absl::Status ClearPlaces(Device& device, const Overwrites& overwrites, std::byte* log) {
  constexpr int64_t kWorthSkipping = int64_t{4} << 20;
  int64_t from = 0;
  for (const Overwrites::Update& update : overwrites.updates) {
    const auto* copy = GetIf<CopyPages>(&update.op);
    if (copy == nullptr) continue;
    const PageBackupParams backup{copy->Params()};
    const int64_t pages = backup.copy.pairs * backup.copy.shape.bytes();
    if (pages < kWorthSkipping) continue;
    const int64_t end = update.offset + backup.bytes();
    KS_RETURN_IF_ERROR(device.Zero(log + from, end - pages - from));
    from = end;
  }
  if (from == overwrites.slot_bytes) return absl::OkStatus();
  return device.Zero(log + from, overwrites.slot_bytes - from);
}

absl::Status CopyAndWait(Device& device, const std::vector<Tensor>& from,
                         const std::vector<Tensor>& to) {
  std::vector<TensorCopy> copies;
  copies.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i) copies.push_back({from[i], to[i]});
  absl::Status status = device.CopyAll(copies);
  KS_RETURN_IF_ERROR(device.Synchronize());
  return status;
}

}  // namespace

void UndoLog::Adopt(UniqueFd fd, int64_t bytes) {
  fd_ = std::move(fd);
  size_ = bytes;
  adopted_ = true;
}

absl::Status UndoLog::Map() {
  if (memory_ != nullptr || size_ == 0) return absl::OkStatus();
  KS_ASSIGN_OR_RETURN(memory_, engine_.device().MapSlab(fd_.get(), size_, Protection::kReadWrite));
  ++generation_;
  return absl::OkStatus();
}

absl::Status UndoLog::Reserve(const Overwrites& overwrites) {
  const int64_t bytes = BytesOf(overwrites);
  const int64_t limit = engine_.options().max_scratch_bytes;
  if (bytes > limit) {
    return absl::ResourceExhaustedError(
        absl::StrCat("working in place needs a copy of the ", bytes,
                     " bytes that are overwritten, but --max_scratch_bytes is ", limit));
  }
  most_used_ = std::max(most_used_, bytes);
  if (bytes > size_) {
    KS_RETURN_IF_ERROR(Release());
    const int64_t size = RoundUp(bytes, kSlabGranule);
    absl::StatusOr<UniqueFd> slab = engine_.device().CreateSlab(size);
    if (absl::IsResourceExhausted(slab.status())) {
      engine_.runner().ReleaseScratch();
      slab = engine_.device().CreateSlab(size);
    }
    KS_ASSIGN_OR_RETURN(fd_, std::move(slab));
    KS_RETURN_IF_ERROR(keeper_(fd_.get(), size));
    size_ = size;
  }
  return Map();
}

std::vector<Tensor> UndoLog::CopiesOf(const Overwrites& overwrites) const {
  std::vector<Tensor> copies;
  int64_t offset = overwrites.slot_bytes;
  for (const Tensor& tensor : overwrites.tensors) {
    copies.push_back(Tensor::Dense(tensor.dtype, tensor.shape, memory_.get() + offset,
                                   engine_.device().info().place));
    offset += RoomFor(tensor);
  }
  return copies;
}

absl::StatusOr<std::vector<Tensor>> UndoLog::Begin(const Overwrites& overwrites) {
  RunNote& note = engine_.runner().note();
  Device& device = engine_.device();
  note.logged_op_id.store(0);
  note.ExpectWork(/*seconds_of_arithmetic=*/0, static_cast<double>(BytesOf(overwrites)));
  KS_RETURN_IF_ERROR(Reserve(overwrites));
  KS_RETURN_IF_ERROR(ClearPlaces(device, overwrites, memory_.get()));
  std::vector<Tensor> copies = CopiesOf(overwrites);
  KS_RETURN_IF_ERROR(CopyAndWait(device, overwrites.tensors, copies));
  note.logged_op_id.store(note.op_id.load());
  return copies;
}

absl::Status UndoLog::CopySlots(const Overwrites::Update& update, bool restores) {
  SlotCopier copier(engine_.device(), Name(update.op), memory_.get() + update.offset, restores);
  Op op = update.op;
  // A restore reads no index, and narrowing one could fail: its memory may hold anything by now.
  for (const Operand& operand : Operands(op)) {
    if (restores && operand.is_index) operand.tensor->dtype = DType::kInt32;
  }
  return engine_.runner().Run(copier, op).status;
}

absl::Status UndoLog::SaveSlots(const Overwrites::Update& update) {
  absl::Status status = CopySlots(update, /*restores=*/false);
  if (status.ok() || !update.is_of_states) return status;
  return {status.code(), absl::StrReplaceAll(status.message(), {{"src_pages", "state_indices"}})};
}

absl::Status UndoLog::QueueSaveSlots(const Overwrites::Update& update) {
  return QueueBackup(engine_.device(), update.op, memory_.get() + update.offset,
                     /*restores=*/false);
}

absl::Status UndoLog::Restore(const Overwrites& overwrites) {
  KS_RETURN_IF_ERROR(Map());
  if (BytesOf(overwrites) > size_) return absl::InternalError("the undo log is missing");
  // Latest first, and the tensors last, since they were saved before any update.
  for (size_t count = overwrites.updates.size(); count > 0; --count)
    KS_RETURN_IF_ERROR(CopySlots(overwrites.updates[count - 1], /*restores=*/true));
  engine_.runner().note().ExpectWork(/*seconds_of_arithmetic=*/0,
                                     static_cast<double>(BytesOf(overwrites)));
  return CopyAndWait(engine_.device(), CopiesOf(overwrites), overwrites.tensors);
}

absl::Status UndoLog::RollBack(const Overwrites& overwrites) {
  std::atomic<uint64_t>& logged = engine_.runner().note().logged_op_id;
  if (!adopted_ || logged.load() != 0) {
    if (const absl::Status status = Restore(overwrites); !status.ok())
      return absl::DataLossError(absl::StrCat("rolling back: ", status.message()));
  }
  logged.store(0);
  adopted_ = false;
  return absl::OkStatus();
}

RunReport UndoLog::RunInPlace(const Op& op, const Overwrites& overwrites,
                              absl::FunctionRef<RunReport(const Op&)> run) {
  const Time start = Clock::now();
  const absl::StatusOr<std::vector<Tensor>> copies = Begin(overwrites);
  if (!copies.ok()) return {copies.status()};
  // With its input read from the copy, the op can write straight to its output.
  Op redirected = op;  // NOLINT(performance-unnecessary-copy-initialization): changed below.
  for (const Operand& operand : Operands(redirected)) {
    const auto saved = std::ranges::find(overwrites.tensors, *operand.tensor);
    if (operand.role == Role::kInput && saved != overwrites.tensors.end())
      *operand.tensor = (*copies)[saved - overwrites.tensors.begin()];
  }
  RunReport report;
  for (const Overwrites::Update& update : overwrites.updates)
    report.status.Update(SaveSlots(update));
  const Duration saving = Clock::now() - start;
  if (report.status.ok()) report = run(redirected);
  report.times.transfer += saving;
  if (report.status.ok() || IsDeviceLost(report.status)) return report;
  if (absl::Status undone = RollBack(overwrites); !undone.ok()) report.status = std::move(undone);
  return report;
}

absl::Status UndoLog::Release() {
  if (size_ == 0 || adopted_) return absl::OkStatus();
  memory_.reset();
  fd_ = UniqueFd();
  size_ = 0;
  ++generation_;
  return keeper_(-1, 0);
}

absl::Status UndoLog::Trim() {
  return IsOversized(size_, RoundUp(std::exchange(most_used_, 0), kSlabGranule)) ? Release()
                                                                                 : absl::OkStatus();
}

}  // namespace kernelserve
