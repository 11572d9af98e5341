#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cpp/internal/connection.h"

namespace kernelserve::client {

// One lease on the server: renewed while this object lives, and then released. Thread-safe.
class Lease {
 public:
  static absl::StatusOr<std::shared_ptr<Lease>> Open(std::shared_ptr<const Connection> connection);

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  const std::string& id() const { return id_; }
  const Connection& connection() const { return *connection_; }

  // For a call under this lease, which only its own server can answer. Once it has ended, any can
  // say so.
  CallOptions call_options(std::optional<std::chrono::milliseconds> timeout = {}) const {
    return {.lease_id = id_, .timeout = timeout, .server = ended() ? nullptr : server_};
  }

  // Whether the server is known to have lost the lease.
  bool ended() const { return ended_; }
  void MarkEnded() { ended_ = true; }
  static absl::Status EndedError();

  // `rpc` is an Rpc or an AsyncRpc.
  template <typename AnyRpc, typename Request>
  auto Call(AnyRpc rpc, const Request& request) const {
    return ended() ? EndedError() : connection_->Call(rpc, request, call_options());
  }

  // For destructors, which must not wait for ever and have nobody to tell. What a failed call
  // leaves on the server goes when the lease ends.
  template <typename Stub, typename Request, typename Response>
  void Release(Rpc<Stub, Request, Response> rpc, const Request& request) const {
    if (ended()) return;
    connection_->Call(rpc, request, call_options(connection_->options().connect_timeout))
        .IgnoreError();
  }

 private:
  Lease(std::shared_ptr<const Connection> connection, const Server* server, std::string id,
        std::chrono::milliseconds ttl);

  void KeepRenewing(const std::stop_token& stop, std::chrono::milliseconds ttl);

  std::shared_ptr<const Connection> connection_;
  const Server* server_;
  std::string id_;
  std::atomic<bool> ended_ = false;
  std::jthread renewer_;
};

// A handle that keeps `lease` alive, and makes a Release call when its last copy is destroyed.
template <typename Stub, typename Request, typename Response>
std::shared_ptr<void> CallOnDestruction(const std::shared_ptr<Lease>& lease,
                                        Rpc<Stub, Request, Response> rpc, const Request& request) {
  return {nullptr, [lease, rpc, request](void* /*null*/) { lease->Release(rpc, request); }};
}

}  // namespace kernelserve::client
