#include "server/worker/regions.h"

#include <utility>

#include "engine/core/status.h"

namespace kernelserve {

void Regions::Add(const link::Region& region, UniqueFd fd) {
  regions_.insert_or_assign(region.id(), Entry{region, std::move(fd)});
}

absl::StatusOr<Storage> Regions::Find(const link::Placement& placement) {
  const auto found = regions_.find(placement.region());
  if (found == regions_.end()) return absl::InternalError("a job names an unknown region");
  auto& [region, fd, mapping] = found->second;
  if (mapping == nullptr) {
    if (!fd.valid()) return absl::ResourceExhaustedError("the worker is out of file descriptors");
    note_.ExpectWork(/*seconds_of_arithmetic=*/0, static_cast<double>(region.size()));
    KS_ASSIGN_OR_RETURN(mapping, region.is_slab() ? device_.MapSlab(fd.get(), region.size())
                                                  : device_.MapHostBuffer(fd.get(), region.size()));
    fd = UniqueFd();
  }
  return Storage{.base = mapping.get() + placement.offset(),
                 .size = placement.size(),
                 .place = region.is_slab() ? device_.info().place : Place::kHost};
}

}  // namespace kernelserve
