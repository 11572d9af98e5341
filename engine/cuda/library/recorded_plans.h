#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "absl/status/status.h"

namespace kernelserve {

// A library's kernels may need memory or code that its plan owns. If the stream is being recorded,
// this keeps the plan until the CUDA graph has gone, even if it leaves its cache. Any call may
// release plans whose graphs have gone.
absl::Status KeepWhileRecorded(cudaStream_t stream, std::shared_ptr<const void> plan);

}  // namespace kernelserve
