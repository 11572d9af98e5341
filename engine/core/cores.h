#pragma once

#include <sched.h>

#include <algorithm>
#include <thread>

namespace kernelserve {

// The cores that this process may run on.
inline int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

}  // namespace kernelserve
