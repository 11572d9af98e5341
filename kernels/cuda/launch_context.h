#pragma once

#include <cuda_runtime_api.h>

namespace kernelserve {

// What a kernel whose blocks share out their work needs beside a stream.
struct LaunchContext {
  static constexpr int kCounters = 1 << 16;

  cudaStream_t stream = nullptr;
  int multiprocessors = 0;

  // kCounters words of device memory that belong to the stream. Each launch finds them 0 and leaves
  // them 0, which saves it a memset.
  unsigned* counters = nullptr;
};

}  // namespace kernelserve
