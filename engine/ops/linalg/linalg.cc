// The ops of linear algebra, each on a batch of matrices.
#include "engine/ops/linalg/linalg.h"

#include <ranges>

#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/linalg/factorisations.h"
#include "engine/ops/linalg/verify.h"

namespace kernelserve::host {
namespace {

Dims BatchOf(const Tensor& tensor) { return {tensor.shape.begin(), tensor.shape.end() - 2}; }

Dims Followed(Dims batch, std::initializer_list<int64_t> sizes) {
  batch.insert(batch.end(), sizes);
  return batch;
}

struct Sides {
  int64_t m, n, k;  // Rows, columns, and the lesser.
};
Sides SidesOf(const Tensor& tensor) {
  const int64_t m = tensor.shape[tensor.rank() - 2], n = tensor.shape.back();
  return {m, n, std::min(m, n)};
}

absl::Status RequireMatrices(const Call& call, const char* name, bool square = false) {
  const Tensor& tensor = call[name];
  if (tensor.rank() < 2) return BadShape(call, name, "send at least 2 dimensions");
  if (ElementBits(tensor.dtype) == 16)
    return Invalid(name, ".dtype is ", Name(tensor.dtype), "; cast it to float32");
  const auto [m, n, k] = SidesOf(tensor);
  if (square && m != n) return BadShape(call, name, "its last two sizes must be the same");
  if (MatricesOf(tensor).count() > ErrorRecord::kIndexLimit || std::max(m, n) > int64_t{1} << 28)
    return BadShape(call, name, "send at most 2^26 matrices, with sides of at most 2^28");
  return absl::OkStatus();
}

Described DescribeCholesky(const Call& call) {
  KS_RETURN_IF_ERROR(RequireMatrices(call, "A", /*square=*/true));
  return OutLikeFirst(call);
}

Described DescribeLu(const Call& call) {
  KS_RETURN_IF_ERROR(RequireMatrices(call, "A"));
  const Tensor& a = call.first();
  return OutputSpecs{{"out", a.dtype, a.shape},
                     {"pivots", DType::kInt32, Followed(BatchOf(a), {SidesOf(a).k})}};
}

Described DescribeQr(const Call& call) {
  KS_RETURN_IF_ERROR(RequireMatrices(call, "A"));
  const Tensor& a = call.first();
  const auto [m, n, k] = SidesOf(a);
  const int64_t inner = call.choice("mode") == "complete" ? m : k;
  return OutputSpecs{
      {"out", a.dtype, call.choice("mode") == "r" ? Dims{0} : Followed(BatchOf(a), {m, inner})},
      {"R", a.dtype, Followed(BatchOf(a), {inner, n})}};
}

Described DescribeSvd(const Call& call) {
  KS_RETURN_IF_ERROR(RequireMatrices(call, "A"));
  const Tensor& a = call.first();
  const auto [m, n, k] = SidesOf(a);
  const bool full = call.flag("full_matrices");
  return OutputSpecs{{"out", a.dtype, Followed(BatchOf(a), {m, full ? m : k})},
                     {"S", RealPartOf(a.dtype), Followed(BatchOf(a), {k})},
                     {"Vh", a.dtype, Followed(BatchOf(a), {full ? n : k, n})}};
}

Described DescribeOrmqr(const Call& call) {
  KS_RETURN_IF_ERROR(RequireMatrices(call, "input"));
  KS_RETURN_IF_ERROR(RequireMatrices(call, "other"));
  const Tensor &input = call.first(), &other = call["other"];
  const auto [order, columns, reflectors] = SidesOf(input);
  KS_RETURN_IF_ERROR(RequireShape(call, "tau", Followed(BatchOf(input), {reflectors})));
  const auto [m, n, k] = SidesOf(other);
  const bool left = call.flag("left");
  KS_RETURN_IF_ERROR(
      RequireShape(call, "other", Followed(BatchOf(input), {left ? order : m, left ? n : order})));
  return Out(other.dtype, other.shape);
}

// B as matrices. PyTorch takes it for vectors if it has one dimension, or A's shape less the last.
Tensor RightHandSides(const Call& call, Tensor b) {
  const Dims &a = call.first().shape, &given = call["B"].shape;
  if (given.size() == 1 || given == Dims(a.begin(), a.end() - 1)) {
    b.shape.push_back(1);
    b.strides.push_back(0);
  }
  return b;
}

Described DescribeSolve(const Call& call) {
  KS_RETURN_IF_ERROR(RequireMatrices(call, "A", /*square=*/true));
  const Tensor& a = call.first();
  if (call["B"].rank() == 0) return BadShape(call, "B", "send at least 1 dimension");
  const Tensor b = RightHandSides(call, call["B"]);
  const bool has_vectors = b.rank() != call["B"].rank(), left = call.flag("left");
  if (has_vectors && !left) return BadShape(call, "B", "with left false, send matrices");
  if ((left ? SidesOf(b).m : SidesOf(b).n) != a.shape.back()) {
    return BadShape(call, "B",
                    absl::StrCat("it needs ", a.shape.back(), left ? " rows" : " columns",
                                 ", since A.shape is ", ToString(a.shape)));
  }
  Dims shape = b.shape;
  shape.insert(shape.begin(), std::max(a.rank() - b.rank(), 0), 1);
  for (int axis = 0; axis < a.rank() - 2; ++axis) {
    int64_t& size = shape[shape.size() - a.rank() + axis];
    if (size == 1) size = a.shape[axis];
    if (a.shape[axis] != 1 && a.shape[axis] != size)
      return BadShape(call, "B", "its batch must broadcast with that of A, " + ToString(a.shape));
  }
  if (has_vectors) shape.pop_back();
  return Out(a.dtype, shape);
}

double CountFlops(const Call& call) {
  const auto [m, n, k] = SidesOf(call.first());
  double elements = 0;
  for (const char* name : {"A", "out", "Vh"})
    elements += call.has(name) ? static_cast<double>(call[name].elements()) : 0;
  return (call.name() == "svd" ? 64 : 2) * elements * static_cast<double>(k);
}

// Calls `factor` with a value of the matrices' type and each place in the batch, and reports the
// steps that it says have failed.
template <typename Factor>
void ForEachMatrix(const Call& call, ForEach for_each, ErrorRecord& errors, Factor factor) {
  const int64_t count = MatricesOf(call.first()).count();
  if (count == 0) return;
  const auto work = static_cast<int64_t>(std::min(CountFlops(call) / 100, 0x1p40)) / count;
  WithMatrixType(call, [&](auto type) {
    for_each(count, work + 64, [&](int64_t index) {
      if (const int step = factor(type, index); step != 0)
        errors.Report(ValueError::kBadItem, index, step);
    });
  });
}

void RunCholesky(const Call& call, ForEach for_each, ErrorRecord& errors) {
  // U is the transpose of the L of A's transpose.
  const auto view = [&](const Tensor& x) {
    return call.flag("upper") ? TransposesOf(x) : MatricesOf(x);
  };
  const Matrices from = view(call.first()), to = view(call["out"]);
  ForEachMatrix(call, for_each, errors, [&]<typename T>(T /*type*/, int64_t index) {
    Matrix<T> a(from, index);
    const int failed = Cholesky(a);
    a.Store(to, index);
    return failed;
  });
}

void RunLu(const Call& call, ForEach for_each, ErrorRecord& errors) {
  const Lines all_pivots = Lines::Along(call["pivots"], call["pivots"].rank() - 1);
  ForEachMatrix(call, for_each, errors, [&]<typename T>(T /*type*/, int64_t index) {
    Matrix<T> a(MatricesOf(call.first()), index);
    std::vector<int64_t> pivots;
    const int failed = FactorLu(a, pivots, call.flag("pivot"));
    a.Store(MatricesOf(call["out"]), index);
    for (int64_t j = 0; j < std::ssize(pivots); ++j) all_pivots[index].Set(j, pivots[j] + 1);
    return failed;
  });
}

void RunSolve(const Call& call, ForEach for_each, ErrorRecord& errors) {
  const System system = SystemOf(call);
  ForEachMatrix(call, for_each, errors, [&]<typename T>(T /*type*/, int64_t index) {
    Matrix<T> a(system.a, index), b(system.b, index);
    std::vector<int64_t> pivots;
    if (const int failed = FactorLu(a, pivots, /*pivots_rows=*/true); failed != 0) return failed;
    SolveWithLu(a, pivots, b);
    b.Store(system.x, index);
    return 0;
  });
}

void RunQr(const Call& call, ForEach for_each, ErrorRecord& errors) {
  const Matrices r = MatricesOf(call["R"]);
  ForEachMatrix(call, for_each, errors, [&]<typename T>(T /*type*/, int64_t index) {
    Matrix<T> a(MatricesOf(call.first()), index);
    const Matrix<T> tau = FactorQr(a);
    a.UpperPart(r.rows()).Store(r, index);
    if (call.choice("mode") == "r") return 0;
    auto q = Matrix<T>::Identity(a.rows(), r.rows());
    MultiplyByQ(a, tau, /*adjoint=*/false, q);
    q.Store(MatricesOf(call["out"]), index);
    return 0;
  });
}

void RunOrmqr(const Call& call, ForEach for_each, ErrorRecord& errors) {
  const bool left = call.flag("left");
  ForEachMatrix(call, for_each, errors, [&]<typename T>(T /*type*/, int64_t index) {
    const Matrix<T> reflectors(MatricesOf(call.first()), index), tau(VectorsOf(call["tau"]), index);
    Matrix<T> c(MatricesOf(call["other"]), index);
    if (!left) c = c.Adjoint();  // C Q is the adjoint of Q* C*.
    MultiplyByQ(reflectors, tau, call.flag("transpose") == left, c);
    (left ? c : c.Adjoint()).Store(MatricesOf(call["out"]), index);
    return 0;
  });
}

void RunSvd(const Call& call, ForEach for_each, ErrorRecord& errors) {
  const Matrices u = MatricesOf(call["out"]), vh = MatricesOf(call["Vh"]);
  ForEachMatrix(call, for_each, errors, [&]<typename T>(T /*type*/, int64_t index) {
    const Matrix<T> a(MatricesOf(call.first()), index);
    if (!std::isfinite(a.LargestSize())) return 1;
    const bool is_tall = a.rows() >= a.columns();
    const Svd<T> svd = DecomposeTall(is_tall ? a : a.Adjoint(), is_tall ? u.columns() : vh.rows());
    (is_tall ? svd.u : svd.v).Store(u, index);
    svd.s.Store(VectorsOf(call["S"]), index);
    (is_tall ? svd.v : svd.u).Adjoint().Store(vh, index);
    return 0;
  });
}

absl::Status ExplainMatrix(const Call& call, int64_t index, int32_t step) {
  Dims place = BatchOf(call.first());
  for (int64_t& size : std::views::reverse(place)) index /= std::exchange(size, index % size);
  const std::string matrix = place.empty() ? "A" : "A" + ToString(place);
  if (call.name() == "svd")
    return Invalid(matrix, " holds NaN or an infinity, or its decomposition did not converge");
  if (call.name() == "cholesky" && step == 0)
    return Invalid(matrix, " is not positive definite: it holds NaN or an infinity");
  if (call.name() == "cholesky")
    return Invalid(matrix, " is not positive definite: its leading minor of order ", step,
                   " is not");
  return Invalid(matrix,
                 call.name() == "solve" || call.flag("pivot") ? " is singular" : " needs pivoting",
                 ": pivot ", step - 1, " of its LU factorisation is 0");
}

// A dominant diagonal makes either triangle that of a positive definite matrix.
void MakeDefinite(const Call& call) {
  const Line a(call.first());
  const int64_t n = call.first().shape.back();
  for (int64_t row = 0; row * n < a.size(); ++row)
    a.Set(row * n + row % n, 8.0 * static_cast<double>(n));
}

// Reflectors that are not unitary would make the result overflow.
void MakeUnitary(const Call& call) {
  const Matrices all = MatricesOf(call.first());
  for (int64_t index = 0; index < all.count(); ++index) {
    const Matrix<std::complex<double>> a(all, index);
    Matrix<double>::Of(SidesOf(call.first()).k, 1, [&](int64_t j, int64_t /*column*/) {
      const auto* const v = a.Column(j) + j + 1;
      return 2 / (1 + InnerProduct(v, v, a.rows() - j - 1).real());
    }).Store(VectorsOf(call["tau"]), index);
  }
}

constexpr Argument Operand(const char* name, const char* help, const char* example) {
  return AnyTensor(name, help).Of(kFloats | kComplexes).LikeFirst().Required(example);
}
constexpr Argument kSquare = Operand("A", "[..., n, n], not in 16-bit floats", "float32:4x16x16");
constexpr Argument kOblong = Operand("A", "[..., m, n], not in 16-bit floats", "float32:4x24x16");

constexpr Spec kSpecs[] = {
    {.name = "cholesky",
     .summary = "The lower triangular L for which A = L L*, where A is positive definite",
     .arguments = {kSquare, Flag("upper", "Read A's upper triangle, and give L*"),
                   Result("out", "L")},
     .describe = DescribeCholesky,
     .more_flops = CountFlops,
     .try_run = RunCholesky,
     .explain = ExplainMatrix,
     .make_plausible = MakeDefinite,
     .verify = VerifyCholesky},
    {.name = "lu_factor",
     .summary = "The LU factorisation, with partial pivoting",
     .arguments = {kOblong, Flag("pivot", "Swap rows", true),
                   Result("out", "L below the diagonal, and U on and above it"),
                   Result("pivots", "int32: the row, from 1, that each was swapped with in turn")},
     .describe = DescribeLu,
     .more_flops = CountFlops,
     .try_run = RunLu,
     .explain = ExplainMatrix,
     .verify = VerifyLu},
    {.name = "qr",
     .summary = "The QR factorisation",
     .arguments = {kOblong, OneOf("mode", "reduced complete r", "Default reduced"),
                   Result("out", "Q, which is square if mode is complete, and empty if it is r"),
                   Result("R", "Upper triangular")},
     .describe = DescribeQr,
     .more_flops = CountFlops,
     .try_run = RunQr,
     .verify = VerifyQr},
    {.name = "svd",
     .summary = "The singular value decomposition A = U diag(S) Vh",
     .arguments = {kOblong, Flag("full_matrices", "Make U and Vh square", true), Result("out", "U"),
                   Result("S", "The singular values, from the largest"),
                   Result("Vh", "The right singular vectors, as rows")},
     .describe = DescribeSvd,
     .more_flops = CountFlops,
     .try_run = RunSvd,
     .explain = ExplainMatrix,
     .verify = VerifySvd},
    {.name = "ormqr",
     .summary = "Multiplies by the Q that LAPACK's geqrf leaves as Householder reflectors",
     .arguments = {Operand("input", "[..., m, k]: the reflectors", "float32:4x24x16"),
                   Operand("tau", "[..., min(m, k)]: their factors", "float32:4x16"),
                   Operand("other", "[..., m, n], or [..., n, m] if not left", "float32:4x24x8"),
                   Flag("left", "Q is the left factor", true), Flag("transpose", "Use Q*"),
                   Result("out", "Like other")},
     .describe = DescribeOrmqr,
     .more_flops = CountFlops,
     .try_run = RunOrmqr,
     .make_plausible = MakeUnitary},
    {.name = "solve",
     .summary = "The X for which A X = B",
     .arguments = {kSquare, Operand("B", "[..., n, k] or [..., n]", "float32:4x16x8"),
                   Flag("left", "Otherwise X A = B", true), Result("out", "X")},
     .describe = DescribeSolve,
     .more_flops = CountFlops,
     .try_run = RunSolve,
     .explain = ExplainMatrix,
     .verify = VerifySolution},
};

int64_t Product(const Dims& shape, int first, int end) {
  return std::accumulate(shape.begin() + first, shape.begin() + end, int64_t{1}, std::multiplies());
}

}  // namespace

int64_t Matrices::count() const { return Product(tensor.shape, 0, batch_rank); }
int64_t Matrices::columns() const { return Product(tensor.shape, batch_rank, tensor.rank() - 1); }

Matrices MatricesOf(Tensor tensor) {
  const int rank = tensor.rank();
  std::swap(tensor.shape[rank - 2], tensor.shape[rank - 1]);
  std::swap(tensor.strides[rank - 2], tensor.strides[rank - 1]);
  return {std::move(tensor), rank - 2};
}

Matrices VectorsOf(const Tensor& tensor) { return {tensor, tensor.rank() - 1}; }
Matrices TransposesOf(const Tensor& tensor) { return {tensor, tensor.rank() - 2}; }

System SystemOf(const Call& call) {
  const Tensor& a = call.first();
  const Tensor x = RightHandSides(call, call["out"]);
  // X A = B is the same as A' X' = B'.
  const auto oriented = [&](const Tensor& tensor) {
    return call.flag("left") ? MatricesOf(tensor) : TransposesOf(tensor);
  };
  const auto grouped = [&](const Tensor& given) {
    const Tensor all = oriented(given).tensor;
    Matrices result{{.dtype = all.dtype, .data = all.data, .place = all.place}};
    for (const bool takes_own : {true, false}) {
      for (int axis = 0; axis < all.rank(); ++axis) {
        const int in_a = axis + a.rank() - all.rank();
        if ((in_a >= 0 && in_a < a.rank() - 2 && a.shape[in_a] != 1) != takes_own) continue;
        result.tensor.shape.push_back(all.shape[axis]);
        result.tensor.strides.push_back(all.strides[axis]);
        result.batch_rank += takes_own ? 1 : 0;
      }
    }
    return result;
  };
  return {oriented(a), grouped(BroadcastTo(RightHandSides(call, call["B"]), x.shape)), grouped(x)};
}

std::span<const Spec> LinalgSpecs() { return kSpecs; }

}  // namespace kernelserve::host
