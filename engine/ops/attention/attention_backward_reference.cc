#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "engine/ops/attention/attention_backward.h"
#include "engine/ops/attention/reference_head.h"
#include "engine/ops/formula.h"
#include "kernels/common/params/query_stats.h"

namespace kernelserve {
namespace {

class Gradients {
 public:
  Gradients(const AttentionBackward& op, Precision precision) : op_(op), precision_(precision) {}
  Piece Compute(int64_t piece);

 private:
  // A weight is exp((score - peak) - lse).
  struct Normalizer {
    double peak, lse;
  };
  struct Query;

  Normalizer NormalizerOf(const ReferenceHead& head, int64_t query);
  Query LoadQuery(const ReferenceHead& head, int64_t index);
  Piece QueryPiece(int64_t row);
  Piece KeyPiece(int64_t row);
  Piece SinkPiece(int64_t head);
  Piece BiasPiece(int64_t element);

  const AttentionBackward& op_;
  Precision precision_;

  // Of the rows whose LSE is coarse, which every key's piece needs. By batch, head and query.
  std::map<std::array<int64_t, 3>, Normalizer> summed_again_;
  std::mutex mutex_;
};

int64_t ElementsIfPresent(const Tensor& tensor) { return tensor.present() ? tensor.elements() : 0; }

// A row's largest score, and the logarithm of its total of exp(score - that).
std::pair<double, double> SumRow(const Attention& op, const ReferenceHead& head, int64_t query,
                                 Precision precision) {
  const std::vector<double> q = head.QueryRow(op.q, query);
  std::vector<double> scores = {head.sink()};
  for (auto [key, end] = head.KeysNear(query); key < end; ++key) {
    if (head.Visible(query, key))
      scores.push_back(head.ScoreOf(query, key, Dot(q, head.Key(key), precision)).value);
  }
  const double peak = std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += score == -kInf ? 0 : std::exp(score - peak);
  return {peak, std::log(total)};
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

// What the gradients need of one query.
struct Gradients::Query {
  struct PairGradient {
    double weight;  // After dropout.
    double dot;     // The gradient of dot(q, k).
    double score;   // Of the whole score, and so of the bias.
  };

  double Weight(double score) const {
    return normalizer.lse == -kInf ? 0 : std::exp(score - normalizer.peak - normalizer.lse);
  }

  PairGradient Differentiate(const ReferenceHead& head, int64_t key, Precision precision) const {
    const auto score = head.ScoreOf(index, key, Dot(q, head.Key(key), precision));
    const double weight = precision.Stored(Weight(score.value));
    const double kept = head.DropoutFactor(index, key);
    const double of_weight = precision.Stored(kept * Dot(dout, head.Value(key), precision));
    const double of_score = precision.Stored(weight * precision.Stored(of_weight - delta));
    return {precision.Stored(weight * kept),
            precision.Stored(head.scale() * precision.Stored(of_score * score.softcap_slope)),
            of_score};
  }

  int64_t index;
  std::vector<double> q, dout;
  Normalizer normalizer;
  double delta = 0;  // dot(dout, out)
};

Gradients::Normalizer Gradients::NormalizerOf(const ReferenceHead& head, int64_t query) {
  const Attention& forward = op_.forward;
  const double lse = forward.lse.Load(head.StatsOffset(forward.lse, query));
  if (query >= head.q_len() || !IsCoarse(static_cast<float>(lse))) return {0, lse};
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] =
      summed_again_.try_emplace({head.batch(), head.index(), query}, Normalizer{0, lse});
  if (!is_new) return entry->second;
  const ReferenceHead exact_head(forward, head.batch(), head.index(), Precision::Exact());
  const auto [exact_peak, exact_rest] = SumRow(forward, exact_head, query, Precision::Exact());
  if (AccountsFor(exact_peak + exact_rest, lse)) {
    const auto [peak, rest] = SumRow(forward, head, query, precision_);
    entry->second = {peak, rest};
  }
  return entry->second;
}

Gradients::Query Gradients::LoadQuery(const ReferenceHead& head, int64_t index) {
  Query query{index, head.QueryRow(op_.forward.q, index), head.QueryRow(op_.dout, index),
              NormalizerOf(head, index)};
  const std::vector<double> out = head.QueryRow(op_.forward.out, index);
  for (size_t d = 0; d < out.size(); ++d)
    query.delta = precision_.Sum(query.delta + precision_.Stored(query.dout[d] * out[d]));
  query.delta = precision_.Stored(query.delta);
  return query;
}

Piece Gradients::QueryPiece(int64_t row) {
  RowIndex place(op_.dq, AxesOf(op_.forward.layout), row);
  place.Unpack(op_.forward.cu_seqlens_q);
  const ReferenceHead head(op_.forward, place.batch, place.head, precision_);
  const Query query = LoadQuery(head, place.token);
  std::vector<double> dq(op_.dq.shape.back());
  bool seen = false;
  for (auto [key, end] = head.KeysNear(query.index); key < end; ++key) {
    if (!head.Visible(query.index, key)) continue;
    seen = true;
    Accumulate(dq, query.Differentiate(head, key, precision_).dot, head.Key(key), precision_);
  }
  return {Row("dq", op_.dq, head.QueryOffset(op_.dq, query.index), std::move(dq), seen)};
}

Piece Gradients::KeyPiece(int64_t row) {
  const Attention& forward = op_.forward;
  RowIndex place(op_.dk, AxesOf(forward.layout), row);
  place.Unpack(forward.cu_seqlens_kv);
  const int64_t group = forward.q.shape[forward.head_axis()] / forward.k.shape[forward.head_axis()];
  std::vector<double> dk(op_.dk.shape.back());
  std::vector<double> dv(op_.dv.shape.back());
  bool seen = false;
  for (int64_t member = 0; member < group; ++member) {
    const ReferenceHead head(forward, place.batch, place.head * group + member, precision_);
    for (auto [index, end] = head.QueriesNear(place.token); index < end; ++index) {
      if (!head.Visible(index, place.token)) continue;
      seen = true;
      const Query query = LoadQuery(head, index);
      const Query::PairGradient pair = query.Differentiate(head, place.token, precision_);
      Accumulate(dk, pair.dot, query.q, precision_);
      Accumulate(dv, pair.weight, query.dout, precision_);
    }
  }
  const ReferenceHead head(forward, place.batch, place.head * group, precision_);
  return {Row("dk", op_.dk, head.KeyOffset(op_.dk, place.token), std::move(dk), seen),
          Row("dv", op_.dv, head.KeyOffset(op_.dv, place.token), std::move(dv), seen)};
}

Piece Gradients::SinkPiece(int64_t head) {
  double sum = 0;
  for (int64_t batch = 0; batch < op_.forward.batch(); ++batch) {
    const ReferenceHead rows(op_.forward, batch, head, precision_);
    for (int64_t index = 0; index < rows.q_len(); ++index) {
      const Query query = LoadQuery(rows, index);
      sum = precision_.Sum(
          sum - precision_.Stored(precision_.Stored(query.Weight(rows.sink())) * query.delta));
    }
  }
  return {Row("dsinks", op_.dsinks, head * op_.dsinks.strides[0], {sum}, /*seen=*/true)};
}

Piece Gradients::BiasPiece(int64_t element) {
  const Attention& forward = op_.forward;
  const Tensor& dbias = op_.dbias;
  // The scores that the element was added to are in [begin, end) along each axis.
  Dims begin(4, 0);
  Dims end = {forward.batch(), forward.q.shape[forward.head_axis()], kMaxAttentionCount,
              kMaxAttentionCount};
  for (int axis = 3, dim = dbias.rank() - 1; dim >= 0; --axis, --dim) {
    if (dbias.shape[dim] == 1) continue;
    begin[axis] = element % dbias.shape[dim];
    end[axis] = begin[axis] + 1;
    element /= dbias.shape[dim];
  }
  double sum = 0;
  bool seen = false;
  for (int64_t batch = begin[0]; batch < end[0]; ++batch) {
    for (int64_t member = begin[1]; member < end[1]; ++member) {
      const ReferenceHead head(forward, batch, member, precision_);
      for (int64_t index = begin[2]; index < std::min(end[2], head.q_len()); ++index) {
        const Query query = LoadQuery(head, index);
        for (int64_t key = begin[3]; key < std::min(end[3], head.kv_len()); ++key) {
          if (!head.Visible(index, key)) continue;
          seen = true;
          sum = precision_.Sum(sum + query.Differentiate(head, key, precision_).score);
        }
      }
    }
  }
  return {{.name = "dbias",
           .tensor = &dbias,
           .offset = OffsetOf(dbias, begin),
           .values = {sum},
           .must_match_exactly = !seen}};
}

Piece Gradients::Compute(int64_t piece) {
  const Axes axes = AxesOf(op_.forward.layout);
  const int64_t queries = RowIndex::Count(op_.dq, axes);
  const int64_t keys = RowIndex::Count(op_.dk, axes);
  if (piece < queries) return QueryPiece(piece);
  if (piece < queries + keys) return KeyPiece(piece - queries);
  const int64_t rest = piece - queries - keys;
  const int64_t sinks = ElementsIfPresent(op_.dsinks);
  return rest < sinks ? SinkPiece(rest) : BiasPiece(rest - sinks);
}

}  // namespace

int64_t PieceCount(const AttentionBackward& op) {
  const Axes axes = AxesOf(op.forward.layout);
  return RowIndex::Count(op.dq, axes) + RowIndex::Count(op.dk, axes) +
         ElementsIfPresent(op.dsinks) + ElementsIfPresent(op.dbias);
}

Formula FormulaOf(const AttentionBackward& op, Precision precision) {
  return [gradients = std::make_shared<Gradients>(op, precision)](int64_t piece) {
    return gradients->Compute(piece);
  };
}

}  // namespace kernelserve
