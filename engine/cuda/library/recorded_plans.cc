#include "engine/cuda/library/recorded_plans.h"

#include <mutex>
#include <utility>
#include <vector>

#include "engine/core/status.h"
#include "engine/cuda/device/cuda_util.h"

namespace kernelserve {
namespace {

using Held = std::shared_ptr<const void>;

// CUDA says that a graph has gone on a thread which may not call CUDA, as a plan's destructor does.
struct Retired {
  std::mutex mutex;
  std::vector<Held> plans;
};

Retired& TheRetired() {
  static auto& retired = *new Retired;  // Never freed, since CUDA's thread may outlive statics.
  return retired;
}

void Retire(void* object) {
  const std::unique_ptr<Held> held(static_cast<Held*>(object));
  const std::lock_guard lock(TheRetired().mutex);
  TheRetired().plans.push_back(std::move(*held));
}

std::vector<Held> TakeRetired() {
  const std::lock_guard lock(TheRetired().mutex);
  return std::exchange(TheRetired().plans, {});
}

}  // namespace

absl::Status KeepWhileRecorded(cudaStream_t stream, std::shared_ptr<const void> plan) {
  cudaStreamCaptureStatus state = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  KS_RETURN_IF_ERROR(ToStatus(cudaStreamGetCaptureInfo(stream, &state, nullptr, &graph)));
  if (state != cudaStreamCaptureStatusActive) {
    TakeRetired();
    return absl::OkStatus();
  }
  auto held = std::make_unique<Held>(std::move(plan));
  cudaUserObject_t object = nullptr;
  KS_RETURN_IF_ERROR(ToStatus(
      cudaUserObjectCreate(&object, held.get(), Retire, 1, cudaUserObjectNoDestructorSync)));
  (void)held.release();  // NOLINT(bugprone-unused-return-value): Retire owns it now.
  const cudaError_t error = cudaGraphRetainUserObject(graph, object);
  (void)cudaUserObjectRelease(object);
  return ToStatus(error);
}

}  // namespace kernelserve
