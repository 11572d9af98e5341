#include "engine/reference/sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace kernelserve {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Float32 rounding in a probability, and in a score of up to about 32.
constexpr double kFilterSlack = 1e-5;
constexpr double kScoreSlack = 2e-5;

}  // namespace

ReferenceRow::ReferenceRow(const Sample& op, int64_t row) : options_(op.Row(row)) {
  for (int64_t token = 0; token < op.logits.shape[1]; ++token) {
    const double logit = op.logits.Load(row * op.logits.strides[0] + token * op.logits.strides[1]);
    if (std::isnan(logit) || logit == kInfinity) {
      error_ = ValueError::kLogitNotFinite;
      return;
    }
    logits_.push_back(logit);
    if (logit != -kInfinity) descending_.push_back(logit);
  }
  std::ranges::sort(descending_, std::greater());
  if (descending_.empty()) error_ = ValueError::kNoTokenLeft;
}

double ReferenceRow::Scaled(double logit) const {
  return (logit - descending_.front()) / options_.temperature;
}

double ReferenceRow::Threshold(double slack) const {
  if (options_.greedy()) return descending_.front();
  double threshold = descending_.back();
  if (options_.top_k > 0 && options_.top_k < std::ssize(descending_)) {
    threshold = descending_[options_.top_k - 1];
  }

  double total = 0;
  for (const double logit : descending_) total += logit >= threshold ? std::exp(Scaled(logit)) : 0;

  double likelier = 0;
  double last_kept = descending_.front();
  for (const double logit : descending_) {
    const double weight = std::exp(Scaled(logit));  // The likeliest token weighs 1.
    const bool past_top_p = options_.top_p < 1 && likelier >= options_.top_p * (1 + slack) * total;
    const bool under_min_p = weight < options_.min_p * (1 - slack);
    if (logit < last_kept && (logit < threshold || past_top_p || under_min_p)) break;
    last_kept = logit;
    likelier += weight;
  }
  return last_kept;
}

double ReferenceRow::Score(int64_t token) const {
  if (options_.greedy()) return logits_[token];
  const uint32_t word = options_.Words(static_cast<uint32_t>(token / 4))[token % 4];
  const double uniform = (word + 0.5) * 0x1p-32;
  return Scaled(logits_[token]) - std::log(-std::log1p(-uniform));
}

int32_t ReferenceRow::Best(double threshold) const {
  int32_t best = 0;
  double best_score = -kInfinity;
  for (int32_t token = 0; token < std::ssize(logits_); ++token) {
    if (logits_[token] < threshold) continue;
    if (const double score = Score(token); score > best_score) {
      best = token;
      best_score = score;
    }
  }
  return best;
}

bool ReferenceRow::Allows(int64_t token) const {
  if (options_.greedy()) return token == Token();
  if (token < 0 || token >= std::ssize(logits_)) return false;
  return logits_[token] >= Threshold(kFilterSlack) &&
         Score(token) >= Score(Best(Threshold(-kFilterSlack))) - kScoreSlack;
}

}  // namespace kernelserve
