#pragma once

#include "engine/ops/host/call.h"

// What the row ops' Specs share with their GPU backends.
namespace kernelserve::host {

// log_softmax's `dim`, or its default.
int SoftmaxAxis(const Call& call);

}  // namespace kernelserve::host
