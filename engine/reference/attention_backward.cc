#include <cmath>
#include <limits>
#include <utility>

#include "engine/reference/formula.h"
#include "engine/reference/head.h"

namespace kernelserve {
namespace {

// What the gradients need of one query.
struct Query {
  Query(const AttentionBackward& op, const ReferenceHead& head, int64_t index, Precision precision)
      : index(index),
        q(head.QueryRow(op.forward.q, index)),
        dout(head.QueryRow(op.dout, index)),
        lse(op.forward.lse.Load(head.StatsOffset(op.forward.lse, index))) {
    const std::vector<double> out = head.QueryRow(op.forward.out, index);
    for (size_t d = 0; d < out.size(); ++d)
      delta = precision.Sum(delta + precision.Stored(dout[d] * out[d]));
    delta = precision.Stored(delta);
  }

  double Weight(double score) const {
    return lse == -std::numeric_limits<double>::infinity() ? 0 : std::exp(score - lse);
  }

  int64_t index;
  std::vector<double> q, dout;
  double lse;
  double delta = 0;  // dot(dout, out)
};

struct PairGradient {
  double weight;  // After dropout.
  double dot;     // The gradient of dot(q, k).
};

PairGradient Differentiate(const ReferenceHead& head, const Query& query, int64_t key,
                           Precision precision) {
  const auto score = head.ScoreOf(query.index, key, Dot(query.q, head.Key(key), precision));
  const double weight = precision.Stored(query.Weight(score.value));
  const double kept = head.DropoutFactor(query.index, key);
  const double of_weight = precision.Stored(kept * Dot(query.dout, head.Value(key), precision));
  const double of_score = precision.Stored(weight * precision.Stored(of_weight - query.delta));
  return {precision.Stored(weight * kept),
          precision.Stored(head.scale() * precision.Stored(of_score * score.softcap_slope))};
}

OutputRun Row(absl::string_view name, const Tensor& tensor, int64_t offset,
              std::vector<double> values, bool seen) {
  return {name,
          &tensor,
          offset,
          tensor.strides.back(),
          std::move(values),
          /*must_match_exactly=*/!seen};
}

Piece QueryPiece(const AttentionBackward& op, RowIndex row, Precision precision) {
  row.Unpack(op.forward.cu_seqlens_q);
  const ReferenceHead head(op.forward, row.batch, row.head, precision);
  const Query query(op, head, row.token, precision);
  std::vector<double> dq(op.dq.shape.back());
  bool seen = false;
  for (auto [key, end] = head.KeysNear(query.index); key < end; ++key) {
    if (!head.Visible(query.index, key)) continue;
    seen = true;
    Accumulate(dq, Differentiate(head, query, key, precision).dot, head.Key(key), precision);
  }
  return {Row("dq", op.dq, head.QueryOffset(op.dq, query.index), std::move(dq), seen)};
}

Piece KeyPiece(const AttentionBackward& op, RowIndex row, Precision precision) {
  const Attention& forward = op.forward;
  row.Unpack(forward.cu_seqlens_kv);
  const int64_t group = forward.q.shape[forward.head_axis()] / forward.k.shape[forward.head_axis()];
  std::vector<double> dk(op.dk.shape.back());
  std::vector<double> dv(op.dv.shape.back());
  bool seen = false;
  for (int64_t member = 0; member < group; ++member) {
    const ReferenceHead head(forward, row.batch, row.head * group + member, precision);
    for (auto [index, end] = head.QueriesNear(row.token); index < end; ++index) {
      if (!head.Visible(index, row.token)) continue;
      seen = true;
      const Query query(op, head, index, precision);
      const PairGradient pair = Differentiate(head, query, row.token, precision);
      Accumulate(dk, pair.dot, query.q, precision);
      Accumulate(dv, pair.weight, query.dout, precision);
    }
  }
  const ReferenceHead head(forward, row.batch, row.head * group, precision);
  return {Row("dk", op.dk, head.KeyOffset(op.dk, row.token), std::move(dk), seen),
          Row("dv", op.dv, head.KeyOffset(op.dv, row.token), std::move(dv), seen)};
}

Piece SinkPiece(const AttentionBackward& op, int64_t head_index, Precision precision) {
  double sum = 0;
  for (int64_t batch = 0; batch < op.forward.batch(); ++batch) {
    const ReferenceHead head(op.forward, batch, head_index, precision);
    for (int64_t index = 0; index < head.q_len(); ++index) {
      const Query query(op, head, index, precision);
      sum = precision.Sum(
          sum - precision.Stored(precision.Stored(query.Weight(head.sink())) * query.delta));
    }
  }
  return {Row("dsinks", op.dsinks, head_index * op.dsinks.strides[0], {sum}, /*seen=*/true)};
}

}  // namespace

int64_t PieceCount(const AttentionBackward& op) {
  const Axes axes = AxesOf(op.forward.layout);
  return RowIndex::Count(op.dq, axes) + RowIndex::Count(op.dk, axes) +
         (op.dsinks.present() ? op.dsinks.elements() : 0);
}

Piece ComputePiece(const AttentionBackward& op, int64_t piece, Precision precision) {
  const Axes axes = AxesOf(op.forward.layout);
  const int64_t queries = RowIndex::Count(op.dq, axes);
  const int64_t keys = RowIndex::Count(op.dk, axes);
  if (piece < queries) return QueryPiece(op, {op.dq, axes, piece}, precision);
  if (piece < queries + keys) return KeyPiece(op, {op.dk, axes, piece - queries}, precision);
  return SinkPiece(op, piece - queries - keys, precision);
}

}  // namespace kernelserve
