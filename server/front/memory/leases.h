#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/front/config.h"
#include "server/front/memory/block.h"

namespace kernelserve {

inline constexpr absl::string_view kLeaseMetadataKey = "kernelserve-lease";

// The leases and the blocks that each holds. A lease ends when it is released or its time runs out.
// Every `lease` argument is the call's metadata, which may be empty. Thread-safe.
class Leases {
 public:
  explicit Leases(const Limits& limits);

  struct Grant {
    std::string id;
    Duration ttl;
  };
  absl::StatusOr<Grant> Create(std::optional<Duration> ttl);
  absl::StatusOr<Duration> Renew(absl::string_view lease, std::optional<Duration> ttl);
  absl::Status Release(absl::string_view lease);
  absl::Status CheckAlive(absl::string_view lease);

  // Returns the block's new id.
  absl::StatusOr<std::string> Add(absl::string_view lease, BlockRef block);

  // `field` is where the id came from, for the error.
  absl::StatusOr<BlockRef> Find(absl::string_view lease, BlockKind kind, absl::string_view field,
                                absl::string_view id);
  absl::Status Remove(absl::string_view lease, BlockKind kind, absl::string_view field,
                      absl::string_view id);

  int64_t count() const { return quota_.used(); }

 private:
  struct Lease {
    Duration ttl;
    Time ends_at;
    Quota::Share share;
    absl::flat_hash_map<std::string, BlockRef> blocks;
  };

  absl::Status CheckTtl(std::optional<Duration> ttl) const;
  void EndExpiredLeases(const std::stop_token& stop);

  // These need the mutex held.
  absl::StatusOr<Lease*> Get(absl::string_view lease);
  absl::StatusOr<BlockRef> GetBlock(absl::string_view lease, BlockKind kind,
                                    absl::string_view field, absl::string_view id);

  const Limits limits_;
  Quota quota_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  absl::flat_hash_map<std::string, Lease> leases_;
  std::jthread reaper_;
};

}  // namespace kernelserve
