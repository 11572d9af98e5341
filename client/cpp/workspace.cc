#include "client/cpp/workspace.h"

namespace kernelserve::client {

absl::StatusOr<v1::Tensor> Workspace::Input(v1::Dtype dtype, Shape shape, ConstBytes values) {
  if (buffer_) return buffer_->Put(dtype, shape, values);
  return InlineTensor(dtype, shape, values);
}

absl::StatusOr<std::optional<v1::Tensor>> Workspace::Output(v1::Dtype dtype, Shape shape) {
  if (buffer_) return buffer_->Allocate(dtype, shape);
  return std::nullopt;
}

absl::StatusOr<ConstBytes> Workspace::Bytes(const v1::Tensor& tensor) const {
  if (tensor.has_data() || tensor.place_case() == v1::Tensor::PLACE_NOT_SET) {
    return AsBytes(tensor.data());
  }
  if (buffer_) return buffer_->Bytes(tensor);
  return absl::InvalidArgumentError("the tensor is neither inline nor in this workspace");
}

void Workspace::Reset() {
  if (buffer_) buffer_->Reset();
}

}  // namespace kernelserve::client
