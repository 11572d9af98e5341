#pragma once

#include "kernels/common/loss/pointwise.h"
#include "kernels/cuda/tensor/launch_on.h"

namespace kernelserve::tensor_ops {

// Works out a term for each element, and writes each or their total.
struct LossTerms {
  PointwiseLoss loss;
  DType dtype = DType::kNone;  // Of these four, of which only the first is required.
  const void *x = nullptr, *y = nullptr, *z = nullptr, *weight = nullptr;
  float fixed_z = 1;
  int count = 0;

  Elements out;  // In that dtype too, unless it is a total.
  bool is_total = false;
  double divisor = 1;
  bool divides_by_weights = false;  // With kGiven, the terms include their weights already.
  void* workspace = nullptr;
};
int64_t WorkspaceBytes(const LossTerms& p);
[[nodiscard]] cudaError_t LaunchLossTerms(const LossTerms& p, const LaunchOn& on);

// Losses with a term for each row. Operands are [rows, length] unless noted.
struct RowLoss {
  enum Kind : uint8_t { kCosine, kTriplet, kMultiMargin, kMultilabelMargin, kSoftMargin };

  Kind kind = kCosine;
  Elements x, y,
      z;  // Floats: the input, then the other rows or the target, then a third or a weight.
  Elements target;  // For kCosine a float for each row; for the margins, classes.
  Elements weight;  // For kMultiMargin, [length].
  int rows = 0, length = 0;
  float margin = 0, power = 0, eps = 0;
  bool swaps = false;
  bool* is_label = nullptr;  // Workspace for kMultilabelMargin.
  Elements terms;
};
[[nodiscard]] cudaError_t LaunchRowLoss(const RowLoss& p, const LaunchOn& on);

struct CtcLoss {
  static constexpr int kMostLabels = 2047;

  Elements log_probs;  // [steps, batch, classes]
  Elements targets, input_lengths, target_lengths;
  int batch = 0, classes = 0, blank = 0;
  int target_stride = 0;  // 0 if the targets lie end to end.
  int most_labels = 0;    // In a target that is no longer than its input.
  bool averages = false, zero_infinity = false;
  Elements terms;
};
[[nodiscard]] cudaError_t LaunchCtcLoss(const CtcLoss& p, const LaunchOn& on);

}  // namespace kernelserve::tensor_ops
