#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "engine/core/arena.h"
#include "engine/core/device.h"
#include "engine/core/status.h"

namespace kernelserve {

// Device memory that programs take turns with. It moves only when it grows.
class Scratchpad {
 public:
  Scratchpad(Device& device, int64_t limit) : device_(device), limit_(limit) {}

  absl::Status Reserve(int64_t bytes) {
    if (bytes > limit_) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the program needs ", bytes,
                       " bytes of scratch memory, but --max_scratch_bytes is ", limit_));
    }
    most_used_ = std::max(most_used_, bytes);
    if (bytes <= size_) return absl::OkStatus();
    Release();
    const int64_t size = RoundUp(bytes, kSlabGranule);
    KS_ASSIGN_OR_RETURN(memory_, device_.Allocate(size));
    size_ = size;
    return absl::OkStatus();
  }

  void Release() {
    memory_.reset();
    size_ = 0;
    ++generation_;
  }

  // As Arena::Trim, where each use was reserved, and `spared_bytes` count as used.
  void Trim(int64_t spared_bytes) {
    const int64_t used = RoundUp(std::exchange(most_used_, 0), kSlabGranule);
    if (IsOversized(size_, std::max(used, spared_bytes))) Release();
  }

  int64_t size() const { return size_; }
  std::byte* data() const { return memory_.get(); }
  uint64_t generation() const { return generation_; }  // Changes whenever data() may have.

 private:
  Device& device_;
  int64_t limit_, size_ = 0, most_used_ = 0;
  Memory memory_;
  uint64_t generation_ = 0;
};

}  // namespace kernelserve
