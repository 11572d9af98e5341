#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/core/clock.h"
#include "engine/core/memory.h"
#include "engine/core/tensor.h"
#include "kernels/common/value_error.h"

namespace kernelserve {

struct DeviceInfo {
  std::string name;         // "cuda:0"
  std::string description;  // The hardware and its libraries, for people.
  int64_t memory_bytes = 0;
  Place place = Place::kHost;  // Of the device's own memory.
  int sm = 0;                  // 90 for compute capability 9.0; 0 on a CPU.
  int64_t shared_memory_per_block = 0;
  int devices_of_this_kind = 1;
  int multiprocessors = 0;  // 0 on a CPU.
};

// A slab's size is a multiple of this.
inline constexpr int64_t kSlabGranule = int64_t{2} << 20;

// One processor's memory and its queue of work. Not thread-safe.
//
// A call that finds the device lost for good, as a GPU is after a kernel fault, returns DATA_LOSS.
// Only a new process can use the device again.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  // Memory in info().place, with undefined contents.
  virtual absl::StatusOr<Memory> Allocate(int64_t bytes) = 0;

  // Device memory that lasts as long as the descriptor or a mapping does, in any process.
  virtual absl::StatusOr<UniqueFd> CreateSlab(int64_t bytes) = 0;
  virtual absl::StatusOr<Memory> MapSlab(int fd, int64_t bytes) = 0;

  // Maps shared host memory, set up for fast copies to and from this device.
  virtual absl::StatusOr<Memory> MapHostBuffer(int fd, int64_t bytes) = 0;

  // Queues a copy between tensors of one dtype and shape that do not overlap, in any places and
  // with any strides. Bytes between the elements of `to` are left alone.
  virtual absl::Status Copy(const Tensor& from, const Tensor& to) = 0;

  // Queues the zeroing of device memory.
  virtual absl::Status Zero(void* data, int64_t bytes) = 0;

  // Waits for all queued work.
  virtual absl::Status Synchronize() = 0;

  // Calls `enqueue`, waits for its work, and returns how long the device spent on it.
  virtual absl::StatusOr<Duration> RunTimed(absl::FunctionRef<absl::Status()> enqueue) = 0;

  // Writable by kernels, and by the host while no work is queued.
  virtual ErrorRecord& error_record() = 0;

  // Fails the way a faulty kernel would on this device. For fault injection.
  virtual absl::Status Crash() = 0;
};

inline bool IsDeviceLost(const absl::Status& status) { return absl::IsDataLoss(status); }

}  // namespace kernelserve
