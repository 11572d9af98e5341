#pragma once

#include <array>

#include "engine/cuda/host/call_backend.h"
#include "engine/ops/image/images.h"
#include "kernels/cuda/image/launch.h"

// What both backends of the convolutions do for dbias. An op that has none takes nothing.
namespace kernelserve {

inline constexpr std::array kConvolutionOps = {"conv1d",
                                               "conv2d",
                                               "conv3d",
                                               "conv_transpose1d",
                                               "conv_transpose2d",
                                               "conv_transpose3d",
                                               "convolution_backward"};

inline image::View SummedForBias(const host::Call& call) {
  return call.has("dbias") ? host::ViewOf(call["dout"], call["weight"].rank() - 2) : image::View();
}

inline int64_t BiasGradientWorkspaceBytes(const host::Call& call) {
  return image::ChannelSumWorkspaceBytes(SummedForBias(call));
}

inline absl::Status QueueBiasGradient(const host::Call& call, const CallContext& context) {
  return ToStatus(image::LaunchChannelSums(SummedForBias(call), host::ViewOf(call["dbias"], 0),
                                           context.workspace, context.stream));
}

}  // namespace kernelserve
