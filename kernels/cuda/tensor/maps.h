#pragma once

#include "kernels/common/numeric/activation.h"
#include "kernels/common/numeric/draws.h"
#include "kernels/cuda/tensor/launch_on.h"

// Ops in which each result depends on a few elements, or on none.
namespace kernelserve::tensor_ops {

// Rows that are dense, but may start anywhere.
struct SpacedRows {
  void* data = nullptr;
  int64_t stride = 0;
};

// The gradients of activation(gate) * up or, if it is `forward`, that product alone in `dgate`.
struct Gate {
  DType dtype = DType::kNone;
  SpacedRows gate, up, dout, dgate, dup;
  int rows = 0, length = 0;
  Activation activation = Activation::kSilu;
  float limit = 0, alpha = 1, up_offset = 0;
  bool is_forward = false;
};
[[nodiscard]] cudaError_t LaunchGate(const Gate& p, const LaunchOn& on);

// Turns the pairs of [tokens, heads, channels] back. It leaves the other channels unwritten.
struct RopeBackward {
  Elements dout;
  void* out = nullptr;
  Elements positions, cos, sin;  // The tables are optional.
  int tokens = 0, heads = 0, channels = 0, pairs = 0;
  double log2_theta = 0;
  bool interleaved = false;
};
[[nodiscard]] cudaError_t LaunchRopeBackward(const RopeBackward& p, const LaunchOn& on);

struct RandomMap {
  enum Kind : uint8_t { kUniform, kNormal, kBernoulli, kDropout, kGumbelNoise };

  Kind kind = kUniform;
  Draws draws;
  Elements x, out;  // In one dtype, which for kGumbelNoise is float32.
  int count = 0;
  double setting = 0;  // Dropout's p, or the temperature.
};
[[nodiscard]] cudaError_t LaunchRandomMap(const RandomMap& p, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
