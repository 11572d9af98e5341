#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "engine/ops/attention/reference_head.h"
#include "engine/ops/formula.h"

namespace kernelserve {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A weight from 0 to 1 as float8 holds it, once it is raised clear of the subnormal numbers.
double InFloat8(double weight) {
  constexpr double kBoost = 64;
  return RoundTo(DType::kFloat8E4M3, weight * kBoost) / kBoost;
}

}  // namespace

int64_t PieceCount(const Attention& op) { return RowIndex::Count(op.q, AxesOf(op.layout)); }

Piece ComputePiece(const Attention& op, int64_t piece, Precision precision) {
  RowIndex row(op.q, AxesOf(op.layout), piece);
  row.Unpack(op.cu_seqlens_q);
  const int64_t query = row.token;
  const ReferenceHead head(op, row.batch, row.head, precision);

  const std::vector<double> q = head.QueryRow(op.q, query);
  const double sink = query < head.q_len() ? head.sink() : -kInfinity;
  std::vector<std::pair<int64_t, double>> scores;
  double max = sink;
  for (auto [key, end] = head.KeysNear(query); key < end; ++key) {
    if (!head.Visible(query, key)) continue;
    const double score = head.ScoreOf(query, key, Dot(q, head.Key(key), precision)).value;
    if (score == -kInfinity) continue;
    scores.emplace_back(key, score);
    max = std::max(max, score);
  }

  const double shift = max == -kInfinity ? 0 : max;
  double sum = std::exp(sink - shift);
  for (const auto& [key, score] : scores) sum = precision.Sum(sum + std::exp(score - shift));

  std::vector<double> out(op.out.shape.back());
  for (const auto& [key, score] : scores) {
    const double share = std::exp(score - shift);
    const double weight =
        precision.Stored((op.float8_weights && !precision.exact() ? InFloat8(share) : share) / sum);
    Accumulate(out, precision.Stored(weight * head.DropoutFactor(query, key)), head.Value(key),
               precision);
  }

  Piece runs = {{.name = "out",
                 .tensor = &op.out,
                 .offset = head.QueryOffset(op.out, query),
                 .stride = op.out.strides.back(),
                 .values = std::move(out),
                 .must_match_exactly = scores.empty(),
                 .coarsest = op.float8_weights ? DType::kFloat8E4M3 : DType::kNone}};
  const auto add_statistic = [&](absl::string_view name, const Tensor& tensor, double value) {
    if (!tensor.present()) return;
    runs.push_back({.name = name,
                    .tensor = &tensor,
                    .offset = head.StatsOffset(tensor, query),
                    .values = {value},
                    .must_match_exactly = sum == 0});
  };
  add_statistic("lse", op.lse, shift + std::log(sum));
  add_statistic("row_max", op.row_max, std::isnan(sum) ? sum : max);
  add_statistic("row_sum", op.row_sum, sum);
  for (OutputRun& run : runs) run.is_masked = op.bias.present() && max < kMaskedScore;
  return runs;
}

}  // namespace kernelserve
