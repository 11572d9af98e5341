#pragma once

#include "kernels/cuda/tensor/launch_on.h"

// Reductions whose state is several numbers, and the norms that apply them.
namespace kernelserve::tensor_ops {

// Each line of x gives one result, in the order [outer, inner].
struct Statistic {
  enum Kind : uint8_t {
    kVariance,
    kDeviation,
    kMoments,  // A float2 of the mean and the biased variance.
    kLogSumExp,
    kSoftmaxTerms,  // A float2 of the largest element, and the logarithm of the softmax's divisor.
    kArgmax,        // These two give int64, and take it as well as floats.
    kArgmin,
  };

  Kind kind = kVariance;
  Elements x, out;
  LineShape shape;
  int groups = 1;  // Where inner is 1, x may be [groups, outer, length], reduced over both ends.
  float correction = 0;
  void* workspace = nullptr;
};
int64_t WorkspaceBytes(const Statistic& statistic);
[[nodiscard]] cudaError_t LaunchStatistic(const Statistic& statistic, const LaunchOn& on);

// Maps each element of a line to (x - centre) * scale + shift, in x's dtype.
struct Standardization {
  Elements x;
  void* out = nullptr;
  LineShape shape;

  // With this alone, the result is the logarithm of a softmax. Line i takes entry i.
  const float2* softmax_terms = nullptr;

  // Otherwise line i is of channel i % channels. It takes entry i / sharing % sets of `moments`, or
  // with none its channel's running statistics.
  const float2* moments = nullptr;
  int channels = 1, sharing = 1, sets = 1;
  Elements running_mean, running_var, weight, bias;
  float eps = 0;
};
[[nodiscard]] cudaError_t LaunchStandardization(const Standardization& p, const LaunchOn& on);

// Moves running statistics toward the average of `moments`, which is [samples, channels].
struct RunningUpdate {
  const float2* moments = nullptr;
  int samples = 1, channels = 1;
  float momentum = 0, unbiasing = 1;
  Elements mean, variance, new_mean, new_variance;
};
[[nodiscard]] cudaError_t LaunchRunningUpdate(const RunningUpdate& p, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
