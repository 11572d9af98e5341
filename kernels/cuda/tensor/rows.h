#pragma once

#include "kernels/cuda/tensor/launch_on.h"

// Ops that reduce each row and then map it. There may be more than kMostElements in all.
namespace kernelserve::tensor_ops {

// All three are [rows, length], in one dtype.
struct SoftmaxRows {
  enum Kind : uint8_t {
    kLogSoftmax,
    kSparsemax,
    kSoftmax,  // These two are for float32.
    kHardSoftmax,
    kSoftmaxBackward,
    kLogSoftmaxBackward,
  };

  Kind kind = kLogSoftmax;
  DType dtype = DType::kNone;
  const void* x = nullptr;  // For a gradient, the forward op's output.
  const void* dout = nullptr;
  void* out = nullptr;
  int rows = 0, length = 0;
};
[[nodiscard]] cudaError_t LaunchSoftmaxRows(const SoftmaxRows& p, const LaunchOn& on);

// The gradients of LayerNorm or RMSNorm.
struct NormBackward {
  DType dtype = DType::kNone;
  const void *x = nullptr, *dout = nullptr;
  void* dx = nullptr;
  Elements weight, dweight, dbias;  // The first is optional, and in `dtype` or float32.
  int rows = 0, length = 0;
  bool centres = false;
  float eps = 0;
  void* workspace = nullptr;
};
int64_t WorkspaceBytes(const NormBackward& p);
[[nodiscard]] cudaError_t LaunchNormBackward(const NormBackward& p, const LaunchOn& on);

// What each sample should score.
struct ClassTargets {
  Elements classes;  // Indices, one for each sample; or else
  Elements shares;   // probabilities, [samples, classes] in the logits' dtype.
  Elements weight;   // Optional: float32 [classes].
  int64_t ignored = 0;
  float smoothing = 0;
};

// For classes with no smoothing: each sample's term, and its weight in the mean. Each is optional.
struct ClassPicks {
  Elements scores;  // Each line is a sample's.
  LineShape shape;
  const float2* softmax_terms = nullptr;  // If the scores are logits.
  ClassTargets targets;
  Elements terms;
  float* weights = nullptr;
};
[[nodiscard]] cudaError_t LaunchClassPicks(const ClassPicks& p, const LaunchOn& on);

// Each row's cross-entropy and, optionally, its gradient.
struct CrossEntropyRows {
  Elements logits;
  int rows = 0, length = 0, stride = 0;
  ClassTargets targets;
  Elements terms;

  void* gradient = nullptr;  // Laid out as the logits, which it may replace.
  Elements dout;             // Optional: one value, or one for each row.
  bool has_dout_by_row = false;
  const float* divisor = nullptr;  // Of dout, which `scale` multiplies. Optional.
  float scale = 1;
  bool zeroes_if_refused = false;
};
[[nodiscard]] cudaError_t LaunchCrossEntropyRows(const CrossEntropyRows& p, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
