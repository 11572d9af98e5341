#pragma once

#include "engine/ops/host/call.h"
#include "kernels/common/image/pooling.h"

// What kernels need of the pools and their gradients.
namespace kernelserve::host {

// Its windows are adaptive if the op has no kernel_size.
image::Pooling PoolingOf(const Call& call);

image::FractionalMaxPool FractionalMaxPoolOf(const Call& call);

}  // namespace kernelserve::host
