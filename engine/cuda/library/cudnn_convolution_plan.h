#pragma once

#include <cudnn.h>

#include <compare>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/common/image/convolution.h"

// One pass of a convolution on cuDNN's backend API.
namespace kernelserve {

// All that a plan depends on. Every tensor is dense, and aligned to 16 bytes.
struct ConvolutionProblem {
  struct Shape {
    int batch = 0, channels = 0;
    image::Triple size = {};
    auto operator<=>(const Shape&) const = default;
  };

  image::Convolution::Pass pass = image::Convolution::kFeatures;
  DType dtype = DType::kNone;
  bool channels_last = false;
  int rank = 2;  // 2 or 3.
  Shape image, filter, features;
  image::Triple stride = {}, dilation = {}, padding = {}, padding_after = {};

  // An epilogue to fuse, if cuDNN can.
  bool has_bias = false, has_residual = false;
  Activation activation = Activation::kNone;

  auto operator<=>(const ConvolutionProblem&) const = default;
};

class ConvolutionPlan {
 public:
  // The error says what cuDNN cannot do.
  static absl::StatusOr<std::shared_ptr<const ConvolutionPlan>> Build(
      cudnnHandle_t handle, const ConvolutionProblem& problem);

  // The last of `descriptors` is the plan, which may refer to the others.
  ConvolutionPlan(std::vector<std::shared_ptr<void>> descriptors, int64_t workspace_bytes,
                  bool is_fused)
      : descriptors_(std::move(descriptors)),
        workspace_bytes_(workspace_bytes),
        is_fused_(is_fused) {}

  int64_t workspace_bytes() const { return workspace_bytes_; }
  bool is_fused() const { return is_fused_; }

  // Takes only the pointers from `convolution`.
  absl::Status Run(cudnnHandle_t handle, const image::Convolution& convolution,
                   void* workspace) const;

 private:
  std::vector<std::shared_ptr<void>> descriptors_;
  int64_t workspace_bytes_;
  bool is_fused_;
};

}  // namespace kernelserve
