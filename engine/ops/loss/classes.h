#pragma once

#include "engine/ops/host/call.h"

// What the class losses' Specs share with their GPU backends.
namespace kernelserve::host {

int ClassAxis(const Tensor& scores);
int64_t IgnoredClass(const Call& call);

// What every backend of linear_cross_entropy, or of its gradient, rounds the logits to.
DType LogitsDType(const Call& call);

}  // namespace kernelserve::host
