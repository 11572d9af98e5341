#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/front/config.h"
#include "server/front/memory/quota.h"

namespace kernelserve {

// Bounds the calls that are queued or running, by count and by the bytes of their requests, for the
// whole server and for each owner. Thread-safe.
class Admission {
 public:
  explicit Admission(const Limits& limits);

  // A place, which is free again when its last copy is destroyed, and may outlive this object. Or
  // RESOURCE_EXHAUSTED, naming the flag. A call that is alone fits whatever its size.
  absl::StatusOr<std::shared_ptr<const void>> Admit(uint64_t owner, int64_t bytes);

  // Whether such a call would fit in half of each limit. One that could as well come later should
  // not take a place that another needs.
  bool HasRoomToSpare(uint64_t owner, int64_t bytes) const;

  // An open stream takes memory, even while it has no request.
  absl::StatusOr<Quota::Share> AdmitStream() { return streams_.Take(1); }

  // When a refused caller should come back: about as long as recent calls kept their places.
  std::chrono::milliseconds RetryHint() const;

  struct Load {
    int64_t calls = 0;
    int64_t bytes = 0;
  };
  Load load() const;
  uint64_t calls_ended() const;

 private:
  struct Ledger;
  class Place;

  // Within one of so many equal parts of each limit. The ledger's mutex is held.
  absl::Status CheckRoomIn(int parts, uint64_t owner, int64_t bytes) const;

  const Limits limits_;
  const std::shared_ptr<Ledger> ledger_;
  Quota streams_;
};

}  // namespace kernelserve
