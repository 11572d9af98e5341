#pragma once

#include "engine/ops/host/call.h"

// What the scatters' Specs share with their GPU backends.
namespace kernelserve::host {

// A tensor with no dimensions counts as a row of one.
Tensor WithADimension(const Tensor& tensor);

// The view of the first entries of each dimension, but all of `whole_axis`.
Tensor Corner(Tensor tensor, const Dims& shape, int whole_axis = -1);

// Whether scatter writes one value at every index, and the argument that holds its source.
bool HasOneValue(const Call& call);
const char* SourceName(const Call& call);

}  // namespace kernelserve::host
