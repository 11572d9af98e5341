#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "engine/core/unique_fd.h"
#include "server/front/memory/quota.h"

namespace kernelserve {

// Memory behind a descriptor. The front holds it, so the memory outlasts the workers that map it.
struct Region {
  UniqueFd fd;
  int64_t size = 0;
  bool is_slab = false;  // Device memory, as opposed to a shared host buffer.
  uint64_t id = NextId();

  static uint64_t NextId() {
    static std::atomic<uint64_t> last = 0;
    return ++last;
  }
};

struct StoredProgram;

enum class BlockKind : uint8_t { kBuffer, kResident, kProgram };

// A shared buffer, a resident tensor or a program. Its lease and each job that uses it hold a
// reference, and the memory is freed with the last of them.
struct Block {
  std::shared_ptr<const Region> region;
  int64_t offset = 0;
  int64_t size = 0;
  std::string device;  // Empty for a shared buffer.
  Quota::Share count, bytes;
  BlockKind kind = BlockKind::kBuffer;
  std::string weight_layout;  // Of a packed weight, which is read-only.
  std::shared_ptr<const StoredProgram> program;
};
using BlockRef = std::shared_ptr<const Block>;

}  // namespace kernelserve
