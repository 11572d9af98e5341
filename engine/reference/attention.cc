#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/reference/formula.h"

namespace kernelserve {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Written from the definition, apart from the band that kernels use, so each checks the other.
bool Visible(const Attention& op, int64_t query, int64_t key) {
  const int64_t q_len = op.q.shape[op.token_axis()];
  const int64_t kv_len = op.k.shape[op.token_axis()];
  const int64_t position = op.align == Align::kTopLeft ? query : query + kv_len - q_len;
  if (op.causal && key > position) return false;
  if (op.window.left != Window::kUnbounded && position - key > op.window.left) return false;
  return op.window.right == Window::kUnbounded || key - position <= op.window.right;
}

int64_t RowOffset(const Attention& op, const Tensor& tensor, int64_t batch, int64_t head,
                  int64_t token) {
  return batch * tensor.strides[0] + head * tensor.strides[op.head_axis()] +
         token * tensor.strides[op.token_axis()];
}

}  // namespace

int64_t PieceCount(const Attention& op) { return op.q.shape[0] * op.q.shape[1] * op.q.shape[2]; }

Piece ComputePiece(const Attention& op, int64_t piece, Precision precision) {
  const int64_t q_len = op.q.shape[op.token_axis()];
  const int64_t q_heads = op.q.shape[op.head_axis()];
  const int64_t query = piece % q_len;
  const int64_t head = piece / q_len % q_heads;
  const int64_t batch = piece / q_len / q_heads;
  const int64_t kv_head = head / (q_heads / op.k.shape[op.head_axis()]);
  const double scale = op.scale ? *op.scale : 1 / std::sqrt(op.q.shape[3]);

  std::vector<int64_t> keys;
  std::vector<double> scores;
  double max = -kInfinity;
  const int64_t q_row = RowOffset(op, op.q, batch, head, query);
  for (int64_t key = 0; key < op.k.shape[op.token_axis()]; ++key) {
    if (!Visible(op, query, key)) continue;
    const int64_t k_row = RowOffset(op, op.k, batch, kv_head, key);
    double dot = 0;
    for (int64_t d = 0; d < op.q.shape[3]; ++d) {
      dot = precision.Sum(dot + op.q.Load(q_row + d * op.q.strides[3]) *
                                    op.k.Load(k_row + d * op.k.strides[3]));
    }
    keys.push_back(key);
    scores.push_back(precision.Stored(scale * precision.Stored(dot)));
    max = std::max(max, scores.back());
  }

  const double shift = max == -kInfinity ? 0 : max;
  double sum = 0;
  for (const double score : scores) sum = precision.Sum(sum + std::exp(score - shift));

  std::vector<double> out(op.v.shape[3]);
  for (size_t n = 0; n < keys.size() && sum != 0; ++n) {
    const double weight = precision.Stored(std::exp(scores[n] - shift) / sum);
    const int64_t v_row = RowOffset(op, op.v, batch, kv_head, keys[n]);
    for (int64_t d = 0; d < std::ssize(out); ++d) {
      out[d] = precision.Sum(out[d] + weight * op.v.Load(v_row + d * op.v.strides[3]));
    }
  }

  Piece runs = {{.name = "out",
                 .tensor = &op.out,
                 .offset = RowOffset(op, op.out, batch, head, query),
                 .stride = op.out.strides[3],
                 .values = std::move(out),
                 .must_match_exactly = keys.empty()}};
  if (op.lse.present()) {
    const Dims& strides = op.lse.strides;
    runs.push_back({.name = "lse",
                    .tensor = &op.lse,
                    .offset = batch * strides[0] + head * strides[1] + query * strides[2],
                    .values = {shift + std::log(sum)}});
  }
  return runs;
}

}  // namespace kernelserve
