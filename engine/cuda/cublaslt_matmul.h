#pragma once

#include <cublasLt.h>

#include <compare>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/cuda/cuda_util.h"
#include "kernels/common/dtype.h"

namespace kernelserve {

using CublasLtHandle = Owned<cublasLtHandle_t, cublasLtDestroy>;
absl::StatusOr<CublasLtHandle> CreateCublasLtHandle();

// All that the choice of a cuBLASLt algorithm depends on, in row-major terms.
struct MatmulProblem {
  struct Matrix {
    DType dtype = DType::kNone;
    bool transposed = false;  // Stored column by column.
    int64_t leading = 0;      // Elements from one stored row, or column, to the next.
    int64_t batch_stride = 0;
    uint32_t alignment = 0;  // In bytes.
    auto operator<=>(const Matrix&) const = default;
  };

  int64_t batch = 0, m = 0, n = 0, k = 0;
  Matrix a, b, c, out;  // c and out are not transposed, and have one dtype.
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;

  auto operator<=>(const MatmulProblem&) const = default;
};

struct MatmulArguments {
  const void *a = nullptr, *b = nullptr, *c = nullptr, *bias = nullptr;
  void* out = nullptr;
  float alpha = 1, beta = 0;
};

// cuBLASLt's first choice of algorithm for one problem, with sums in float32.
class MatmulPlan {
 public:
  static absl::StatusOr<std::shared_ptr<MatmulPlan>> Build(cublasLtHandle_t handle,
                                                           const MatmulProblem& problem);

  int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }
  absl::Status Run(const MatmulArguments& arguments, void* workspace, cudaStream_t stream);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  absl::Status Describe(const MatmulProblem& problem);
  absl::Status Choose(const MatmulProblem& problem);

  cublasLtHandle_t handle_ = nullptr;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout a_, b_, c_, out_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

}  // namespace kernelserve
