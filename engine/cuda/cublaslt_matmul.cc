// cuBLASLt is column-major, where a row-major matrix reads as its transpose. So it is asked for
// out^T = b^T a^T: its A is our b, and its B is our a.
#include "engine/cuda/cublaslt_matmul.h"

#include <tuple>
#include <utility>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

// What the cuBLAS manual advises for Hopper.
constexpr uint64_t kMaxWorkspaceBytes = uint64_t{32} << 20;

absl::Status Check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
          cublasLtGetStatusName(status)};
}

// For the library's *SetAttribute functions, which share a signature.
template <typename Setter, typename Object, typename Attribute, typename Value>
absl::Status Set(Setter setter, const Object& object, Attribute attribute, const Value& value) {
  return Check(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof(value)));
}

cudaDataType CudaType(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  return dtype == DType::kBFloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

}  // namespace

absl::StatusOr<CublasLtHandle> CreateCublasLtHandle() {
  cublasLtHandle_t handle = nullptr;
  KS_RETURN_IF_ERROR(Check(cublasLtCreate(&handle)));
  return CublasLtHandle(handle);
}

absl::StatusOr<std::shared_ptr<MatmulPlan>> MatmulPlan::Build(cublasLtHandle_t handle,
                                                              const MatmulProblem& problem) {
  auto plan = std::make_shared<MatmulPlan>();
  plan->handle_ = handle;
  KS_RETURN_IF_ERROR(plan->Describe(problem));
  KS_RETURN_IF_ERROR(plan->Choose(problem));
  return plan;
}

absl::Status MatmulPlan::Describe(const MatmulProblem& problem) {
  cublasLtMatmulDesc_t operation = nullptr;
  KS_RETURN_IF_ERROR(Check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
  operation_.reset(operation);
  for (const auto& [attribute, matrix] : {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, &problem.b},
                                          std::pair{CUBLASLT_MATMUL_DESC_TRANSB, &problem.a}}) {
    KS_RETURN_IF_ERROR(Set(cublasLtMatmulDescSetAttribute, operation_, attribute,
                           matrix->transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
  }
  KS_RETURN_IF_ERROR(Set(cublasLtMatmulDescSetAttribute, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE,
                         problem.epilogue));

  for (const auto& [layout, matrix, rows, columns] :
       {std::tuple{&a_, &problem.a, problem.m, problem.k},
        std::tuple{&b_, &problem.b, problem.k, problem.n},
        std::tuple{&c_, &problem.c, problem.m, problem.n},
        std::tuple{&out_, &problem.out, problem.m, problem.n}}) {
    cublasLtMatrixLayout_t created = nullptr;
    KS_RETURN_IF_ERROR(Check(cublasLtMatrixLayoutCreate(
        &created, CudaType(matrix->dtype), matrix->transposed ? rows : columns,
        matrix->transposed ? columns : rows, matrix->leading)));
    layout->reset(created);
    KS_RETURN_IF_ERROR(Set(cublasLtMatrixLayoutSetAttribute, *layout,
                           CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                           static_cast<int32_t>(problem.batch)));
    KS_RETURN_IF_ERROR(Set(cublasLtMatrixLayoutSetAttribute, *layout,
                           CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix->batch_stride));
  }
  return absl::OkStatus();
}

absl::Status MatmulPlan::Choose(const MatmulProblem& problem) {
  cublasLtMatmulPreference_t created = nullptr;
  KS_RETURN_IF_ERROR(Check(cublasLtMatmulPreferenceCreate(&created)));
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(created);
  KS_RETURN_IF_ERROR(Set(cublasLtMatmulPreferenceSetAttribute, preference,
                         CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes));
  for (const auto& [attribute, value] :
       {std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.b.alignment},
        std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.a.alignment},
        std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment},
        std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.out.alignment},
        // By default, the parts of a split k may be added up in 16 bits.
        std::pair{CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}}}) {
    KS_RETURN_IF_ERROR(Set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value));
  }
  int found = 0;
  KS_RETURN_IF_ERROR(
      Check(cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), b_.get(), a_.get(), c_.get(),
                                           out_.get(), preference.get(), 1, &choice_, &found)));
  return Check(found > 0 ? choice_.state : CUBLAS_STATUS_NOT_SUPPORTED);
}

absl::Status MatmulPlan::Run(const MatmulArguments& arguments, void* workspace,
                             cudaStream_t stream) {
  KS_RETURN_IF_ERROR(Set(cublasLtMatmulDescSetAttribute, operation_,
                         CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments.bias));
  return Check(cublasLtMatmul(handle_, operation_.get(), &arguments.alpha, arguments.b, b_.get(),
                              arguments.a, a_.get(), &arguments.beta, arguments.c, c_.get(),
                              arguments.out, out_.get(), &choice_.algo, workspace,
                              choice_.workspaceSize, stream));
}

}  // namespace kernelserve
