#pragma once

#include "engine/ops/host/call.h"
#include "kernels/common/loss/pointwise.h"

// What the pointwise losses' Specs share with their GPU backends.
namespace kernelserve::host {

struct PointwiseTerms {
  PointwiseLoss loss;
  Tensor x, y, z, weight;  // Each has an element for each term. The last two may be absent.
  double fixed_z = 1;
  double divisor = 1;               // Of their sum.
  bool divides_by_weights = false;  // As the means of mse_loss and l1_loss do.
};
PointwiseTerms TermsOf(const Call& call);

}  // namespace kernelserve::host
