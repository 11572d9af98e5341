#include "client/cpp/internal/lease.h"

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/strings/str_cat.h"

namespace kernelserve::client {

using std::chrono::milliseconds;

absl::StatusOr<std::shared_ptr<Lease>> Lease::Open(std::shared_ptr<const Connection> connection) {
  v1::CreateLeaseRequest request;
  if (const std::optional<milliseconds> ttl = connection->options().lease_ttl) {
    if (!std::in_range<uint32_t>(ttl->count())) {
      return absl::InvalidArgumentError(
          absl::StrCat("lease_ttl is ", ttl->count(), " ms, which is out of range"));
    }
    request.set_ttl_ms(static_cast<uint32_t>(ttl->count()));
  }
  const Server* server = nullptr;
  const auto lease = connection->Call(&v1::Memory::Stub::CreateLease, request, {}, &server);
  if (!lease.ok()) return lease.status();
  return std::shared_ptr<Lease>(
      new Lease(std::move(connection), server, lease->lease_id(), milliseconds(lease->ttl_ms())));
}

Lease::Lease(std::shared_ptr<const Connection> connection, const Server* server, std::string id,
             milliseconds ttl)
    : connection_(std::move(connection)),
      server_(server),
      id_(std::move(id)),
      renewer_([this, ttl](const std::stop_token& stop) { KeepRenewing(stop, ttl); }) {}

Lease::~Lease() {
  renewer_.request_stop();
  renewer_.join();
  Release(&v1::Memory::Stub::ReleaseLease, v1::ReleaseLeaseRequest());
}

absl::Status Lease::EndedError() {
  return absl::NotFoundError(
      "the lease has ended, and all its memory is gone; create and upload that memory again");
}

void Lease::KeepRenewing(const std::stop_token& stop, milliseconds ttl) {
  // Two renewals in a row can be lost to a network blip before the lease is.
  const milliseconds period = std::max(ttl / 4, milliseconds(1));
  const CallOptions call = call_options(std::min(ttl, connection_->options().connect_timeout));
  auto last_renewal = std::chrono::steady_clock::now();
  std::mutex mutex;
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex);
  while (!sleeper.wait_for(lock, stop, period, [&] { return stop.stop_requested() || ended(); })) {
    const auto renewed =
        connection_->Call(&v1::Memory::Stub::RenewLease, v1::RenewLeaseRequest(), call);
    const auto now = std::chrono::steady_clock::now();
    if (renewed.ok()) last_renewal = now;
    // A server that is gone never says NOT_FOUND, and would keep new memory from the others.
    const bool ran_out = connection_->has_several_servers() && now - last_renewal > ttl;
    if (absl::IsNotFound(renewed.status()) || ran_out) MarkEnded();
  }
}

}  // namespace kernelserve::client
