#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "server/front/config.h"
#include "server/front/memory/quota.h"
#include "server/front/memory/tickets.h"
#include "server/front/ring/served_ring.h"
#include "server/front/thread_pool.h"

namespace kernelserve {

// Whether a connection to `dialled` can only have reached the listener at `address`.
bool LeadsStraightTo(absl::string_view dialled, absl::string_view address);

// The open rings. One that has calls has a thread, and one thread watches all the others.
// Thread-safe.
class Rings : public std::enable_shared_from_this<Rings> {
 public:
  // The arguments are used until Close.
  static absl::StatusOr<std::shared_ptr<Rings>> Start(const Limits& limits, Tickets& tickets,
                                                      Drain& drain, RpcMetrics& metrics);
  Rings(const Rings&) = delete;
  Rings& operator=(const Rings&) = delete;
  ~Rings() { Close(); }

  // Has rings answer the RPC, if it is one that they carry. Only before the first Open.
  void Offer(RingService::Route route);

  // Where gRPC listens. Open waits for it.
  void SetAddress(const std::string& address) { address_to_come_.set_value(address); }

  // A ticket for a new ring, whose calls count as this caller's. `dialled` may be empty.
  absl::StatusOr<std::string> Open(const CallContext& context, uint32_t version,
                                   const std::string& dialled);

  // Ends every ring, which cancels its call, and waits for their threads.
  void Close();

 private:
  struct Entry {
    std::shared_ptr<Quota::Share> share;
    std::unique_ptr<ServedRing> ring;
  };

  Rings(const Limits& limits, Tickets& tickets, RingService service, UniqueFd poller,
        UniqueFd stop);

  void Adopt(const RingCaller& caller, const std::shared_ptr<Quota::Share>& share, UniqueFd socket);
  void WatchIdleRings();
  void Serve(int socket);

  // Has the watcher serve the ring when its socket is next readable.
  bool Watch(int socket, int operation);

  Quota quota_;
  Tickets& tickets_;
  RingService service_;
  const UniqueFd poller_, stop_;
  std::promise<std::string> address_to_come_;
  const std::shared_future<std::string> address_ = address_to_come_.get_future();

  std::mutex mutex_;
  bool closed_ = false;
  std::map<int, Entry> rings_;  // By socket.

  ElasticThreadPool pool_;
  std::thread watcher_{&Rings::WatchIdleRings, this};
};

}  // namespace kernelserve
