// GEMM through cuBLASLt. Where the library's epilogue computes just what the op asks for, it writes
// the output itself. Otherwise it writes the float32 product to the workspace, and a kernel of ours
// finishes it.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <optional>

#include "engine/core/lru_cache.h"
#include "engine/core/status.h"
#include "engine/cuda/backends.h"
#include "engine/cuda/cublaslt_matmul.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

using Matrix = MatmulProblem::Matrix;

constexpr size_t kMostPlans = 1024;
constexpr int64_t kMostProductBytes = int64_t{4} << 30;

// One call covers the last batch dimension; the others are a loop of calls.
constexpr int64_t kMostCalls = 256;
constexpr int64_t kMaxBatch = 65535;

int64_t BatchPerCall(const GemmParams& p) {
  return p.batch_rank == 0 ? 1 : p.batch_shape[p.batch_rank - 1];
}

uint32_t AlignmentOf(uint64_t address_bits) {
  return uint32_t{1} << std::countr_zero(address_bits | kAllocationAlignment);
}

// Empty if cuBLASLt cannot step through the view.
std::optional<Matrix> MatrixOf(const GemmParams& p, const MatrixView& view, int64_t rows,
                               int64_t columns) {
  Matrix matrix{.dtype = view.dtype};
  if ((columns == 1 || view.column_stride == 1) && (rows == 1 || view.row_stride >= columns)) {
    matrix.leading = rows == 1 ? columns : view.row_stride;
  } else if ((rows == 1 || view.row_stride == 1) && (columns == 1 || view.column_stride >= rows)) {
    matrix.transposed = true;
    matrix.leading = columns == 1 ? rows : view.column_stride;
  } else {
    return std::nullopt;
  }
  if (p.batch_rank > 0) matrix.batch_stride = view.batch_strides[p.batch_rank - 1];
  if (matrix.batch_stride < 0 || matrix.leading > INT32_MAX) return std::nullopt;
  int64_t stride_bits = matrix.leading;
  for (int dim = 0; dim < p.batch_rank; ++dim) stride_bits |= view.batch_strides[dim];
  matrix.alignment = AlignmentOf(reinterpret_cast<uintptr_t>(view.data) |
                                 (stride_bits * ElementBytes(view.dtype)));
  return matrix;
}

// `problem` with the op's own output and epilogue, if cuBLASLt has them. Its activations are not
// used: its ReLU turns NaN into 0, and its GELU is a coarse approximation.
std::optional<MatmulProblem> Fused(const GemmParams& p, MatmulProblem problem) {
  const std::optional<Matrix> out = MatrixOf(p, p.out, p.m, p.n);
  const std::optional<Matrix> c = p.beta != 0 ? MatrixOf(p, p.c, p.m, p.n) : out;
  if (p.activation != Activation::kNone || !out || !c || out->transposed || c->transposed ||
      c->dtype != out->dtype || (out->dtype != p.a.dtype && out->dtype != DType::kFloat32)) {
    return std::nullopt;
  }
  if (p.bias.dtype != DType::kNone) {
    if (p.bias.dtype != out->dtype || p.bias.column_stride != 1 ||
        AlignmentOf(reinterpret_cast<uintptr_t>(p.bias.data)) < 16) {
      return std::nullopt;
    }
    problem.epilogue = CUBLASLT_EPILOGUE_BIAS;
  }
  problem.c = *c;
  problem.out = *out;
  return problem;
}

MatmulProblem Unfused(const GemmParams& p, MatmulProblem problem) {
  problem.c = problem.out = {.dtype = DType::kFloat32,
                             .leading = p.n,
                             .batch_stride = p.m * p.n,
                             .alignment = AlignmentOf(p.n * sizeof(float))};
  return problem;
}

int64_t ProductBytes(const GemmParams& p) {
  return RoundUp(p.batch * p.m * p.n * int64_t{sizeof(float)}, kAllocationAlignment);
}

class CublasLtGemm final : public CudaBackend<Gemm> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "cublaslt"; }

 private:
  struct Route {
    std::shared_ptr<MatmulPlan> plan;
    bool fused;
  };

  Verdict CheckOp(const Gemm& op, const CheckContext& /*context*/) const override {
    const absl::StatusOr<Route> route = FindRoute(op.Params());
    return route.ok() ? Accept() : Decline(route.status().message());
  }

  int64_t WorkspaceFor(const Gemm& op) const override {
    const GemmParams p = op.Params();
    const absl::StatusOr<Route> route = FindRoute(p);
    return route.ok() ? route->plan->workspace_bytes() + (route->fused ? 0 : ProductBytes(p)) : 0;
  }

  absl::Status RunOp(const Gemm& op, const RunContext& context) override {
    const GemmParams p = op.Params();
    KS_ASSIGN_OR_RETURN(const Route route, FindRoute(p));
    auto* const product = static_cast<float*>(context.workspace);
    void* const workspace =
        static_cast<std::byte*>(context.workspace) + (route.fused ? 0 : ProductBytes(p));
    for (int64_t first = 0; first < p.batch; first += BatchPerCall(p)) {
      const auto start = [&](const MatrixView& view) {
        return static_cast<std::byte*>(view.data) +
               p.BatchOffset(view, first) * ElementBytes(view.dtype);
      };
      MatmulArguments arguments{.a = start(p.a), .b = start(p.b)};
      if (route.fused) {
        arguments.c = start(p.beta != 0 ? p.c : p.out);
        arguments.bias = p.bias.data;
        arguments.out = start(p.out);
        arguments.alpha = p.alpha;
        arguments.beta = p.beta;
      } else {
        arguments.c = arguments.out = product + first * p.m * p.n;
      }
      KS_RETURN_IF_ERROR(route.plan->Run(arguments, workspace, stream()));
    }
    return route.fused ? absl::OkStatus() : ToStatus(LaunchGemmEpilogue(p, product, stream()));
  }

  // The error is the reason to decline.
  absl::StatusOr<Route> FindRoute(const GemmParams& p) const {
    if (std::min({p.batch, p.m, p.n, p.k}) == 0 || std::max({p.m, p.n, p.k}) > INT32_MAX) {
      return Invalid("needs sizes from 1 to 2^31, got ", p.batch, " x ", ToString({p.m, p.n, p.k}));
    }
    if (BatchPerCall(p) > kMaxBatch || p.batch / BatchPerCall(p) > kMostCalls) {
      return Invalid("needs at most ", kMostCalls, " evenly spaced runs of up to ", kMaxBatch,
                     " matrices, got ", p.batch, " in runs of ", BatchPerCall(p));
    }
    const std::optional<Matrix> a = MatrixOf(p, p.a, p.m, p.k);
    const std::optional<Matrix> b = MatrixOf(p, p.b, p.k, p.n);
    if (!a || !b) return Invalid("needs a and b stored in whole rows or columns, in rising order");
    const MatmulProblem problem{
        .batch = BatchPerCall(p), .m = p.m, .n = p.n, .k = p.k, .a = *a, .b = *b};

    // With alpha 0 the library skips the product, and any NaN in it.
    if (const std::optional<MatmulProblem> fused = Fused(p, problem); fused && p.alpha != 0) {
      if (auto plan = PlanFor(*fused); plan.ok()) return Route{*std::move(plan), true};
    }
    if (ProductBytes(p) > kMostProductBytes) {
      return Invalid("keeps at most ", kMostProductBytes, " bytes for an epilogue of ours, got ",
                     ProductBytes(p));
    }
    auto plan = PlanFor(Unfused(p, problem));
    if (!plan.ok()) return Invalid("has no algorithm for this op, got ", plan.status().message());
    return Route{*std::move(plan), false};
  }

  absl::StatusOr<std::shared_ptr<MatmulPlan>> PlanFor(const MatmulProblem& problem) const {
    if (const auto* known = plans_.Find(problem)) return *known;
    // Made on first use, so that a new worker serves other ops sooner.
    if (handle_ == nullptr) {
      KS_ASSIGN_OR_RETURN(handle_, CreateCublasLtHandle());
    }
    return plans_.Insert(problem, MatmulPlan::Build(handle_.get(), problem));
  }

  mutable CublasLtHandle handle_;
  mutable LruCache<MatmulProblem, absl::StatusOr<std::shared_ptr<MatmulPlan>>> plans_{kMostPlans};
};

}  // namespace

std::unique_ptr<AnyBackend> MakeCublasLtGemm(const CudaDevice& device) {
  return std::make_unique<CublasLtGemm>(device);
}

}  // namespace kernelserve
