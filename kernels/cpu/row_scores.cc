#include "kernels/cpu/row_scores.h"

#include <algorithm>
#include <cmath>

namespace kernelserve {
namespace {

// AttentionHead::Visible, a range of keys at a time.
template <typename Real>
void Hide(const AttentionHead& head, int query, KeySpan keys, Real* scores, int64_t stride) {
  const AttentionParams& p = head.p;
  const auto hide = [&](int begin, int end) {
    end = std::min(end, keys.end());
    for (int key = std::max(begin, keys.first); key < end; ++key) {
      scores[(key - keys.first) * stride] = -kInf;
    }
  };
  hide(0, head.sequence.first_key);
  hide(head.sequence.prefix, head.sequence.KeyBegin(query));
  hide(std::max(head.sequence.prefix, head.sequence.KeyEnd(query)), keys.end());
  if (p.block_mask.present()) {
    for (int block = keys.first / p.block_keys; block * p.block_keys < keys.end(); ++block) {
      if (head.BlockIsOn(query / p.block_queries, block)) continue;
      hide(block * p.block_keys, (block + 1) * p.block_keys);
    }
  }
  if (!p.mask.present()) return;
  const int64_t first = p.mask.Offset(head.batch, head.head, query, keys.first);
  for (int i = 0; i < keys.count; ++i) {
    if (!p.mask.IsTrue(first + i * p.mask.key_stride)) scores[i * stride] = -kInf;
  }
}

}  // namespace

void HideKeys(const AttentionHead& head, int query, KeySpan keys, float* scores, int64_t stride) {
  Hide(head, query, keys, scores, stride);
}

RowScores::RowScores(const AttentionHead& head, int query, KeySpan keys, const float* dots,
                     int64_t stride) {
  const AttentionParams& p = head.p;
  const double scale = head.ScoreScale();
  for (int i = 0; i < keys.count; ++i) values[i] = scale * dots[i * stride];
  if (p.softcap != 0) {
    for (int i = 0; i < keys.count; ++i) {
      const double tanh = std::tanh(values[i] / p.softcap);
      values[i] = p.softcap * tanh;
      softcap_slopes[i] = static_cast<float>(1 - tanh * tanh);
    }
  }
  if (p.alibi_slopes.present() || p.bias.present()) {
    for (int i = 0; i < keys.count; ++i) values[i] += head.Addend(query, keys.first + i);
  }
  Hide(head, query, keys, values.data(), 1);
}

std::array<float, kTileKeys> DropoutFactors(const AttentionHead& head, int query, KeySpan keys) {
  std::array<float, kTileKeys> factors;
  factors.fill(1);
  if (!head.p.dropout.present()) return factors;
  PhiloxWords words = {};
  for (int key = keys.first; key < keys.end(); ++key) {
    if (key == keys.first || key % 4 == 0) words = head.DropoutWords(query, key / 4);
    factors[key - keys.first] = head.DropoutFactor(words[key % 4]);
  }
  return factors;
}

}  // namespace kernelserve
