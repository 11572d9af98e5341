#pragma once

#include "engine/cuda/tensor/steps.h"

namespace kernelserve::tensor_ops {

// Where a kernel writes a term for each sample, which Reduce then makes the op's loss.
class SampleTerms {
 public:
  SampleTerms(const Call& call, Steps& steps, int samples);

  bool takes_mean() const { return reduction_ == "mean"; }
  Elements From(int sample) const {
    return {Advanced(terms_.data, terms_.dtype, sample), terms_.dtype};
  }

  // A mean divides by the sum of `weights`, if they are given.
  void Reduce(const float* weights = nullptr) const;

 private:
  Steps& steps_;
  absl::string_view reduction_;
  int samples_;
  Elements out_, terms_;
};

}  // namespace kernelserve::tensor_ops
