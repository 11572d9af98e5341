#include "engine/cuda/gemm/library_gemm.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <optional>

#include "engine/core/status.h"
#include "engine/ops/gemm/scales.h"

namespace kernelserve {
namespace {

using Matrix = MatmulProblem::Matrix;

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
  const bool writes_it = p.sums_integers ? p.out.dtype == DType::kInt32
                                         : IsFloat8(p.a.dtype) || p.out.dtype == p.a.dtype ||
                                               p.out.dtype == DType::kFloat32;
  // With alpha 0 the library skips the product, and any NaN in it.
  if (p.activation != Activation::kNone || !out || !c || out->transposed || c->transposed ||
      c->dtype != out->dtype || !writes_it || p.alpha == 0 || p.a_scale.present() ||
      p.b_scale.present()) {
    return std::nullopt;
  }
  if (p.bias.dtype != DType::kNone) {
    if (p.bias.dtype != out->dtype || p.bias.column_stride != 1 ||
        (IsFloat8(p.a.dtype) && out->dtype == DType::kFloat32) ||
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
  problem.c = problem.out = {.dtype = p.sums_integers ? DType::kInt32 : DType::kFloat32,
                             .leading = p.n,
                             .batch_stride = p.m * p.n,
                             .alignment = AlignmentOf(p.n * sizeof(float))};
  return problem;
}

bool SuitsFloat8(const GemmParams& p, int sm) {
  const auto in_blocks = [](const ScaleView& scale) {
    return !scale.varies_with_k() || scale.column_shift == kScaleBlockShift;
  };
  return sm >= 89 && IsFloat8(p.a.dtype) && IsFloat8(p.b.dtype) &&
         (p.a.dtype == DType::kFloat8E4M3 || p.b.dtype == DType::kFloat8E4M3) &&
         in_blocks(p.a_scale) && in_blocks(p.b_scale);
}

DType WorkingDType(const GemmParams& p) {
  // A scale could take values past float16's range.
  if (p.a.dtype == DType::kFloat16 && (p.a_scale.varies_with_k() || p.b_scale.varies_with_k()))
    return DType::kFloat32;
  if (IsFloat(p.a.dtype)) return p.a.dtype;
  return IsSmallInteger(p.a.dtype) || p.b.dtype == DType::kFloat16 || p.b.dtype == DType::kFloat32
             ? DType::kFloat32
             : DType::kBFloat16;
}

}  // namespace

void ViewBytesAsB(GemmParams& p) {
  const PackedView weight = p.packed;
  const WeightLayout& layout = weight.layout;
  if (!weight.present() || layout.bits() != 8 || layout.zero != 0 ||
      layout.record != Record::kScale ||
      !(p.sums_integers || (IsFloat8(p.a.dtype) && layout.code != Code::kInt8))) {
    return;
  }
  p.packed = {};
  p.b = {weight.codes, DTypeOf(layout.code), {}, 1, weight.row_bytes};
  if (p.sums_integers) return;
  p.b_scale = {{weight.records,
                DType::kFloat32,
                {},
                int64_t{1} << layout.row_shift,
                layout.spans > 1 ? layout.padded_n() : 0},
               layout.row_shift,
               layout.span_shift};
}

absl::Status LibraryGemm::Run(const GemmParams& p, Pass& pass) {
  if (std::min({p.batch, p.m, p.n, p.k}) == 0 || std::max({p.m, p.n, p.k}) > INT32_MAX - 16) {
    return Invalid("needs sizes from 1 to 2^31, got ", p.batch, " x ", ToString({p.m, p.n, p.k}));
  }
  if (p.IsPlain()) return Multiply(p, {}, pass);
  if (p.batch > kMostCalls)
    return Invalid("needs at most ", kMostCalls, " quantised matrices, got ", p.batch);
  // The matrices take turns with one workspace. Their alignments, and so their needs, may differ.
  const Pass start = pass;
  for (int64_t index = 0; index < p.batch; ++index) {
    GemmParams one = p;
    one.Select(index);
    Pass own = start;
    KS_RETURN_IF_ERROR(RunLowered(one, own));
    if (own.bytes() > pass.bytes()) pass = own;
  }
  if (pass.bytes() <= kMostProductBytes) return absl::OkStatus();
  return Invalid("rewrites at most ", kMostProductBytes, " bytes of operands, got ", pass.bytes());
}

std::shared_ptr<MatmulPlan> LibraryGemm::PlanOf(const GemmParams& p) {
  Pass pass;
  return Run(p, pass).ok() ? last_plan_ : nullptr;
}

absl::Status LibraryGemm::RunLowered(GemmParams p, Pass& pass) {
  ViewBytesAsB(p);
  if (p.sums_integers) return RunInBytes(p, pass);
  Pass trial;
  return SuitsFloat8(p, device_.info().sm) && RunInBytes(p, trial).ok() ? RunInBytes(p, pass)
                                                                        : RunInFloats(p, pass);
}

// The library takes bytes only in aligned rows along k.
absl::Status LibraryGemm::RunInBytes(GemmParams p, Pass& pass) {
  Scaling scaling;
  if (!p.sums_integers) {
    KS_ASSIGN_OR_RETURN(scaling, HandOverScales(p, pass));
  }
  const GemmParams given = p;
  p.k = RoundUp<int64_t>(given.k, 16);
  if (IsSubByte(given.a.dtype) || p.k != given.k || !AIsAligned(given)) {
    KS_ASSIGN_OR_RETURN(
        p.a, pass.Expand(given, {}, p.sums_integers ? DType::kInt8 : given.a.dtype, p.k));
  }
  if (!IsQuantized(given.b.dtype) || p.k != given.k || !BIsAlignedAlongK(given)) {
    KS_ASSIGN_OR_RETURN(p.b, pass.Expand(given, {.of_b = true},
                                         p.sums_integers ? DType::kInt8 : given.b.dtype, p.k));
  }
  p.packed = {};
  return Multiply(p, scaling, pass);
}

absl::Status LibraryGemm::RunInFloats(GemmParams p, Pass& pass) {
  const GemmParams given = p;
  const DType dtype = WorkingDType(given);
  const auto width = RoundUp<int64_t>(given.k, 8);
  if (given.a.dtype != dtype || given.a_scale.varies_with_k() ||
      given.packed.layout.columns == Columns::kPermuted) {
    KS_ASSIGN_OR_RETURN(p.a, pass.Expand(given, {}, dtype, width));
    if (given.a_scale.varies_with_k()) p.a_scale = {};
  }
  if (given.b.dtype != dtype || given.b_scale.varies_with_k()) {
    const bool normalized = given.packed.present() && dtype == DType::kFloat16;
    KS_ASSIGN_OR_RETURN(p.b,
                        pass.Expand(given, {.of_b = true, .normalized = normalized}, dtype, width));
    if (given.b_scale.varies_with_k()) p.b_scale = {};
    if (normalized) p.b_scale = {{given.packed.factors, DType::kFloat32, {}, 1}};
  }
  p.packed = {};
  return Multiply(p, {}, pass);
}

absl::StatusOr<LibraryGemm::Scaling> LibraryGemm::HandOverScales(GemmParams& p, Pass& pass) const {
  const ScaleView a = std::exchange(p.a_scale, {});
  const ScaleView b = std::exchange(p.b_scale, {});
  const bool in_blocks = a.varies_with_k() || b.varies_with_k();
  const bool in_vectors = a.row_stride != 0 || b.row_stride != 0;
  const int64_t blocks = in_blocks ? CeilDiv(p.k, kScaleBlock) : 1;
  const auto hand_over = [&](const ScaleView& scale, int64_t size, bool tiled,
                             MatmulProblem::ScaleMode& mode, const void*& data) {
    mode = tiled        ? MatmulProblem::kTileScales
           : in_blocks  ? MatmulProblem::kBlockScales
           : in_vectors ? MatmulProblem::kRowScales
                        : MatmulProblem::kOneScale;
    data = scale.data;
    const bool aligned = reinterpret_cast<uintptr_t>(data) % 16 == 0;
    if (!in_blocks && aligned && (!in_vectors || (scale.row_stride == 1 && scale.row_shift == 0)))
      return absl::OkStatus();
    ScaleTable table{.blocks = blocks,
                     .rows = in_blocks || in_vectors ? size : 1,
                     .real_rows = size,
                     .block_stride = size};
    if (tiled)
      table = {.blocks = blocks,
               .rows = CeilDiv(size, kScaleBlock),
               .real_rows = size,
               .step = kScaleBlock,
               .block_stride = 1,
               .row_stride = RoundUp<int64_t>(blocks, 4)};
    data = table.data = pass.Take<float>(RoundUp<int64_t>(blocks, 4) * table.rows);
    return pass.Queue(LaunchTabulateScales, scale, table);
  };
  Scaling scaling;
  KS_RETURN_IF_ERROR(hand_over(a, p.m, false, scaling.a_mode, scaling.a));
  KS_RETURN_IF_ERROR(hand_over(b, p.n, in_blocks && (b.row_shift != 0 || b.row_stride == 0),
                               scaling.b_mode, scaling.b));
  return scaling;
}

absl::Status LibraryGemm::Multiply(const GemmParams& p, const Scaling& scaling, Pass& pass) {
  if (BatchPerCall(p) > kMaxBatch || p.batch / BatchPerCall(p) > kMostCalls) {
    return Invalid("needs at most ", kMostCalls, " evenly spaced runs of up to ", kMaxBatch,
                   " matrices, got ", p.batch, " in runs of ", BatchPerCall(p));
  }
  const std::optional<Matrix> a = MatrixOf(p, p.a, p.m, p.k);
  const std::optional<Matrix> b = MatrixOf(p, p.b, p.k, p.n);
  if (!a || !b) return Invalid("needs a and b stored in whole rows or columns, in rising order");
  const MatmulProblem problem{.batch = BatchPerCall(p),
                              .m = p.m,
                              .n = p.n,
                              .k = p.k,
                              .a = *a,
                              .b = *b,
                              .a_mode = scaling.a_mode,
                              .b_mode = scaling.b_mode};

  const std::optional<MatmulProblem> whole = Fused(p, problem);
  const bool fused = whole && PlanFor(*whole).ok();
  const int64_t products = fused ? 0 : p.batch * p.m * p.n;
  if (products > kMostProductBytes / int64_t{sizeof(float)})
    return Invalid("keeps at most ", kMostProductBytes, " bytes for an epilogue of ours, got ",
                   products * sizeof(float));
  const auto plan = PlanFor(fused ? *whole : Unfused(p, problem));
  if (!plan.ok()) return Invalid("has no algorithm for this op, got ", plan.status().message());
  last_plan_ = *plan;
  const size_t algorithm = (*plan)->Find(device_.choices().Find((*plan)->shape_class()));
  auto* const product = pass.Take<float>(products);
  void* const workspace = pass.Take<char>((*plan)->WorkspaceBytes(algorithm));
  if (pass.measures()) return absl::OkStatus();

  for (int64_t first = 0; first < p.batch; first += BatchPerCall(p)) {
    const auto start = [&](const MatrixView& view) {
      return Advanced(view.data, view.dtype, p.BatchOffset(view, first));
    };
    MatmulArguments arguments{
        .a = start(p.a), .b = start(p.b), .a_scale = scaling.a, .b_scale = scaling.b};
    if (fused) {
      arguments.c = start(p.beta != 0 ? p.c : p.out);
      arguments.bias = p.bias.data;
      arguments.out = start(p.out);
      arguments.alpha = p.alpha;
      arguments.beta = p.beta;
    } else {
      arguments.c = arguments.out = product + first * p.m * p.n;
    }
    KS_RETURN_IF_ERROR((*plan)->Run(algorithm, arguments, workspace, pass.stream()));
  }
  return fused ? absl::OkStatus() : pass.Queue(LaunchGemmEpilogue, p, product, 1);
}

absl::StatusOr<std::shared_ptr<MatmulPlan>> LibraryGemm::PlanFor(const MatmulProblem& problem) {
  if (const auto* known = plans_.Find(problem)) return *known;
  // Made on first use, so that a new worker serves other ops sooner.
  if (handle_ == nullptr) {
    KS_ASSIGN_OR_RETURN(handle_, CreateCublasLtHandle());
  }
  device_.counts().plans_built.fetch_add(1);
  return plans_.Insert(problem, MatmulPlan::Build(handle_.get(), problem));
}

}  // namespace kernelserve
