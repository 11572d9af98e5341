#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/common/params/sample_params.h"

namespace kernelserve {

// One position of one row: what kernels read and write for it. Positions are independent until
// FinishRow.
struct SamplePosition {
  KS_HOST_DEVICE SamplePosition(const SampleParams& params, int index)
      : p(params), row(index / params.positions), position(index % params.positions) {}

  KS_HOST_DEVICE SampleRow Options() const {
    SampleRow options = p.rows[row];
    options.seed = p.seeds.ValueOr(row, options.seed);
    options.offset = p.offsets.ValueOr(row, options.offset) + position;
    return options;
  }

  KS_HOST_DEVICE float Read(const PositionsView& view, int token) const {
    return LoadFloat(view.dtype, view.data, view.Offset(row, position, token));
  }

  KS_HOST_DEVICE bool Allows(int token) const {
    const PositionsView& mask = p.token_mask;
    if (!mask.present()) return true;
    if (mask.dtype == DType::kBool) return mask.At<uint8_t>(row, position, token) != 0;
    return (mask.At<uint32_t>(row, position, token / 32) >> (token % 32) & 1) != 0;
  }

  // `logit` plus the sparse bias of a token whose slot MarkBiases left at `mark`.
  KS_HOST_DEVICE float WithSparseBias(float logit, int mark) const {
    return mark == 0 ? logit : logit + p.bias_values.At(row, mark - 1);
  }

  // For a token that is `count` times in the history.
  KS_HOST_DEVICE float Adjusted(const SampleRow& options, int token, float logit, int count,
                                int mark) const {
    if (!Allows(token)) return -kInf;
    if (p.logit_bias.present()) logit += Read(p.logit_bias, token);
    return options.Penalized(WithSparseBias(logit, mark), count);
  }

  // Checks every `step`-th entry of the sparse bias, from the `first` on. `slots` stand for `count`
  // tokens from `first_token` on, and start at 0. A token's gets its entry's place, plus 1.
  KS_HOST_DEVICE void MarkBiases(int first, int step, int first_token, int count,
                                 int* slots) const {
    for (int entry = first; entry < p.bias_width; entry += step) {
      const int token = p.bias_ids.At(row, entry);
      if (!IsToken(token)) {
        if (token != kPadding) Report(ValueError::kBiasId, token);
      } else if (token >= first_token && token - first_token < count &&
                 Raise(slots[token - first_token], entry + 1) != 0) {
        Report(ValueError::kRepeatedBiasId, token);
      }
    }
  }

  // Calls `visit` with every `step`-th token of the history and of the earlier drafts, from the
  // `first` on, so that threads can share the work. It skips whatever CheckIds reports.
  template <typename Visit>
  KS_HOST_DEVICE void ForEachPastToken(int first, int step, Visit visit) const {
    const int length = std::clamp(HistoryLength(), 0, +p.history_width);
    ForEachOfHistory(first, step, length, [&](int token) {
      if (IsToken(token)) visit(token);
    });
    for (int i = first; i < position; i += step) {
      if (const int token = p.draft_tokens.At(row, i); IsToken(token)) visit(token);
    }
  }

  // False for a position past the end of its row's drafts, which nothing reads.
  KS_HOST_DEVICE bool IsUsed() const {
    for (int i = 0; i < position; ++i) {
      if (p.draft_tokens.At(row, i) == kPadding) return false;
    }
    return true;
  }

  // Shared among threads likewise. False if there is a draft token here, and it is no token.
  KS_HOST_DEVICE bool CheckIds(int first, int step) const {
    if (const int length = HistoryLength(); length < 0 || length > p.history_width) {
      Report(ValueError::kHistoryLength, length);
    } else if (position == 0) {
      ForEachOfHistory(first, step, length, [&](int token) {
        if (!IsToken(token)) Report(ValueError::kHistoryId, token);
      });
    }
    if (!HasDraft() || IsToken(Draft())) return true;
    Report(ValueError::kDraftToken, Draft());
    return false;
  }

  static KS_HOST_DEVICE bool IsProbability(float value) { return value >= 0 && value <= 1; }

  // Given the largest logits before and after adjustment, which are +inf if any is NaN.
  KS_HOST_DEVICE bool CheckLargest(float raw, float adjusted) const {
    const bool too_large = raw == kInf || adjusted == kInf;
    if (!too_large && adjusted != -kInf) return true;
    Report(too_large ? ValueError::kLogitNotFinite : ValueError::kNoTokenLeft);
    return false;
  }

  KS_HOST_DEVICE void Report(ValueError error, int32_t value = 0) const {
    p.Report(error, row, value);
  }

  KS_HOST_DEVICE bool HasDraft() const { return position + 1 < p.positions && Draft() != kPadding; }
  KS_HOST_DEVICE int Draft() const { return p.draft_tokens.At(row, position); }
  KS_HOST_DEVICE float DraftProbability(int token) const {
    if (p.draft_probs.present()) return Read(p.draft_probs, token);
    return token == Draft() ? 1 : 0;
  }

  // A token that replaces a draft is stored inverted, for FinishRow to find.
  KS_HOST_DEVICE void Store(int token, float logprob, bool replaces_draft) const {
    p.tokens.At<int32_t>(row, position) = replaces_draft ? ~token : token;
    p.logprobs.At<float>(row, position) = logprob;
  }
  KS_HOST_DEVICE void StoreTop(int place, int token, float logprob) const {
    p.top_tokens.At<int32_t>(row, position, place) = token;
    p.top_token_logprobs.At<float>(row, position, place) = logprob;
  }

  const SampleParams& p;
  int row, position;

 private:
  // Returns the old value.
  static KS_HOST_DEVICE int Raise(int& slot, int value) {
#ifdef __CUDA_ARCH__
    return atomicMax(&slot, value);
#else
    return std::exchange(slot, std::max(slot, value));
#endif
  }

  // Several are loaded before any is visited, since on a GPU each load takes long.
  template <typename Visit>
  KS_HOST_DEVICE void ForEachOfHistory(int first, int step, int length, Visit visit) const {
    constexpr int kInFlight = 8;
    for (int i = first; i < length; i += kInFlight * step) {
      std::array<int, kInFlight> tokens;
      KS_UNROLL
      for (int n = 0; n < kInFlight; ++n)
        tokens[n] = p.history.At(row, std::min(i + n * step, length - 1));
      KS_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        if (i + n * step < length) visit(tokens[n]);
      }
    }
  }

  KS_HOST_DEVICE bool IsToken(int id) const { return id >= 0 && id < p.vocabulary; }
  KS_HOST_DEVICE int HistoryLength() const { return p.history_lens.ValueOr(row, p.history_width); }
};

// Once all of a row's positions are stored: counts the accepted drafts, and pads what follows them,
// or the whole of a row that is skipped.
KS_HOST_DEVICE void FinishRow(const SampleParams& p, int row) {
  const bool skipped = p.row_status.ValueOr(row, 0) != 0;
  int accepted = 0;
  while (!skipped && accepted + 1 < p.positions && p.draft_tokens.At(row, accepted) != kPadding &&
         p.tokens.At<int32_t>(row, accepted) >= 0)
    ++accepted;
  if (p.num_accepted.present()) p.num_accepted[row] = accepted;
  if (auto& token = p.tokens.At<int32_t>(row, accepted); !skipped && token < 0) token = ~token;
  for (int position = skipped ? 0 : accepted + 1; position < p.positions; ++position) {
    p.tokens.At<int32_t>(row, position) = kPadding;
    p.logprobs.At<float>(row, position) = 0;
    for (int place = 0; place < p.top_count; ++place) {
      p.top_tokens.At<int32_t>(row, position, place) = kPadding;
      p.top_token_logprobs.At<float>(row, position, place) = 0;
    }
  }
}

}  // namespace kernelserve
