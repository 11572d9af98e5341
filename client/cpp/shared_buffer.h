#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/tensor.h"
#include "kernelserve/v1/tensor.pb.h"

namespace kernelserve::client {

// Host memory that both this process and the server map, from Client::CreateBuffer. It starts as
// zeros, and is unmapped and released on destruction. A buffer's first use on a GPU is slow, so
// make few and place many tensors in each. Only the const methods are thread-safe.
class SharedBuffer {
 public:
  // Each tensor starts at a multiple of this, so allow as much slack for each when sizing a buffer.
  static constexpr size_t kAlignment = 256;

  const std::string& id() const { return id_; }
  std::span<std::byte> bytes() const { return {mapping_.get(), mapping_.get_deleter().size}; }

  // A dense tensor in the next free bytes. RESOURCE_EXHAUSTED if it does not fit.
  absl::StatusOr<v1::Tensor> Allocate(v1::Dtype dtype, Shape shape);

  // Allocate, and a copy of `values`, which must be exactly the tensor's elements.
  absl::StatusOr<v1::Tensor> Put(v1::Dtype dtype, Shape shape, ConstBytes values);

  // Where a tensor's elements are. INVALID_ARGUMENT unless it is in this buffer and has no strides.
  absl::StatusOr<std::span<std::byte>> Bytes(const v1::Tensor& tensor) const;

  // Makes all bytes free again, without clearing them. No call may still be using them.
  void Reset() { used_ = 0; }

 private:
  friend class Client;

  struct Unmap {
    size_t size;
    void operator()(std::byte* data) const;
  };

  SharedBuffer(std::string id, std::span<std::byte> mapping, std::shared_ptr<void> release);

  std::string id_;
  std::shared_ptr<void> release_;  // Tells the server when it is destroyed.
  std::unique_ptr<std::byte, Unmap> mapping_;
  size_t used_ = 0;
};

}  // namespace kernelserve::client
