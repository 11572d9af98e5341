#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/ops/attention/reference_head.h"
#include "engine/ops/gemm/fused_grouped.h"
#include "engine/ops/gemm/reference_product.h"

namespace kernelserve {
namespace {

std::vector<double> LogitsOf(const MoeRoute& op, int64_t token) {
  std::vector<double> logits(op.logits.shape[1]);
  for (int64_t expert = 0; expert < std::ssize(logits); ++expert)
    logits[expert] = ValueAt(op.logits, {token, expert});
  return logits;
}

// A softmax is taken over just these logits.
std::vector<double> Scores(Scoring scoring, std::vector<double> logits) {
  if (scoring == Scoring::kSigmoid) {
    for (double& x : logits) x = ActivateExactly(Activation::kSigmoid, x);
    return logits;
  }
  const double largest = std::ranges::max(logits);
  for (double& x : logits) x = largest == -kInf ? 0 : std::exp(x - largest);
  const double total = std::max(std::reduce(logits.begin(), logits.end()), 1.0);
  for (double& x : logits) x /= total;
  return logits;
}

// The places of `values`, largest first, and the lowest place on a tie.
std::vector<int64_t> Ranking(const std::vector<double>& values) {
  std::vector<int64_t> places(values.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, std::greater(), [&](int64_t place) { return values[place]; });
  return places;
}

std::vector<int64_t> Choices(const MoeRoute& op, int64_t token) {
  std::vector<double> merits = LogitsOf(op, token);
  if (op.bias.present()) {
    merits = Scores(op.scoring, merits);
    for (int64_t e = 0; e < std::ssize(merits); ++e)
      merits[e] = static_cast<float>(merits[e]) + static_cast<float>(ValueAt(op.bias, {e}));
  }
  std::vector<int64_t> experts = Ranking(merits);
  const int64_t size = std::ssize(merits) / op.groups, counted = op.bias.present() ? 2 : 1;
  std::vector<double> of_groups(op.groups);
  std::vector<int64_t> seen(op.groups);
  for (const int64_t expert : experts) {
    double& sum = of_groups[expert / size];
    if (++seen[expert / size] <= counted) sum = static_cast<float>(sum + merits[expert]);
  }
  std::vector<int64_t> kept = Ranking(of_groups);
  kept.resize(op.top_groups.value_or(op.groups));
  std::erase_if(experts, [&](int64_t e) { return std::ranges::count(kept, e / size) == 0; });
  experts.resize(op.top_k);
  return experts;
}

OutputRun WholeRow(absl::string_view name, const Tensor& output, int64_t row,
                   const std::vector<double>& values, bool exactly = true) {
  if (values.empty()) return {name, &output};
  return RowPart(output, RowPart::kWhole, row)
      .Run(name, output, [&](const Dims& index) { return values[index.back()]; }, exactly);
}

Piece RouteToken(const MoeRoute& op, int64_t token) {
  const std::vector<int64_t> choices = Choices(op, token);
  const std::vector<double> logits = LogitsOf(op, token);
  const std::vector<double> all = op.renormalize ? logits : Scores(op.scoring, logits);
  std::vector<double> mask(logits.size()), weights;
  weights.reserve(choices.size());
  for (const int64_t expert : choices) {
    mask[expert] = 1;
    weights.push_back(all[expert]);
  }
  double total = 1;
  if (op.renormalize) {
    weights = Scores(op.scoring, weights);
    total = std::reduce(weights.begin(), weights.end()) + RouteParams::kSumFloor;
  }
  for (double& weight : weights) weight *= op.scale / total;
  return {WholeRow("experts", op.experts, token, {choices.begin(), choices.end()}),
          WholeRow("weights", op.weights, token, weights, /*exactly=*/false),
          WholeRow("mask", op.mask, token, mask)};
}

Piece SortSlots(const MoeRoute& op) {
  std::vector<int64_t> expert_of_slot;
  for (int64_t token = 0; token < op.logits.shape[0]; ++token) {
    for (const int64_t expert : Choices(op, token)) expert_of_slot.push_back(expert);
  }
  std::vector<double> order(expert_of_slot.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](double slot) { return expert_of_slot[static_cast<size_t>(slot)]; });
  std::vector<double> counts(op.logits.shape[1]);
  for (const int64_t expert : expert_of_slot) ++counts[expert];
  std::vector<double> offsets(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);
  return {WholeRow("counts", op.counts, 0, counts), WholeRow("offsets", op.offsets, 0, offsets),
          WholeRow("order", op.order, 0, order)};
}

// Part of one row of the products, before any scatter.
std::vector<double> GroupRow(const GroupedGemm& op, int64_t row, const RowPart& part,
                             Precision precision) {
  int64_t expert = 0;
  while (ValueAt(op.offsets, {expert + 1}) <= static_cast<double>(row)) ++expert;
  const Gemm one = op.ForExpert(expert);
  const ReferenceProduct product(one, WeightOf(op.gemm).Expert(expert), precision);
  const int64_t token =
      op.gather ? static_cast<int64_t>(ValueAt(op.order, {row})) / op.top_k() : row;
  const std::vector<double> row_of_a = product.RowOfA({token, 0});
  return part
      .Run("out", op.gemm.out, [&](const Dims& index) { return product.Element(row_of_a, index); })
      .values;
}

}  // namespace

int64_t PieceCount(const MoeRoute& op) { return op.logits.shape[0] + 1; }

Piece ComputePiece(const MoeRoute& op, int64_t piece, Precision /*precision*/) {
  return piece < op.logits.shape[0] ? RouteToken(op, piece) : SortSlots(op);
}

int64_t PieceCount(const GroupedGemm& op) { return PieceCount(op.gemm); }

Piece ComputePiece(const GroupedGemm& op, int64_t piece, Precision precision) {
  const RowPart part(op.gemm.out, ReferenceProduct::kColumnsPerPiece, piece);
  const int64_t token = part.start()[0];
  OutputRun run = part.Run("out", op.gemm.out, [](const Dims& /*index*/) { return 0; });
  if (!op.weights.present()) {
    run.values = GroupRow(op, token, part, precision);
    return {std::move(run)};
  }
  for (int64_t choice = 0; choice < op.top_k(); ++choice) {
    int64_t row = 0;
    while (ValueAt(op.order, {row}) != static_cast<double>(token * op.top_k() + choice)) ++row;
    std::vector<double> values = GroupRow(op, row, part, precision);
    for (double& value : values) value = precision.Stored(value);
    Accumulate(run.values, ValueAt(op.weights, {token, choice}), values, precision);
  }
  return {std::move(run)};
}

Piece ComputePiece(const FusedGroupedGemm& op, int64_t piece, Precision precision) {
  const GroupedGemm product = op.Product();
  const std::vector<double> halves =
      GroupRow(product, piece, RowPart(product.gemm.out, RowPart::kWhole, piece), precision);
  const Tensor& out = op.grouped.gemm.out;
  return {RowPart(out, RowPart::kWhole, piece).Run("out", out, [&](const Dims& index) {
    return precision.Stored(ActivateExactly(op.gate, precision.Stored(halves[index[1]]))) *
           precision.Stored(halves[index[1] + out.shape[1]]);
  })};
}

}  // namespace kernelserve
