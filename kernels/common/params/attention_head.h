#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/common/numeric/elements.h"
#include "kernels/common/numeric/philox.h"
#include "kernels/common/params/sequence.h"

namespace kernelserve {

// One query head of one sequence: where its rows are, and what each option does to its scores.
// Queries and keys count from the sequence's start. The params outlive it.
struct AttentionHead {
  const AttentionParams& p;
  Sequence sequence;
  int batch, head, kv_head;

  KS_HOST_DEVICE AttentionHead(const AttentionParams& params, const Sequence& sequence, int batch,
                               int head)
      : p(params), sequence(sequence), batch(batch), head(head), kv_head(params.KvHead(head)) {}

  // In q, out, lse and whatever is laid out like them.
  KS_HOST_DEVICE int64_t QueryRow(const HeadsView& view, int query) const {
    return view.Offset(batch, head, sequence.q.start + query);
  }

  // In k, v and their gradients. A paged key must be readable.
  KS_HOST_DEVICE int64_t KeyRow(const HeadsView& view, int key) const {
    return p.paging.Offset(view, batch, kv_head, sequence.kv.start + key);
  }

  // A tile of keys may hold some that no query sees, whose pages are gone or are another
  // sequence's by now. Kernels take those for zeros.
  KS_HOST_DEVICE bool IsReadable(int key) const {
    const Paging& paging = p.paging;
    return sequence.Reaches(key) &&
           (!paging.present() ||
            IsPage(paging, paging.block_table.At(batch, key / paging.page_size)));
  }

  // What multiplies the dot product of stored values, and what multiplies stored v.
  KS_HOST_DEVICE double ScoreScale() const {
    return double{p.scale} * p.ScaleAt(p.q_scale, batch, kv_head) *
           p.ScaleAt(p.k_scale, batch, kv_head);
  }
  KS_HOST_DEVICE float ValueScale() const { return p.ScaleAt(p.v_scale, batch, kv_head); }
  KS_HOST_DEVICE float Sink() const { return p.sinks.ValueOr(head, -kInf); }
  KS_HOST_DEVICE float Slope() const {
    return p.alibi_slopes.present() ? p.alibi_slopes.At(batch, head) : 0;
  }

  KS_HOST_DEVICE bool BlockIsOn(int query_block, int key_block) const {
    return p.block_mask.IsTrue(p.block_mask.Offset(batch, head, query_block, key_block));
  }

  KS_HOST_DEVICE bool NeedsMask() const { return p.mask.present() && !sequence.mask_is_applied; }

  // For any indices from 0 on.
  KS_HOST_DEVICE bool Visible(int query, int key) const {
    return sequence.Sees(query, key) &&
           (!NeedsMask() || p.mask.IsTrue(p.mask.Offset(batch, head, query, key))) &&
           (!p.block_mask.present() || BlockIsOn(query / p.block_queries, key / p.block_keys));
  }

  // ALiBi and the bias, for a visible key.
  KS_HOST_DEVICE float Addend(int query, int key) const {
    const float alibi = -Slope() * fabsf(static_cast<float>(query + sequence.position - key));
    if (!p.bias.present()) return alibi;
    return alibi + LoadFloat(p.bias.dtype, p.bias.data, p.bias.Offset(batch, head, query, key));
  }

  // The dropout words of keys 4 * group to 4 * group + 3, and what a word makes of its weight.
  KS_HOST_DEVICE PhiloxWords DropoutWords(int query, int group) const {
    return Philox(p.dropout.Seed(), {static_cast<uint32_t>(group), static_cast<uint32_t>(query),
                                     static_cast<uint32_t>(head), static_cast<uint32_t>(batch)});
  }
  KS_HOST_DEVICE float DropoutFactor(uint32_t word) const {
    return word < p.dropout.threshold ? 0 : p.dropout.kept_scale;
  }
  KS_HOST_DEVICE float DropoutFactor(int query, int key) const {
    if (!p.dropout.present()) return 1;
    const PhiloxWords words = DropoutWords(query, key / 4);
    // Selected, not indexed, which keeps the words in registers.
    return DropoutFactor(key % 4 < 2 ? (key % 2 == 0 ? words[0] : words[1])
                                     : (key % 2 == 0 ? words[2] : words[3]));
  }

  // Ends a row whose keys' largest score is `max`, with weights exp(score - max) that total `sum`.
  // Returns what multiplies the weighted sum of stored v, or 0 if the output must be 0. With
  // `store`, writes the row's statistics. Real is double where a score could overflow a float.
  template <typename Real>
  KS_HOST_DEVICE float FinishRow(int query, Real max, float sum, bool store) const {
    const bool sees_keys = sum != 0;
    float key_share = 1;
    if (const float sink = Sink(); query < sequence.q.length && sink != -kInf) {
      const Real top = max > sink ? max : sink;
      key_share = expf(static_cast<float>(max - top));
      sum = sum * key_share + expf(static_cast<float>(sink - top));
      max = top;
    }
    if (store && p.lse.present())
      p.lse.FloatAt(QueryRow(p.lse, query)) = static_cast<float>(max + logf(sum));
    if (store && p.row_max.present()) {
      p.row_max.FloatAt(QueryRow(p.row_max, query)) =
          std::isnan(sum) ? sum : static_cast<float>(max);
      p.row_sum.FloatAt(QueryRow(p.row_sum, query)) = sum;
    }
    return sees_keys ? ValueScale() * key_share / sum : 0;
  }
};

}  // namespace kernelserve
