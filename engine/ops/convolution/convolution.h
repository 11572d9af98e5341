#pragma once

#include <vector>

#include "engine/ops/host/call.h"
#include "kernels/common/image/convolution.h"

// What kernels need of the convolutions, `unfold` and `fold`.
namespace kernelserve::host {

// Whether it is one of the six convolutions, or convolution_backward.
bool IsConvolution(const Call& call);

// One, or for convolution_backward one for each of out and dweight that is asked for and not empty.
std::vector<image::Convolution> PassesOf(const Call& call);

// Writes dbias, if the op has it.
void SumBiasGradient(const Call& call, ForEach for_each);

image::Columns ColumnsOf(const Call& call);

}  // namespace kernelserve::host
