#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/memory.h"

namespace kernelserve {

// Scratch memory for one op at a time. It keeps what it has grown to, so that steady traffic
// allocates nothing. Not thread-safe.
class Arena {
 public:
  using Allocator = std::function<absl::StatusOr<Memory>(int64_t bytes)>;

  Arena(Allocator allocator, int64_t limit_bytes);

  // Aligned to kAllocationAlignment and valid until Reset. RESOURCE_EXHAUSTED past the limit.
  absl::StatusOr<void*> Allocate(int64_t bytes);

  // No queued work may still use the memory.
  void Reset();

  // Like Reset, and gives all memory back.
  void Release();

 private:
  Allocator allocator_;
  int64_t limit_bytes_;
  std::vector<Memory> blocks_;
  int64_t block_size_ = 0;  // Of the last block, the only one with room.
  int64_t block_used_ = 0;
  int64_t total_used_ = 0;
  int64_t next_block_size_ = 0;
};

}  // namespace kernelserve
