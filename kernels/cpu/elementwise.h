#pragma once

#include "kernels/common/elementwise/params.h"
#include "kernels/common/reduction/params.h"
#include "kernels/cpu/thread_pool.h"

namespace kernelserve {

struct GatherParams;

void RunOnCpu(const ElementwiseParams& params, ThreadPool& pool, ErrorRecord& errors);
void RunOnCpu(const QuantizeParams& params, ThreadPool& pool, ErrorRecord& errors);
void RunOnCpu(const GatherParams& params, ThreadPool& pool, ErrorRecord& errors);
void RunOnCpu(const ReductionParams& params, ThreadPool& pool, ErrorRecord& errors);

}  // namespace kernelserve
