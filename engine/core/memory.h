#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/core/unique_fd.h"

namespace kernelserve {

// Owned bytes, on the host or a device, with whatever frees or unmaps them.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Enough for any kernel's vector loads and for cuBLASLt's fastest algorithms.
inline constexpr int64_t kAllocationAlignment = 256;

absl::StatusOr<Memory> AllocateHost(int64_t bytes);

// A memfd of zeros whose size is sealed, so no holder can shrink it under another's mapping.
absl::StatusOr<UniqueFd> CreateSharedMemory(const char* name, int64_t bytes);

enum class Protection : bool { kReadWrite, kReadOnly };
absl::StatusOr<Memory> MapSharedMemory(int fd, int64_t bytes,
                                       Protection protection = Protection::kReadWrite);

// The machine's physical memory.
int64_t HostMemoryBytes();

}  // namespace kernelserve
