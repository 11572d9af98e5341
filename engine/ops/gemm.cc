#include "engine/ops/gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

int RowAxis(const Tensor& matrix, bool transposed) { return matrix.rank() - (transposed ? 1 : 2); }
int ColumnAxis(const Tensor& matrix, bool transposed) { return RowAxis(matrix, !transposed); }

absl::Status CheckMatrix(absl::string_view name, const Tensor& matrix) {
  KS_RETURN_IF_ERROR(RequireFloat(name, matrix));
  if (matrix.rank() >= 2) return absl::OkStatus();
  return Invalid(name, ".shape is ", ToString(matrix.shape), "; it needs at least 2 dimensions");
}

// Counting from the end, as broadcasting does; a missing dimension has size 1.
int64_t SizeFromEnd(const Dims& shape, size_t back) {
  return back <= shape.size() ? shape[shape.size() - back] : 1;
}

absl::StatusOr<Dims> OutputShape(const Gemm& op) {
  Dims shape(std::max(op.a.rank(), op.b.rank()));
  for (size_t back = 3; back <= shape.size(); ++back) {
    const int64_t of_a = SizeFromEnd(op.a.shape, back);
    const int64_t of_b = SizeFromEnd(op.b.shape, back);
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      return Invalid("a.shape is ", ToString(op.a.shape), " but b.shape is ", ToString(op.b.shape),
                     "; their leading dimensions must be equal or 1");
    }
    shape[shape.size() - back] = of_a == 1 ? of_b : of_a;
  }
  shape[shape.size() - 2] = op.a.shape[RowAxis(op.a, op.trans_a)];
  shape[shape.size() - 1] = op.b.shape[ColumnAxis(op.b, op.trans_b)];
  return shape;
}

absl::Status CheckAddends(const Gemm& op, const Dims& out_shape) {
  if (op.c.present()) {
    KS_RETURN_IF_ERROR(RequireFloat("c", op.c));
    for (size_t back = 1; back <= op.c.shape.size(); ++back) {
      const int64_t size = SizeFromEnd(op.c.shape, back);
      if (back > out_shape.size() || (size != 1 && size != SizeFromEnd(out_shape, back))) {
        return Invalid("c.shape is ", ToString(op.c.shape), ", which does not broadcast to out's ",
                       ToString(out_shape));
      }
    }
  } else if (op.effective_beta() != 0) {
    return Invalid("beta is ", op.effective_beta(), " but there is no c to scale");
  }
  if (op.bias.present()) {
    KS_RETURN_IF_ERROR(RequireFloat("bias", op.bias));
    if (op.bias.shape != Dims{out_shape.back()}) {
      return Invalid("bias.shape is ", ToString(op.bias.shape), "; send [", out_shape.back(),
                     "], one value for each column");
    }
  }
  return absl::OkStatus();
}

// `tensor` as a batch of matrices with out's leading dimensions.
MatrixView ViewOf(const Tensor& tensor, const Dims& out_shape, bool transposed) {
  Dims shape = out_shape;
  const size_t rank = shape.size();
  shape[rank - 2] = SizeFromEnd(tensor.shape, 2);
  shape[rank - 1] = SizeFromEnd(tensor.shape, 1);
  const Tensor batched = BroadcastTo(tensor, shape);
  MatrixView view{.data = tensor.data,
                  .dtype = tensor.dtype,
                  .row_stride = batched.strides[RowAxis(batched, transposed)],
                  .column_stride = batched.strides[ColumnAxis(batched, transposed)]};
  std::copy_n(batched.strides.begin(), rank - 2, view.batch_strides.begin());
  return view;
}

void MergeBatchDims(const Dims& out_shape, GemmParams& params) {
  const std::array views = {&params.a, &params.b, &params.c, &params.out};
  for (size_t dim = 0; dim + 2 < out_shape.size(); ++dim) {
    const int64_t size = out_shape[dim];
    if (size == 1) continue;
    params.batch *= size;
    const int last = params.batch_rank - 1;
    const bool merges = last >= 0 && std::ranges::all_of(views, [&](const MatrixView* view) {
                          return view->batch_strides[last] == view->batch_strides[dim] * size;
                        });
    const int slot = merges ? last : params.batch_rank++;
    params.batch_shape[slot] = merges ? params.batch_shape[slot] * size : size;
    for (MatrixView* view : views) view->batch_strides[slot] = view->batch_strides[dim];
  }
}

// Matrices that share one b, and whose rows follow on evenly, are one taller matrix.
void FoldBatchIntoRows(GemmParams& params) {
  const int last = params.batch_rank - 1;
  if (last < 0 || params.batch == 0 || params.b.batch_strides[last] != 0) return;
  const std::array views = {&params.a, &params.c, &params.out};
  if (params.m == 1) {
    for (MatrixView* view : views) view->row_stride = view->batch_strides[last];
  }
  const bool even = std::ranges::all_of(views, [&](const MatrixView* view) {
    return view->batch_strides[last] == view->row_stride * params.m;
  });
  if (!even) return;
  params.m *= params.batch_shape[last];
  params.batch /= params.batch_shape[last];
  --params.batch_rank;
}

}  // namespace

OperandList Gemm::Operands() {
  return {{"a", Role::kInput, &a},
          {"b", Role::kInput, &b},
          {"c", Role::kInput, &c},
          {"bias", Role::kInput, &bias},
          {"out", Role::kOutput, &out}};
}

absl::StatusOr<OutputSpecs> Gemm::Describe() const {
  KS_RETURN_IF_ERROR(CheckMatrix("a", a));
  KS_RETURN_IF_ERROR(CheckMatrix("b", b));
  KS_RETURN_IF_ERROR(RequireSameDType("b", b, "a", a));
  const int k_of_a = ColumnAxis(a, trans_a);
  const int k_of_b = RowAxis(b, trans_b);
  if (a.shape[k_of_a] != b.shape[k_of_b]) {
    return Invalid("b.shape[", k_of_b, "] is ", b.shape[k_of_b], " but a.shape[", k_of_a, "] is ",
                   a.shape[k_of_a], "; send b as ",
                   trans_b ? absl::StrCat("[N, ", a.shape[k_of_a], "]")
                           : absl::StrCat("[", a.shape[k_of_a], ", N]"));
  }
  KS_RETURN_IF_ERROR(RequireFinite("alpha", alpha));
  KS_RETURN_IF_ERROR(RequireFinite("beta", effective_beta()));
  KS_ASSIGN_OR_RETURN(Dims shape, OutputShape(*this));
  KS_RETURN_IF_ERROR(CheckAddends(*this, shape));
  KS_ASSIGN_OR_RETURN(const DType dtype, FloatOutputDType(out_dtype, a.dtype));
  return OutputSpecs{{"out", dtype, std::move(shape)}};
}

double Gemm::Flops() const {
  return 2 * static_cast<double>(out.elements()) *
         static_cast<double>(a.shape[ColumnAxis(a, trans_a)]);
}

GemmParams Gemm::Params() const {
  GemmParams params{.a = ViewOf(a, out.shape, trans_a),
                    .b = ViewOf(b, out.shape, trans_b),
                    .out = ViewOf(out, out.shape, false),
                    .m = SizeFromEnd(out.shape, 2),
                    .n = SizeFromEnd(out.shape, 1),
                    .k = a.shape[ColumnAxis(a, trans_a)],
                    .alpha = alpha,
                    .beta = effective_beta(),
                    .activation = activation};
  if (params.beta != 0) params.c = ViewOf(BroadcastTo(c, out.shape), out.shape, false);
  if (bias.present()) params.bias = ViewOf(bias, out.shape, false);
  MergeBatchDims(out.shape, params);
  FoldBatchIntoRows(params);
  return params;
}

}  // namespace kernelserve
