#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/front/memory/block.h"
#include "server/front/memory/quota.h"

namespace kernelserve {

// One device's resident tensors, packed into slabs. A slab goes back to the device with its last
// tensor. Thread-safe.
class ResidentPool {
 public:
  using SlabMaker = absl::FunctionRef<absl::StatusOr<UniqueFd>(int64_t bytes)>;

  // Packed weights have slabs of their own, which workers map read-only. So has each exported
  // tensor, since its client can map all of it.
  enum class Use : uint8_t { kOrdinary, kPacked, kExported };

  ResidentPool(std::string device, int64_t max_tensors, int64_t max_bytes);

  // The block may hold an earlier tensor's bytes: zero it before a client sees it.
  absl::StatusOr<std::shared_ptr<Block>> Allocate(int64_t size, SlabMaker make_slab,
                                                  Use use = Use::kOrdinary);

  int64_t bytes_in_use() const { return bytes_.used(); }

 private:
  struct Slab;
  struct Piece;

  // Uses `spare` only if no known slab has room, since another call may have just added one.
  std::shared_ptr<Piece> TakeFromSharedSlabs(int64_t size, Use use,
                                             const std::shared_ptr<Slab>& spare);

  std::string device_;
  Quota tensors_;
  Quota bytes_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Slab>> ordinary_slabs_, packed_slabs_;
};

}  // namespace kernelserve
