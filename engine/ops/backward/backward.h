#pragma once

#include <array>

#include "engine/ops/attention/rope.h"
#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/host/call.h"

// What the backward ops' Specs share with their GPU backends.
namespace kernelserve::host {

// The forward op with the same options, whose checks and defaults hold for the backward op too.
Rope ForwardRope(const Call& call);
GatedActivation ForwardGate(const Call& call);

// The views of the outputs that are the gradients of the gate and of up.
std::array<Tensor, 2> GateGradients(const Call& call);

}  // namespace kernelserve::host
