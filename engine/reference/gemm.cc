#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/reference/formula.h"
#include "engine/reference/head.h"

namespace kernelserve {
namespace {

constexpr int64_t kColumnsPerPiece = 256;

double ActivateExactly(Activation activation, double x) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGelu:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return x;
}

int64_t PiecesPerRow(const Gemm& op) { return CeilDiv(op.out.shape.back(), kColumnsPerPiece); }

double Element(const Gemm& op, const Dims& index, Precision precision) {
  const size_t row = index.size() - 2;
  const size_t column = index.size() - 1;
  Dims a_index = index;  // Both start at k = 0.
  Dims b_index = index;
  a_index[column] = b_index[row] = 0;
  if (op.trans_a) std::swap(a_index[row], a_index[column]);
  if (op.trans_b) std::swap(b_index[row], b_index[column]);
  const int64_t a_start = OffsetOf(op.a, a_index);
  const int64_t b_start = OffsetOf(op.b, b_index);
  const int k_of_a = op.a.rank() - (op.trans_a ? 2 : 1);
  const int k_of_b = op.b.rank() - (op.trans_b ? 1 : 2);

  double x = 0;
  for (int64_t k = 0; k < op.a.shape[k_of_a]; ++k) {
    x = precision.Sum(x + op.a.Load(a_start + k * op.a.strides[k_of_a]) *
                              op.b.Load(b_start + k * op.b.strides[k_of_b]));
  }
  x = precision.Stored(op.alpha * precision.Stored(x));
  if (op.effective_beta() != 0) {
    x = precision.Stored(x + op.effective_beta() * op.c.Load(OffsetOf(op.c, index)));
  }
  if (op.bias.present()) x = precision.Stored(x + op.bias.Load(OffsetOf(op.bias, index)));
  return ActivateExactly(op.activation, x);
}

}  // namespace

int64_t PieceCount(const Gemm& op) {
  return op.out.elements() == 0 ? 0 : op.out.elements() / op.out.shape.back() * PiecesPerRow(op);
}

Piece ComputePiece(const Gemm& op, int64_t piece, Precision precision) {
  Dims index(op.out.shape.size());
  index.back() = piece % PiecesPerRow(op) * kColumnsPerPiece;
  int64_t rest = piece / PiecesPerRow(op);
  for (int dim = op.out.rank() - 2; dim >= 0; --dim) {
    index[dim] = rest % op.out.shape[dim];
    rest /= op.out.shape[dim];
  }
  OutputRun run{.name = "out",
                .tensor = &op.out,
                .offset = OffsetOf(op.out, index),
                .stride = op.out.strides.back()};
  const int64_t end = std::min(index.back() + kColumnsPerPiece, op.out.shape.back());
  for (; index.back() < end; ++index.back()) run.values.push_back(Element(op, index, precision));
  return {std::move(run)};
}

}  // namespace kernelserve
