#include "server/front/ring/rings.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <new>
#include <utility>

#include "absl/strings/strip.h"
#include "engine/core/status.h"
#include "server/front/observability/log.h"
#include "server/link/worker_flags.h"

namespace kernelserve {

bool LeadsStraightTo(absl::string_view dialled, absl::string_view address) {
  if (dialled == address) return true;
  if (absl::ConsumePrefix(&address, "unix:")) {
    std::error_code error;
    return absl::ConsumePrefix(&dialled, "unix:") &&
           std::filesystem::equivalent(std::string(dialled), std::string(address), error);
  }
  const absl::string_view port = address.substr(address.rfind(':'));
  absl::ConsumeSuffix(&address, port);
  const auto is_loopback = [](absl::string_view host) {
    return host == "127.0.0.1" || host == "localhost" || host == "[::1]";
  };
  return absl::ConsumeSuffix(&dialled, port) && is_loopback(dialled) &&
         (is_loopback(address) || address == "0.0.0.0" || address == "[::]");
}

absl::StatusOr<std::shared_ptr<Rings>> Rings::Start(const Limits& limits, Tickets& tickets,
                                                    Drain& drain, RpcMetrics& metrics) {
  UniqueFd poller(epoll_create1(EPOLL_CLOEXEC)), stop(eventfd(0, EFD_CLOEXEC));
  epoll_event event{.events = EPOLLIN, .data = {.fd = stop.get()}};
  if (epoll_ctl(poller.get(), EPOLL_CTL_ADD, stop.get(), &event) != 0)
    return ErrnoError("preparing to watch rings");
  return std::shared_ptr<Rings>(
      new Rings(limits, tickets, {drain, metrics, limits.max_message_bytes, SpinsFromFlags()},
                std::move(poller), std::move(stop)));
}

Rings::Rings(const Limits& limits, Tickets& tickets, RingService service, UniqueFd poller,
             UniqueFd stop)
    : quota_("max_rings", limits.max_rings),
      tickets_(tickets),
      service_(std::move(service)),
      poller_(std::move(poller)),
      stop_(std::move(stop)) {}

void Rings::Offer(RingService::Route route) {
  if (std::ranges::count(ring::kRpcs, route.method->name) > 0)
    service_.routes.push_back(std::move(route));
}

absl::StatusOr<std::string> Rings::Open(const CallContext& context, uint32_t version,
                                        const std::string& dialled) {
  if (version != ring::kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("version is ", version, ", but this server's rings have ", ring::kVersion));
  }
  if (context.through_proxy() || (!dialled.empty() && !LeadsStraightTo(dialled, address_.get()))) {
    return absl::FailedPreconditionError(
        "the call may have come through a proxy, which a ring would bypass");
  }
  KS_ASSIGN_OR_RETURN(Quota::Share share, quota_.Take(1));
  RingCaller caller{context.peer(), std::string(context.Metadata(kAuthorizationKey)),
                    std::string(context.Metadata(kPriorityKey))};
  return tickets_.Issue(
      [rings = weak_from_this(), caller = std::move(caller),
       share = std::make_shared<Quota::Share>(std::move(share))](UniqueFd socket) {
        if (const std::shared_ptr<Rings> alive = rings.lock())
          alive->Adopt(caller, share, std::move(socket));
      });
}

void Rings::Adopt(const RingCaller& caller, const std::shared_ptr<Quota::Share>& share,
                  UniqueFd socket) {
  const absl::StatusOr<UniqueFd> file =
      CreateSharedMemory("kernelserve-ring", sizeof(ring::Memory));
  absl::StatusOr<Memory> memory =
      file.ok() ? MapSharedMemory(file->get(), sizeof(ring::Memory)) : file.status();
  const int fd = socket.get();
  const std::lock_guard lock(mutex_);
  if (!memory.ok() || closed_ || !Watch(fd, EPOLL_CTL_ADD)) return Tickets::Reply(socket, -1);
  reinterpret_cast<ring::Memory*>(memory->get())->server_waits.store(ring::kBytes);
  const Entry& entry = rings_[fd] = {
      share, std::make_unique<ServedRing>(service_, caller, *std::move(memory), std::move(socket))};
  service_.metrics.SetOpenRings(rings_.size());
  Tickets::Reply(entry.ring->socket(), file->get());
}

bool Rings::Watch(int socket, int operation) {
  epoll_event event{.events = EPOLLIN | EPOLLRDHUP | EPOLLONESHOT, .data = {.fd = socket}};
  return epoll_ctl(poller_.get(), operation, socket, &event) == 0;
}

void Rings::WatchIdleRings() {
  while (true) {
    epoll_event event{};
    if (epoll_wait(poller_.get(), &event, 1, -1) != 1) continue;
    const int socket = event.data.fd;
    if (socket == stop_.get()) return;
    pool_.Run([this, socket] { Serve(socket); });
  }
}

void Rings::Serve(int socket) {
  std::unique_lock lock(mutex_);
  ServedRing& ring = *rings_.at(socket).ring;
  lock.unlock();
  bool is_open = false;
  try {
    is_open = ring.ServeUntilIdle();
  } catch (const std::bad_alloc&) {
    Log(Severity::kWarning, "closing a ring, for want of memory");
  }
  lock.lock();
  if (is_open && Watch(socket, EPOLL_CTL_MOD)) return;
  shutdown(socket, SHUT_RDWR);  // A worker that is being started may have the descriptor too.
  rings_.erase(socket);
  service_.metrics.SetOpenRings(rings_.size());
}

void Rings::Close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  for (const auto& [socket, entry] : rings_) shutdown(socket, SHUT_RDWR);
  lock.unlock();
  eventfd_write(stop_.get(), 1);
  watcher_.join();
  pool_.Join();
}

}  // namespace kernelserve
