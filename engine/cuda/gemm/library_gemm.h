#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/core/lru_cache.h"
#include "engine/cuda/device/cuda_device.h"
#include "engine/cuda/gemm/pass.h"
#include "engine/cuda/library/cublaslt_matmul.h"
#include "kernels/common/params/gemm_params.h"

namespace kernelserve {

// A packed weight of bytes with nothing but scales is an ordinary operand.
void ViewBytesAsB(GemmParams& p);

// GEMM through cuBLASLt. Operands that it cannot read are first rewritten in the workspace. Where
// its epilogue computes just what the op asks for, it writes the output itself; otherwise it
// writes the product to the workspace, and a kernel of ours finishes it.
class LibraryGemm {
 public:
  explicit LibraryGemm(const CudaDevice& device) : device_(device) {}

  // In a pass that only measures, an error is the reason to decline.
  absl::Status Run(const GemmParams& p, Pass& pass);

  // The plan for the op's product. Null if it is declined.
  std::shared_ptr<MatmulPlan> PlanOf(const GemmParams& p);

 private:
  struct Scaling {
    MatmulProblem::ScaleMode a_mode = MatmulProblem::kOneScale, b_mode = MatmulProblem::kOneScale;
    const void *a = nullptr, *b = nullptr;
  };

  absl::Status RunLowered(GemmParams p, Pass& pass);
  absl::Status RunInBytes(GemmParams p, Pass& pass);
  absl::Status RunInFloats(GemmParams p, Pass& pass);
  absl::StatusOr<Scaling> HandOverScales(GemmParams& p, Pass& pass) const;

  // For operands that the library reads as they are.
  absl::Status Multiply(const GemmParams& p, const Scaling& scaling, Pass& pass);
  absl::StatusOr<std::shared_ptr<MatmulPlan>> PlanFor(const MatmulProblem& problem);

  static constexpr size_t kMostPlans = 1024;

  const CudaDevice& device_;
  CublasLtHandle handle_;
  LruCache<MatmulProblem, absl::StatusOr<std::shared_ptr<MatmulPlan>>> plans_{kMostPlans};
  std::shared_ptr<MatmulPlan> last_plan_;
};

}  // namespace kernelserve
