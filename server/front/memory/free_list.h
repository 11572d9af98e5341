#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace kernelserve {

// The unused parts of a range of bytes. Not thread-safe.
class FreeList {
 public:
  explicit FreeList(int64_t size) : gaps_{{0, size}} {}

  // The offset of the first gap that fits `size`, which is positive.
  std::optional<int64_t> Take(int64_t size);
  void Give(int64_t offset, int64_t size);

 private:
  std::map<int64_t, int64_t> gaps_;  // Offset to size; no two touch.
};

}  // namespace kernelserve
