#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/device.h"
#include "tests/conformance/case.h"

namespace kernelserve {

// A case with each of its buffers copied whole into a device allocation of exactly that size. A
// backend then sees the real strides and offsets, and compute-sanitizer sees any overrun.
class PlacedCase {
 public:
  // Both outlive the result.
  static absl::StatusOr<PlacedCase> Upload(const Case& test, Device& device);

  const Case& test() const { return *test_; }
  const Op& op() const { return placed_; }

  // A tensor of the case, as the device sees it.
  Tensor Placed(const Tensor& tensor) const;

  // Fetches the buffers, and fails if any byte outside `written`, tensors of the case, changed.
  absl::Status Download(const std::vector<Tensor>& written);

  // The same for the op's outputs, and for what it updates unless it must be refused.
  absl::Status Download();

  // After Download: a tensor of the case as it is now, and the op with its inputs as they were.
  Tensor Downloaded(const Tensor& tensor) const;
  Op Result() const;

 private:
  PlacedCase(const Case& test, Device& device) : test_(&test), device_(&device), placed_(test.op) {}

  const Case* test_;
  Device* device_;
  Op placed_;
  std::vector<Memory> memory_;
  std::vector<Tensor> buffers_;
  std::vector<HostTensor> downloaded_;
};

}  // namespace kernelserve
