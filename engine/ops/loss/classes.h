#pragma once

#include "engine/ops/host/call.h"

// What the class losses' Specs share with their GPU backends.
namespace kernelserve::host {

int ClassAxis(const Tensor& scores);
int64_t IgnoredClass(const Call& call);

}  // namespace kernelserve::host
