#pragma once

#include <optional>

#include "engine/core/status.h"
#include "engine/cuda/library/background_plans.h"
#include "engine/cuda/library/cudnn_graph.h"

namespace kernelserve {

// BackgroundPlans, with the handles that cuDNN needs to build and to run them.
template <typename Problem, typename Plan>
class CudnnPlanCache {
 public:
  using PlanOrRefusal = typename BackgroundPlans<Problem, Plan>::PlanOrRefusal;

  CudnnPlanCache(int device, cudaStream_t stream)
      : plans_(kMostPlans, [this, device, stream](const Problem& problem) -> PlanOrRefusal {
          // Even a handle is slow to make, so that is done here too.
          if (build_handle_ == nullptr) {
            KS_RETURN_IF_ERROR(ToStatus(cudaSetDevice(device)));
            KS_ASSIGN_OR_RETURN(run_handle_, CreateCudnnHandle(stream));
            KS_ASSIGN_OR_RETURN(build_handle_, CreateCudnnHandle(cudaStreamPerThread));
          }
          return Plan::Build(build_handle_.get(), problem);
        }) {}

  std::optional<PlanOrRefusal> Find(const Problem& problem) { return plans_.Find(problem); }
  bool Request(const Problem& problem) { return plans_.Request(problem); }

  // For running plans on the stream. Set once Find has returned a plan.
  cudnnHandle_t handle() const { return run_handle_.get(); }

 private:
  static constexpr size_t kMostPlans = 512;

  CudnnHandle build_handle_;  // A handle serves one thread at a time.
  CudnnHandle run_handle_;
  BackgroundPlans<Problem, Plan> plans_;
};

using CudnnPlans = CudnnPlanCache<SdpaProblem, SdpaPlan>;

}  // namespace kernelserve
