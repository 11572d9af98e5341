#pragma once

// The launches before and after both samplers' own.
#include <cstddef>

#include "kernels/cuda/sample/launch.h"

namespace kernelserve::sample {

// Hands out parts of a workspace. Given none, it only counts their bytes.
class Carver {
 public:
  explicit Carver(void* workspace) : base_(reinterpret_cast<uintptr_t>(workspace)) {}

  template <typename T>
  T* Take(int64_t count) {
    constexpr int64_t kAlignment = 256;
    const uintptr_t address = base_ + bytes_;
    bytes_ += RoundUp(count * int64_t{sizeof(T)}, kAlignment);
    return count == 0 ? nullptr : reinterpret_cast<T*>(address);
  }
  int64_t bytes() const { return bytes_; }

 private:
  uintptr_t base_;
  int64_t bytes_ = 0;
};

// The rows travel as kernel arguments, which is faster than a copy, and which a graph keeps.
[[nodiscard]] cudaError_t LaunchStoreRows(std::span<const SampleRow> rows, SampleRow* to,
                                          cudaStream_t stream);

// Does nothing for an op without drafts.
[[nodiscard]] cudaError_t LaunchFinishDrafts(const SampleParams& params, cudaStream_t stream);

}  // namespace kernelserve::sample
