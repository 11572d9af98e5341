#include "client/cpp/resident_tensor.h"

#include <utility>

#include "client/cpp/internal/lease.h"

namespace kernelserve::client {

ResidentTensor::ResidentTensor(v1::Tensor tensor, std::string device, std::shared_ptr<Lease> lease)
    : tensor_(std::move(tensor)), device_(std::move(device)), lease_(std::move(lease)) {
  v1::ReleaseTensorRequest request;
  request.set_resident_id(tensor_.resident_id());
  release_ = CallOnDestruction(lease_, &v1::Memory::Stub::ReleaseTensor, request);
}

absl::Status ResidentTensor::Write(const v1::Tensor& source) const {
  v1::WriteTensorRequest request;
  *request.mutable_source() = source;
  *request.mutable_destination() = tensor_;
  return lease_->Call(&v1::Memory::Stub::WriteTensor, request).status();
}

absl::StatusOr<v1::Tensor> ResidentTensor::Read() const {
  v1::ReadTensorRequest request;
  *request.mutable_source() = tensor_;
  auto response = lease_->Call(&v1::Memory::Stub::ReadTensor, request);
  if (!response.ok()) return response.status();
  return std::move(*response->mutable_tensor());
}

absl::Status ResidentTensor::ReadInto(const v1::Tensor& destination) const {
  v1::ReadTensorRequest request;
  *request.mutable_source() = tensor_;
  *request.mutable_destination() = destination;
  return lease_->Call(&v1::Memory::Stub::ReadTensor, request).status();
}

}  // namespace kernelserve::client
