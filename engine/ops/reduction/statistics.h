#pragma once

#include "engine/ops/host/call.h"

// What the statistics' Specs share with their GPU backends.
namespace kernelserve::host {

// A bit for each.
unsigned ReducedAxes(const Call& call);

// What var and std take from the count.
double CorrectionOf(const Call& call);

}  // namespace kernelserve::host
