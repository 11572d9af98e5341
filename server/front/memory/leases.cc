#include "server/front/memory/leases.h"

#include <array>
#include <utility>
#include <vector>

#include "engine/core/status.h"
#include "server/front/memory/secret.h"

namespace kernelserve {
namespace {

constexpr std::chrono::milliseconds kReapInterval(100);

int64_t Milliseconds(Duration duration) { return duration / std::chrono::milliseconds(1); }

}  // namespace

// Freeing memory can be slow, so below, whatever may be freed is declared before the lock.

Leases::Leases(const Limits& limits)
    : limits_(limits),
      quota_("max_leases", limits.max_leases),
      reaper_([this](const std::stop_token& stop) { EndExpiredLeases(stop); }) {}

absl::Status Leases::CheckTtl(std::optional<Duration> ttl) const {
  if (!ttl || (*ttl > Duration() && *ttl <= limits_.max_lease_ttl)) return absl::OkStatus();
  return Invalid("ttl_ms is ", Milliseconds(*ttl), "; it must be from 1 to ",
                 Milliseconds(limits_.max_lease_ttl), " (--max_lease_ttl)");
}

absl::StatusOr<Leases::Grant> Leases::Create(std::optional<Duration> ttl) {
  KS_RETURN_IF_ERROR(CheckTtl(ttl));
  KS_ASSIGN_OR_RETURN(Quota::Share share, quota_.Take(1));
  Grant grant{NewSecret(), ttl.value_or(limits_.default_lease_ttl)};
  const std::lock_guard lock(mutex_);
  leases_.emplace(grant.id, Lease{grant.ttl, Clock::now() + grant.ttl, std::move(share)});
  return grant;
}

absl::StatusOr<Duration> Leases::Renew(absl::string_view lease, std::optional<Duration> ttl) {
  KS_RETURN_IF_ERROR(CheckTtl(ttl));
  const std::lock_guard lock(mutex_);
  KS_ASSIGN_OR_RETURN(Lease* const found, Get(lease));
  found->ttl = ttl.value_or(found->ttl);
  found->ends_at = Clock::now() + found->ttl;
  return found->ttl;
}

absl::Status Leases::Release(absl::string_view lease) {
  decltype(leases_)::node_type ended;
  const std::lock_guard lock(mutex_);
  KS_RETURN_IF_ERROR(Get(lease).status());
  ended = leases_.extract(lease);
  return absl::OkStatus();
}

absl::Status Leases::CheckAlive(absl::string_view lease) {
  const std::lock_guard lock(mutex_);
  return Get(lease).status();
}

absl::StatusOr<std::string> Leases::Add(absl::string_view lease, BlockRef block) {
  std::string id = NewSecret();
  const std::lock_guard lock(mutex_);
  KS_ASSIGN_OR_RETURN(Lease* const found, Get(lease));
  found->blocks[id] = std::move(block);
  return id;
}

absl::StatusOr<BlockRef> Leases::Find(absl::string_view lease, BlockKind kind,
                                      absl::string_view field, absl::string_view id) {
  const std::lock_guard lock(mutex_);
  return GetBlock(lease, kind, field, id);
}

absl::Status Leases::Remove(absl::string_view lease, BlockKind kind, absl::string_view field,
                            absl::string_view id) {
  BlockRef removed;
  const std::lock_guard lock(mutex_);
  KS_ASSIGN_OR_RETURN(removed, GetBlock(lease, kind, field, id));
  leases_.at(lease).blocks.erase(id);
  return absl::OkStatus();
}

absl::StatusOr<Leases::Lease*> Leases::Get(absl::string_view lease) {
  if (lease.empty()) {
    return Invalid("the call has no ", kLeaseMetadataKey,
                   " metadata; send the id that Memory.CreateLease gave");
  }
  const auto found = leases_.find(lease);
  if (found != leases_.end() && found->second.ends_at > Clock::now()) return &found->second;
  return absl::NotFoundError(
      "the lease has ended, or is not this server's; create a new one and upload its tensors "
      "again");
}

absl::StatusOr<BlockRef> Leases::GetBlock(absl::string_view lease, BlockKind kind,
                                          absl::string_view field, absl::string_view id) {
  const absl::StatusOr<Lease*> owner = Get(lease);
  if (!owner.ok()) return WithContext(field, owner.status());
  constexpr std::array kKinds = {"buffer", "resident tensor", "program"};
  const auto found = (*owner)->blocks.find(id);
  if (found != (*owner)->blocks.end() && found->second->kind == kind) {
    return found->second;
  }
  return absl::NotFoundError(absl::StrCat(field, " is ", Quoted(id), ", but the lease has no such ",
                                          kKinds[static_cast<size_t>(kind)]));
}

void Leases::EndExpiredLeases(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::vector<decltype(leases_)::node_type> ended;
    std::unique_lock lock(mutex_);
    wake_.wait_for(lock, stop, kReapInterval, [] { return false; });
    const Time now = Clock::now();
    for (auto lease = leases_.begin(); lease != leases_.end();) {
      const auto current = lease++;
      if (current->second.ends_at <= now) ended.push_back(leases_.extract(current));
    }
  }
}

}  // namespace kernelserve
