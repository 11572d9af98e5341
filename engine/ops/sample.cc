#include "engine/ops/sample.h"

#include <cmath>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

constexpr int64_t kMaxRows = int64_t{1} << 20;
constexpr int64_t kMaxVocabulary = int64_t{1} << 24;

// A logarithm, an exponential and a share of a Philox block.
constexpr double kFlopsPerLogit = 32;

template <typename T>
absl::Status CheckCount(absl::string_view name, const std::vector<T>& values, int64_t rows) {
  if (values.size() <= 1 || std::ssize(values) == rows) return absl::OkStatus();
  return Invalid(name, " has ", values.size(), " values but logits has ", rows,
                 " rows; send one value, or one for each row");
}

template <typename T, typename Predicate>
absl::Status CheckOption(absl::string_view name, const std::vector<T>& values, int64_t rows,
                         absl::string_view rule, Predicate valid) {
  KS_RETURN_IF_ERROR(CheckCount(name, values, rows));
  for (size_t row = 0; row < values.size(); ++row) {
    if (valid(values[row])) continue;
    return Invalid(name, " is ", values[row],
                   values.size() > 1 ? absl::StrCat(" in row ", row) : "", "; it must be ", rule);
  }
  return absl::OkStatus();
}

template <typename T>
T ForRow(const std::vector<T>& values, int64_t row, T fallback) {
  if (values.empty()) return fallback;
  return values[values.size() == 1 ? 0 : row];
}

}  // namespace

OperandList Sample::Operands() {
  return {{"logits", Role::kInput, &logits}, {"tokens", Role::kOutput, &tokens}};
}

absl::StatusOr<OutputSpecs> Sample::Describe() const {
  KS_RETURN_IF_ERROR(RequireFloat("logits", logits));
  KS_RETURN_IF_ERROR(RequireRank("logits", logits, 2));
  KS_RETURN_IF_ERROR(RequireSize("logits", logits, 0, 0, kMaxRows));
  KS_RETURN_IF_ERROR(RequireSize("logits", logits, 1, 1, kMaxVocabulary));
  const int64_t rows = logits.shape[0];
  KS_RETURN_IF_ERROR(CheckOption("temperature", temperature, rows, "finite and 0 or more",
                                 [](float value) { return std::isfinite(value) && value >= 0; }));
  KS_RETURN_IF_ERROR(CheckOption("top_k", top_k, rows, "positive, or 0 or -1 to keep every token",
                                 [](int64_t value) { return value >= -1; }));
  KS_RETURN_IF_ERROR(CheckOption("top_p", top_p, rows, "above 0 and at most 1",
                                 [](float value) { return value > 0 && value <= 1; }));
  KS_RETURN_IF_ERROR(CheckOption("min_p", min_p, rows, "from 0 to 1",
                                 [](float value) { return value >= 0 && value <= 1; }));
  KS_RETURN_IF_ERROR(CheckCount("seed", seed, rows));
  KS_RETURN_IF_ERROR(CheckCount("offset", offset, rows));
  return OutputSpecs{{"tokens", DType::kInt32, {rows}}};
}

double Sample::Flops() const { return kFlopsPerLogit * static_cast<double>(logits.elements()); }

SampleRow Sample::Row(int64_t row) const {
  constexpr SampleRow kDefault;
  const int64_t k = ForRow<int64_t>(top_k, row, kDefault.top_k);
  return {.seed = ForRow(seed, row, kDefault.seed),
          .offset = ForRow(offset, row, kDefault.offset),
          .temperature = ForRow(temperature, row, kDefault.temperature),
          .top_p = ForRow(top_p, row, kDefault.top_p),
          .min_p = ForRow(min_p, row, kDefault.min_p),
          .top_k = k > 0 && k < logits.shape[1] ? static_cast<int32_t>(k) : 0};
}

std::vector<SampleRow> Sample::Rows() const {
  std::vector<SampleRow> rows(logits.shape[0]);
  for (int64_t row = 0; row < std::ssize(rows); ++row) rows[row] = Row(row);
  return rows;
}

SampleParams Sample::Params(const SampleRow* rows, ErrorRecord* errors) const {
  return {.logits = logits.data,
          .dtype = logits.dtype,
          .row_stride = logits.strides[0],
          .token_stride = logits.strides[1],
          .rows = rows,
          .tokens = static_cast<int32_t*>(tokens.data),
          .tokens_stride = tokens.strides[0],
          .batch = static_cast<int>(logits.shape[0]),
          .vocabulary = static_cast<int>(logits.shape[1]),
          .errors = errors};
}

}  // namespace kernelserve
