#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernelserve/v1/tensor.pb.h"

namespace kernelserve::client {

class Lease;

// A tensor that stays on one of the server's devices, from Client::CreateTensor or Client::Upload.
// Copies are handles to the same tensor, which is released with the last of them. Thread-safe.
class ResidentTensor {
 public:
  // What an op takes. Change a copy's shape, strides and offset to name a part.
  const v1::Tensor& tensor() const { return tensor_; }
  const std::string& device() const { return device_; }

  // `source` has this tensor's dtype and shape, and is in any place.
  absl::Status Write(const v1::Tensor& source) const;

  // The values, as a dense inline tensor.
  absl::StatusOr<v1::Tensor> Read() const;

  // Copies the values to a tensor in a SharedBuffer.
  absl::Status ReadInto(const v1::Tensor& destination) const;

 private:
  friend class Client;

  ResidentTensor(v1::Tensor tensor, std::string device, std::shared_ptr<Lease> lease);

  v1::Tensor tensor_;
  std::string device_;
  std::shared_ptr<Lease> lease_;
  std::shared_ptr<void> release_;  // Tells the server when it is destroyed.
};

}  // namespace kernelserve::client
