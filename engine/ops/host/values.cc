// Applies a Spec's ValueRules. A report's value is an int32, or the bits of a float.
#include <algorithm>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

#include "engine/ops/host/call.h"
#include "kernels/common/params/rule_report.h"

namespace kernelserve::host {
namespace {

Lines RowsOf(const Tensor& tensor) { return Lines::Along(tensor, std::max(tensor.rank() - 1, 0)); }

bool IsInRange(const ValueRule& rule, const Line& row, int64_t i) {
  const double value = row[i];
  return (value >= rule.least && value <= rule.most) ||
         (rule.exempt && row.Integer(i) == *rule.exempt);
}

bool AreDistinct(const ValueRule& rule, const Line& row) {
  std::vector<int64_t> values;
  for (int64_t i = 0; i < row.size(); ++i) {
    if (row.Integer(i) != rule.exempt) values.push_back(row.Integer(i));
  }
  std::ranges::sort(values);
  return std::ranges::adjacent_find(values) == values.end();
}

// For a row whose values are in range.
bool IsInOrder(const ValueRule& rule, const Line& row) {
  if (rule.order == ValueRule::kAnyOrder) return true;
  if (rule.order == ValueRule::kDistinct) return AreDistinct(rule, row);
  double sum = 0;
  bool rises = rule.order == ValueRule::kRising || row.size() == 0 || row[0] == 0;
  if (rule.order == ValueRule::kRisingToMost)
    rises &= row.size() > 0 && row[row.size() - 1] == rule.most;
  for (int64_t i = 0; i < row.size(); ++i) {
    sum += row[i];
    rises &= i == 0 || row[i - 1] <= row[i];
  }
  if (rule.order == ValueRule::kSumIsMost) return sum == rule.most;
  return rule.order == ValueRule::kSumIsAtMost ? sum <= rule.most : rises;
}

void Check(const Call& call, const ValueRule& rule, int place, ErrorRecord& errors) {
  const Lines rows = RowsOf(call[rule.tensor]);
  const Line lengths(rule.lengths != nullptr ? call[rule.lengths] : Tensor());
  for (int64_t r = 0; r < rows.count(); ++r) {
    const Line row = rows[r];
    for (int64_t i = 0; i < (lengths.present() ? lengths.Integer(r) : row.size()); ++i) {
      if (IsInRange(rule, row, i)) continue;
      return errors.Report(ValueError::kGatherIndex, RuleReport{place}.Index(),
                           IsInteger(row.dtype())
                               ? static_cast<int32_t>(Saturated(DType::kInt32, row.Integer(i)))
                               : std::bit_cast<int32_t>(static_cast<float>(row[i])));
    }
    if (!IsInOrder(rule, row))
      return errors.Report(ValueError::kGatherIndex, RuleReport{place, true}.Index());
  }
}

// A value for entry `i` of a row, which is element `element` of its tensor.
double Plausible(const ValueRule& rule, const Line& row, int64_t i, int64_t element) {
  if (!IsInteger(row.dtype()))
    return IsInRange(rule, row, i) ? row[i] : rule.least + static_cast<double>(element % 7 + 1) / 8;
  const auto boundary = [&](int64_t entry) {
    return std::floor(rule.most * static_cast<double>(entry) / static_cast<double>(row.size()));
  };
  if (rule.order >= ValueRule::kSumIsMost) return boundary(i + 1) - boundary(i);
  if (rule.order == ValueRule::kDistinct) return rule.most - static_cast<double>(i);
  if (rule.order == ValueRule::kRisingToMost && i + 1 == row.size()) return rule.most;
  if (rule.order != ValueRule::kAnyOrder) return boundary(i);
  return rule.most -
         std::fmod(static_cast<double>(element) * 7919, std::max(rule.most - rule.least + 1, 1.0));
}

std::string Whole(double value) { return absl::StrCat(static_cast<int64_t>(value)); }

}  // namespace

ValueRules RulesOf(const Call& call) {
  return call.spec().rules != nullptr ? call.spec().rules(call) : ValueRules();
}

void FillState(const Tensor& state) {
  const Line values(state);
  for (int64_t i = 0; i < values.size(); ++i)
    values.Set(i, static_cast<double>(i * 37 % 127 - 63) / 128);
}

void CheckValues(const Call& call, ErrorRecord& errors) {
  const ValueRules rules = RulesOf(call);
  for (size_t place = 0; place < rules.size() && errors.clear(); ++place) {
    if (call[rules[place].tensor].present())
      Check(call, rules[place], static_cast<int>(place), errors);
  }
}

void MakePlausible(const Call& call) {
  for (const ValueRule& rule : RulesOf(call)) {
    if (!call[rule.tensor].present()) continue;
    const Lines rows = RowsOf(call[rule.tensor]);
    for (int64_t r = 0; r < rows.count(); ++r) {
      const Line row = rows[r];
      for (int64_t i = 0; i < row.size(); ++i)
        row.Set(i, Plausible(rule, row, i, r * row.size() + i));
    }
  }
  for (const Argument& argument : call.spec().arguments) {
    if (argument.kind == Argument::kUpdate && call[argument.name].present())
      FillState(call[argument.name]);
  }
  if (call.spec().make_plausible != nullptr) call.spec().make_plausible(call);
}

absl::Status BadValue(const Call& call, const ErrorRecord& record) {
  if (record.error() == ValueError::kBadItem)
    return call.spec().explain(call, record.index(), record.value());
  const RuleReport report = RuleReport::Of(record.index());
  const ValueRule rule = RulesOf(call).at(report.place);
  if (report.is_of_order) {
    if (rule.order == ValueRule::kDistinct) return Invalid(rule.tensor, " holds a value twice");
    if (rule.order == ValueRule::kRisingToMost)
      return Invalid(rule.tensor, " must start at 0, never decrease, and end at ",
                     Whole(rule.most));
    if (rule.order >= ValueRule::kSumIsMost) {
      return Invalid(rule.tensor, " must add up to ",
                     rule.order == ValueRule::kSumIsAtMost ? "at most " : "", Whole(rule.most));
    }
    return Invalid(rule.tensor, " must ",
                   rule.order == ValueRule::kRisingFromZero ? "start at 0 and " : "",
                   "never decrease");
  }
  const DType dtype = call[rule.tensor].dtype;
  const bool may_be_clamped =
      dtype == DType::kInt64 && (record.value() == INT32_MAX || record.value() == INT32_MIN);
  const std::string value = IsInteger(dtype)
                                ? absl::StrCat(record.value(), may_be_clamped ? " or beyond" : "")
                                : absl::StrCat(std::bit_cast<float>(record.value()));
  const std::string range = rule.least < -kLargestSize ? "finite"
                            : rule.most > kLargestSize ? Whole(rule.least) + " or more"
                                                       : absl::StrCat("from ", Whole(rule.least),
                                                                      " to ", Whole(rule.most));
  return Invalid(rule.tensor, " holds ", value, "; each must be ", range,
                 rule.exempt ? absl::StrCat(", or ", *rule.exempt) : "");
}

}  // namespace kernelserve::host
