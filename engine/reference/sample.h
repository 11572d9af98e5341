#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/ops/sample.h"
#include "kernels/common/value_error.h"

namespace kernelserve {

// One row of a valid Sample on host tensors, in float64.
class ReferenceRow {
 public:
  ReferenceRow(const Sample& op, int64_t row);

  // What is wrong with the row's logits. The other methods need a row with nothing wrong.
  std::optional<ValueError> error() const { return error_; }

  int32_t Token() const { return Best(Threshold(0)); }

  // Whether `token` is Token(), or could be after rounding in float32.
  bool Allows(int64_t token) const;

 private:
  // The smallest logit that the filters keep. A positive `slack` loosens top-p and min-p by that
  // share, and a negative one tightens them.
  double Threshold(double slack) const;
  double Scaled(double logit) const;
  double Score(int64_t token) const;
  int32_t Best(double threshold) const;

  SampleRow options_;
  std::vector<double> logits_;
  std::vector<double> descending_;
  std::optional<ValueError> error_;
};

}  // namespace kernelserve
