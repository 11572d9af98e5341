#include "tests/conformance/placed_case.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

std::byte* Bytes(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data); }

// A view into `buffer`, moved to the same bytes of a copy.
Tensor Moved(Tensor view, const Tensor& buffer, const Tensor& copy) {
  view.data = Bytes(copy) + (Bytes(view) - Bytes(buffer));
  view.place = copy.place;
  return view;
}

}  // namespace

absl::StatusOr<PlacedCase> PlacedCase::Upload(const Case& test, Device& device) {
  PlacedCase placed(test, device);
  for (const Buffer& buffer : test.buffers) {
    const Tensor& source = buffer.memory.view();
    Tensor& copy = placed.buffers_.emplace_back(source);
    if (source.bytes() == 0) continue;
    KS_ASSIGN_OR_RETURN(Memory memory, buffer.on_host ? AllocateHost(source.bytes())
                                                      : device.Allocate(source.bytes()));
    copy.data = placed.memory_.emplace_back(std::move(memory)).get();
    copy.place = buffer.on_host ? Place::kHost : device.info().place;
    KS_RETURN_IF_ERROR(device.Copy(source, copy));
  }
  KS_RETURN_IF_ERROR(device.Synchronize());
  for (const Operand& operand : Operands(placed.placed_)) {
    *operand.tensor = placed.Placed(*operand.tensor);
  }
  return placed;
}

Tensor PlacedCase::Placed(const Tensor& tensor) const {
  if (tensor.elements() == 0) {
    return {tensor.dtype, tensor.shape, tensor.strides, nullptr, device_->info().place};
  }
  const size_t index = test_->BufferOf(tensor);
  return Moved(tensor, test_->buffers[index].memory.view(), buffers_[index]);
}

absl::Status PlacedCase::Download(const std::vector<Tensor>& written) {
  downloaded_.clear();
  for (size_t index = 0; index < buffers_.size(); ++index) {
    const Tensor& before = test_->buffers[index].memory.view();
    const Tensor after = downloaded_.emplace_back(before.dtype, before.shape).view();
    if (before.bytes() == 0) continue;
    KS_RETURN_IF_ERROR(device_->Copy(buffers_[index], after));
    KS_RETURN_IF_ERROR(device_->Synchronize());

    const HostTensor allowed(before.dtype, before.shape);
    CopyOnHost(before, allowed.view());
    for (const Tensor& tensor : written) {
      if (!MayOverlap(tensor, before)) continue;
      CopyOnHost(Moved(tensor, before, after), Moved(tensor, before, allowed.view()));
    }
    const std::byte* begin = Bytes(after);
    const std::byte* end = begin + after.bytes();
    if (std::memcmp(begin, allowed.view().data, after.bytes()) == 0) continue;
    return absl::InternalError(absl::StrCat(
        "byte ", std::mismatch(begin, end, Bytes(allowed.view())).first - begin, " of ",
        after.bytes(), " in buffer ", index, " changed, but belongs to no output"));
  }
  return absl::OkStatus();
}

absl::Status PlacedCase::Download() {
  std::vector<Tensor> outputs;
  for (const Operand& operand : Operands(test_->op)) {
    const bool updated = operand.role == Role::kUpdate && test_->error.empty();
    if (operand.role == Role::kOutput || updated) outputs.push_back(*operand.tensor);
  }
  return Download(outputs);
}

Tensor PlacedCase::Downloaded(const Tensor& tensor) const {
  if (tensor.elements() == 0) return tensor;
  const size_t index = test_->BufferOf(tensor);
  return Moved(tensor, test_->buffers[index].memory.view(), downloaded_[index].view());
}

Op PlacedCase::Result() const {
  Op result = test_->op;
  for (const Operand& operand : Operands(result)) {
    if (operand.role != Role::kInput) *operand.tensor = Downloaded(*operand.tensor);
  }
  return result;
}

}  // namespace kernelserve
