#include "client/cpp/shared_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace kernelserve::client {

void SharedBuffer::Unmap::operator()(std::byte* data) const { munmap(data, size); }

SharedBuffer::SharedBuffer(std::string id, std::span<std::byte> mapping,
                           std::shared_ptr<void> release)
    : id_(std::move(id)),
      release_(std::move(release)),
      mapping_(mapping.data(), Unmap{mapping.size()}) {}

absl::StatusOr<v1::Tensor> SharedBuffer::Allocate(v1::Dtype dtype, Shape shape) {
  const absl::StatusOr<size_t> size = DenseBytes(dtype, shape);
  if (!size.ok()) return size.status();
  const size_t capacity = bytes().size();
  const size_t start = (used_ + kAlignment - 1) / kAlignment * kAlignment;
  const size_t room = capacity - std::min(start, capacity);
  if (*size > room) {
    return absl::ResourceExhaustedError(absl::StrCat("the tensor needs ", *size, " bytes but only ",
                                                     room, " of the buffer's ", capacity,
                                                     " are free; make a larger buffer"));
  }
  v1::Tensor tensor = TensorSpec(dtype, shape);
  tensor.set_buffer_id(id_);
  if (*size > 0) {
    tensor.set_offset(start);
    used_ = start + *size;
  }
  return tensor;
}

absl::StatusOr<v1::Tensor> SharedBuffer::Put(v1::Dtype dtype, Shape shape, ConstBytes values) {
  const absl::StatusOr<size_t> size = DenseBytes(dtype, shape);
  if (size.ok() && *size != values.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "values has ", values.size(), " bytes but the dtype and shape call for ", *size));
  }
  absl::StatusOr<v1::Tensor> tensor = Allocate(dtype, shape);
  if (tensor.ok()) std::ranges::copy(values, mapping_.get() + tensor->offset());
  return tensor;
}

absl::StatusOr<std::span<std::byte>> SharedBuffer::Bytes(const v1::Tensor& tensor) const {
  if (tensor.buffer_id() != id_) {
    return absl::InvalidArgumentError("the tensor is not in this buffer");
  }
  if (!tensor.strides().empty()) {
    return absl::InvalidArgumentError("the tensor has strides; find its elements in bytes()");
  }
  const absl::StatusOr<size_t> size = DenseBytes(tensor.dtype(), tensor.shape());
  if (!size.ok()) return size.status();
  const size_t capacity = bytes().size();
  if (tensor.offset() > capacity || *size > capacity - tensor.offset()) {
    return absl::InvalidArgumentError(absl::StrCat("the tensor's ", *size, " bytes at offset ",
                                                   tensor.offset(), " pass the buffer's end at ",
                                                   capacity));
  }
  return bytes().subspan(tensor.offset(), *size);
}

}  // namespace kernelserve::client
