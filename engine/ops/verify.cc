#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <numbers>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "engine/core/status.h"
#include "engine/ops/attention/attention_backward.h"
#include "engine/ops/formula.h"
#include "engine/ops/gemm/fused_grouped.h"
#include "engine/ops/narrowed_op.h"
#include "engine/ops/reference.h"

namespace kernelserve {
namespace {

double Epsilon(DType dtype) {
  if (IsQuantized(dtype))
    return dtype == DType::kInt8 ? 1.0 / 127 : dtype == DType::kFloat8E4M3 ? 1.0 / 16 : 1.0 / 8;
  if (dtype == DType::kFloat64) return 1e-10;
  if (dtype == DType::kFloat16) return 1e-3;
  return dtype == DType::kBFloat16 ? 8e-3 : 1e-5;
}

// All `count` pieces, or the share of them that the budget pays for. Steps of the golden ratio
// spread the picks without lining up with any tile size.
std::vector<int64_t> PickPieces(int64_t count, double flops, double flop_budget) {
  constexpr double kFewest = 8;
  const auto all = static_cast<double>(count);
  const double affordable = flops > flop_budget ? all * flop_budget / flops : all;
  std::vector<int64_t> picks(static_cast<size_t>(std::min(all, std::max(affordable, kFewest))));
  const bool every_piece = std::ssize(picks) == count;
  for (int64_t n = 0; n < std::ssize(picks); ++n) {
    const double share = std::fmod(static_cast<double>(n) * std::numbers::phi, 1);
    picks[n] = every_piece ? n : static_cast<int64_t>(share * all);
  }
  if (!picks.empty()) picks.back() = count - 1;  // Tails are where tiled kernels go wrong.
  return picks;
}

// The three maxima of the tolerance, for one output.
class OutputCheck {
 public:
  absl::Status Add(const OutputRun& exact, const OutputRun& plain, double least_epsilon) {
    const Tensor& tensor = *exact.tensor;
    epsilon_ = std::max(Epsilon(tensor.dtype), least_epsilon);
    if (exact.coarsest != DType::kNone) epsilon_ = std::max(epsilon_, Epsilon(exact.coarsest));
    for (int64_t i = 0; i < std::ssize(exact.values); ++i) {
      const int64_t offset = exact.offset + i * exact.stride;
      const Element element{offset, tensor.Load(offset), exact.values[i]};
      const double stored = RoundTo(tensor.dtype, element.want);
      if (!std::isfinite(stored) && Same(element.got, stored)) continue;
      if (exact.must_match_exactly || !std::isfinite(element.want) || !std::isfinite(element.got)) {
        if (Same(element.got, element.want)) continue;
        return absl::InternalError(Describe(exact.name, element));
      }
      largest_value_ = std::max(largest_value_, std::abs(element.want));
      // Where unfused code overflows, it says nothing about rounding.
      const double plain_error = std::abs(RoundTo(tensor.dtype, plain.values[i]) - element.want);
      if (std::isfinite(plain_error)) plain_error_ = std::max(plain_error_, plain_error);
      if (element.error() > worst_.error()) worst_ = element;
    }
    return absl::OkStatus();
  }

  absl::Status Finish(absl::string_view name) const {
    const double tolerance = 2 * plain_error_ + epsilon_ * largest_value_;
    if (worst_.error() <= tolerance) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(Describe(name, worst_), ", off by ", worst_.error(),
                                            " with a tolerance of ", tolerance));
  }

 private:
  struct Element {
    int64_t offset = 0;
    double got = 0, want = 0;
    double error() const { return std::abs(got - want); }
  };

  static bool Same(double left, double right) {
    return left == right || (std::isnan(left) && std::isnan(right));
  }

  static std::string Describe(absl::string_view name, const Element& element) {
    return absl::StrCat(name, " holds ", element.got, " at element ", element.offset,
                        " where the reference has ", element.want);
  }

  double epsilon_ = 0;
  double largest_value_ = 0;
  double plain_error_ = 0;
  Element worst_;
};

// Each of `picks` twice over: exact, then unfused.
std::vector<Piece> ComputePairs(const Formula& exact, const Formula& unfused,
                                std::span<const int64_t> picks, int threads) {
  std::vector<Piece> pieces(2 * picks.size());
  std::atomic<size_t> next = 0;
  const auto compute = [&] {
    for (size_t i = next++; i < pieces.size(); i = next++) {
      pieces[i] = (i % 2 == 0 ? exact : unfused)(picks[i / 2]);
    }
  };
  std::vector<std::jthread> others(threads - 1);
  for (std::jthread& other : others) other = std::jthread(compute);
  compute();
  others.clear();
  return pieces;
}

DType InputDType(const Op& op) {
  if (const auto* attention = GetIf<Attention>(&op)) return attention->k.dtype;
  if (const auto* backward = GetIf<AttentionBackward>(&op)) return backward->forward.k.dtype;
  const DType first = Operands(op).front().tensor->dtype;
  if (IsFloat(first) || first == DType::kFloat64) return first;
  if (!Is<Gemm>(op) && !Is<GroupedGemm>(op) && !Is<FusedGemm>(op) && !Is<FusedGroupedGemm>(op))
    return DType::kFloat32;
  return IsSmallInteger(first) ? DType::kFloat32 : DType::kFloat8E4M3;
}

// Pieces follow the first output's rows, but attention's go by head before they go by query.
std::optional<double> PlaceAmongPieces(const Op& op, Dims index) {
  if (index.empty()) return std::nullopt;
  const OperandList operands = Operands(op);
  Dims shape = std::ranges::find(operands, Role::kOutput, &Operand::role)->tensor->shape;
  if (const auto* attention = GetIf<Attention>(&op)) {
    const Axes axes = AxesOf(attention->layout);
    const int64_t batch = axes.batch == Axes::kAbsent ? 0 : index[axes.batch];
    index = {batch, index[axes.head], index[axes.token]};
    shape = {axes.Batches(attention->out), shape[axes.head], shape[axes.token]};
  }
  double place = 0.5;
  for (size_t dim = index.size(); dim-- > 0;)
    place = (place + static_cast<double>(index[dim])) / static_cast<double>(shape[dim]);
  return place;
}

}  // namespace

Precision VerifyScope::plain() const {
  if (input_dtype == DType::kFloat64) return Precision::Exact();
  return Precision::Plain(IsQuantized(input_dtype) ? DType::kBFloat16 : input_dtype);
}

std::vector<int64_t> VerifyScope::Picks(int64_t count, double flops) const {
  std::vector<int64_t> picks = PickPieces(count, flops, flop_budget);
  if (!suspect || std::ssize(picks) == count) return picks;
  const auto middle = static_cast<int64_t>(*suspect * static_cast<double>(count));
  for (int64_t piece = middle - 1; piece <= middle + 1; ++piece)
    picks.push_back(std::clamp<int64_t>(piece, 0, count - 1));
  return picks;
}

absl::Status VerifyPieces(int64_t count, const Formula& exact_formula, const Formula& unfused,
                          double flops, const VerifyScope& scope) {
  constexpr size_t kPiecesAtOnce = 256;  // Bounds the memory.
  const double least_epsilon = IsQuantized(scope.input_dtype) ? Epsilon(DType::kBFloat16) : 0;
  std::map<std::pair<absl::string_view, bool>, OutputCheck> checks;  // By name and is_masked.
  const std::vector<int64_t> picks = scope.Picks(count, flops);
  for (size_t first = 0; first < picks.size(); first += kPiecesAtOnce) {
    const auto some =
        std::span(picks).subspan(first, std::min(kPiecesAtOnce, picks.size() - first));
    const std::vector<Piece> pairs = ComputePairs(exact_formula, unfused, some, scope.threads);
    for (size_t i = 0; i < pairs.size(); i += 2) {
      const Piece& exact = pairs[i];
      const Piece& plain = pairs[i + 1];
      for (size_t run = 0; run < exact.size(); ++run) {
        OutputCheck& check = checks[{exact[run].name, exact[run].is_masked}];
        KS_RETURN_IF_ERROR(check.Add(exact[run], plain[run], least_epsilon));
      }
    }
  }
  for (const auto& [key, check] : checks) KS_RETURN_IF_ERROR(check.Finish(key.first));
  return absl::OkStatus();
}

absl::Status Verify(const Op& op, double flop_budget, int threads, const Dims& suspect) {
  KS_RETURN_IF_ERROR(CheckIndexValues(op));
  const NarrowedOp narrowed(op);
  return op.definition().Verify(
      narrowed.op().state(), {InputDType(op), flop_budget, threads, PlaceAmongPieces(op, suspect)});
}

}  // namespace kernelserve
