#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/front/config.h"
#include "server/front/memory/block.h"

namespace kernelserve {

// Makes shared host buffers, and hands each one's descriptor to whoever shows its ticket on a side
// socket. Clients never name memory, so they cannot reach another's. The socket's name is abstract,
// which leaves no file behind. Thread-safe.
class SharedBuffers {
 public:
  static absl::StatusOr<std::unique_ptr<SharedBuffers>> Start(const Limits& limits);

  struct NewBuffer {
    BlockRef block;
    std::string ticket;
  };
  absl::StatusOr<NewBuffer> Create(uint64_t size);

  // Good once, for the descriptor of the block's whole region.
  std::string IssueTicket(const BlockRef& block);

  const std::string& socket_address() const { return address_; }
  int64_t bytes_in_use() const { return bytes_.used(); }

 private:
  struct Caller;

  SharedBuffers(const Limits& limits, UniqueFd listener, std::string address);

  void Serve(const std::stop_token& stop);

  // Reads what the caller has sent, and says whether it has been dealt with.
  bool Answer(Caller& caller);
  BlockRef Redeem(const std::string& ticket);

  Quota buffers_;
  Quota bytes_;
  UniqueFd listener_;
  std::string address_;
  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<const Block>> tickets_;
  std::jthread server_;
};

}  // namespace kernelserve
