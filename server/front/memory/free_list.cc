#include "server/front/memory/free_list.h"

#include <algorithm>
#include <iterator>

namespace kernelserve {

std::optional<int64_t> FreeList::Take(int64_t size) {
  const auto gap =
      std::ranges::find_if(gaps_, [size](const auto& entry) { return entry.second >= size; });
  if (gap == gaps_.end()) return std::nullopt;
  const auto [offset, available] = *gap;
  gaps_.erase(gap);
  if (available > size) gaps_.emplace(offset + size, available - size);
  return offset;
}

void FreeList::Give(int64_t offset, int64_t size) {
  if (const auto after = gaps_.find(offset + size); after != gaps_.end()) {
    size += after->second;
    gaps_.erase(after);
  }
  if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
    if (const auto before = std::prev(next); before->first + before->second == offset) {
      before->second += size;
      return;
    }
  }
  gaps_.emplace(offset, size);
}

}  // namespace kernelserve
