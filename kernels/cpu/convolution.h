#pragma once

#include "kernels/common/image/convolution.h"
#include "kernels/cpu/thread_pool.h"

namespace kernelserve {

// For float32, float16 and bfloat16, summed in float32. It allocates a copy of the filter, and
// 0.2 MB for each thread.
void RunOnCpu(const image::Convolution& convolution, ThreadPool& pool);

}  // namespace kernelserve
