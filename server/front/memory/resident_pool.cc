#include "server/front/memory/resident_pool.h"

#include <algorithm>
#include <utility>

#include "engine/core/device.h"
#include "engine/core/status.h"
#include "server/front/memory/free_list.h"

namespace kernelserve {
namespace {

// Each slab costs a descriptor, so small tensors share one. A larger tensor gets a slab of its own,
// which wastes little and is given back whole.
constexpr int64_t kSharedSlabBytes = int64_t{64} << 20;
constexpr int64_t kLargestSharedTensor = kSharedSlabBytes / 4;

}  // namespace

struct ResidentPool::Slab {
  Slab(UniqueFd fd, int64_t size) : region{std::move(fd), size, /*is_slab=*/true}, free(size) {}

  Region region;
  std::mutex mutex;
  FreeList free;
};

// A block that gives its range back to the slab.
struct ResidentPool::Piece {
  static std::shared_ptr<Piece> Take(const std::shared_ptr<Slab>& slab, int64_t size) {
    const std::lock_guard lock(slab->mutex);
    const std::optional<int64_t> offset = slab->free.Take(size);
    return offset ? std::make_shared<Piece>(slab, *offset, size) : nullptr;
  }

  Piece(const std::shared_ptr<Slab>& slab, int64_t offset, int64_t size)
      : block{.region = {slab, &slab->region}, .offset = offset}, slab(slab), taken(size) {}
  ~Piece() {
    const std::lock_guard lock(slab->mutex);
    slab->free.Give(block.offset, taken);
  }

  Block block;
  std::shared_ptr<Slab> slab;
  int64_t taken;
};

ResidentPool::ResidentPool(std::string device, int64_t max_tensors, int64_t max_bytes)
    : device_(std::move(device)),
      tensors_("max_tensors", max_tensors),
      bytes_("max_resident_bytes", max_bytes) {}

absl::StatusOr<std::shared_ptr<Block>> ResidentPool::Allocate(int64_t size, SlabMaker make_slab,
                                                              Use use) {
  if (use == Use::kExported) size = RoundUp(std::max<int64_t>(size, 1), kSlabGranule);
  KS_ASSIGN_OR_RETURN(Quota::Share count, tensors_.Take(1));
  KS_ASSIGN_OR_RETURN(Quota::Share bytes, bytes_.Take(size));
  const int64_t padded = RoundUp(std::max<int64_t>(size, 1), kAllocationAlignment);
  const bool shares = padded <= kLargestSharedTensor && use != Use::kExported;
  std::shared_ptr<Piece> piece = shares ? TakeFromSharedSlabs(padded, use, nullptr) : nullptr;
  if (piece == nullptr) {
    const int64_t slab_size = shares ? kSharedSlabBytes : RoundUp(padded, kSlabGranule);
    KS_ASSIGN_OR_RETURN(UniqueFd fd, make_slab(slab_size));
    const auto slab = std::make_shared<Slab>(std::move(fd), slab_size);
    piece = shares ? TakeFromSharedSlabs(padded, use, slab) : Piece::Take(slab, padded);
  }
  piece->block.size = size;
  piece->block.device = device_;
  piece->block.count = std::move(count);
  piece->block.bytes = std::move(bytes);
  piece->block.kind = BlockKind::kResident;
  return std::shared_ptr<Block>(piece, &piece->block);
}

std::shared_ptr<ResidentPool::Piece> ResidentPool::TakeFromSharedSlabs(
    int64_t size, Use use, const std::shared_ptr<Slab>& spare) {
  const std::lock_guard lock(mutex_);
  auto& slabs = use == Use::kPacked ? packed_slabs_ : ordinary_slabs_;
  std::erase_if(slabs, [](const std::weak_ptr<Slab>& slab) { return slab.expired(); });
  for (const std::weak_ptr<Slab>& known : slabs) {
    const std::shared_ptr<Slab> slab = known.lock();
    if (slab == nullptr) continue;
    if (std::shared_ptr<Piece> piece = Piece::Take(slab, size)) return piece;
  }
  if (spare == nullptr) return nullptr;
  slabs.push_back(spare);
  return Piece::Take(spare, size);
}

}  // namespace kernelserve
