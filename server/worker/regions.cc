#include "server/worker/regions.h"

#include <algorithm>
#include <utility>

#include "engine/core/status.h"

namespace kernelserve {

void Regions::Add(const link::Region& region, UniqueFd fd) {
  regions_.insert_or_assign(region.id(), Entry{region, std::move(fd)});
}

absl::StatusOr<Storage> Regions::Find(const link::Placement& placement) {
  const auto found = regions_.find(placement.region());
  if (found == regions_.end()) return absl::InternalError("a job names an unknown region");
  auto& [region, fd, writable, read_only] = found->second;
  Memory& mapping = placement.read_only() ? read_only : writable;
  if (mapping == nullptr) {
    if (!fd.valid()) return absl::ResourceExhaustedError("the worker is out of file descriptors");
    // A kernel may be running meanwhile.
    note_.busy_until.store(std::max(note_.busy_until.load(), Clock::now()) +
                           RunNote::Longest(0, static_cast<double>(region.size())));
    const Protection protection =
        placement.read_only() ? Protection::kReadOnly : Protection::kReadWrite;
    KS_ASSIGN_OR_RETURN(mapping, region.is_slab()
                                     ? device_.MapSlab(fd.get(), region.size(), protection)
                                     : device_.MapHostBuffer(fd.get(), region.size()));
    if (!region.is_slab()) fd = UniqueFd();
  }
  return Storage{.base = mapping.get() + placement.offset(),
                 .size = placement.size(),
                 .place = region.is_slab() ? device_.info().place : Place::kHost};
}

}  // namespace kernelserve
