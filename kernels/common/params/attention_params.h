#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/common/params/views.h"

namespace kernelserve {

// Lengths, heads and batches stay under this, so that sums of a few of them fit in an int.
inline constexpr int kMaxAttentionCount = 1 << 24;

// Query i sees keys i + first to i + last. Causal masks, windows and both alignments reduce to
// this. An unbounded side is -q_len or kv_len.
struct KeyBand {
  int first = 0, last = 0;
};

// How far a query sees to each side of its position.
struct Reach {
  static constexpr int kUnbounded = 2 * kMaxAttentionCount;
  int left = kUnbounded, right = kUnbounded;
  bool top_left = false;

  // Of query 0, among the keys.
  KS_HOST_DEVICE int Position(int q_len, int kv_len) const { return top_left ? 0 : kv_len - q_len; }
  KS_HOST_DEVICE KeyBand Band(int q_len, int kv_len) const {
    const int position = Position(q_len, kv_len);
    return {std::max(position - left, -q_len), std::min(position + right, kv_len)};
  }
};

struct Dropout {
  uint64_t seed = 0;
  uint32_t threshold = 0;  // A random word under this drops its weight.
  float kept_scale = 1;
  const uint64_t* stored_seed = nullptr;  // If set, it stands in for `seed`.

  KS_HOST_DEVICE uint64_t Seed() const { return stored_seed != nullptr ? *stored_seed : seed; }
  KS_HOST_DEVICE bool present() const { return threshold != 0; }
};

// Packed tensors and page pools are indexed as views.h says. Outputs overlap no input.
struct AttentionParams {
  HeadsView q;                      // [batch, q_heads, q_len, head_dim]
  HeadsView k;                      // [batch, kv_heads, kv_len, head_dim]
  HeadsView v;                      // [batch, kv_heads, kv_len, value_dim], k's dtype
  HeadsView out;                    // [batch, q_heads, q_len, value_dim]
  HeadsView lse, row_max, row_sum;  // [batch, q_heads, q_len] float32; optional

  // The lengths are the padded ones: a packed tensor's rows, or all that a page table can hold.
  int batch = 0, q_heads = 0, kv_heads = 0, q_len = 0, head_dim = 0, value_dim = 0;
  int kv_len = 0;
  float scale = 1;  // Any finite value.
  KeyBand band;     // At the padded lengths.

  // The rest is optional. Kernels reach it through Sequence and AttentionHead.
  Reach reach;
  int chunk = 0;  // Keys in each; 0 for none.
  IndexView cu_seqlens_q, cu_seqlens_kv, seqused_q, seqused_kv, prefix_lens, kv_start;
  Paging paging;
  FloatsView q_scale, k_scale, v_scale;  // [batch, kv_heads]
  float softcap = 0;
  FloatsView alibi_slopes;  // [batch, q_heads]
  FloatsView sinks;         // [q_heads]
  ScoresView bias, mask, block_mask;
  int block_queries = 1, block_keys = 1;
  int masked_queries = kMaxAttentionCount,
      masked_keys = kMaxAttentionCount;  // What all three cover.
  Dropout dropout;
  bool batch_invariant = false;  // No sequence's bits may depend on the rest of the batch.
  bool float8_weights = false;   // The weights may be rounded to float8_e4m3.

  static KS_HOST_DEVICE float ScaleAt(const FloatsView& scales, int batch, int kv_head) {
    return scales.present() ? scales.At(batch, kv_head) : 1;
  }

  // At the padded lengths, a query sees keys [KeyBegin, KeyEnd). Both rise with the query, and the
  // range may be empty or reversed.
  KS_HOST_DEVICE int KeyBegin(int query) const { return std::max(query + band.first, 0); }
  KS_HOST_DEVICE int KeyEnd(int query) const { return std::min(query + band.last + 1, +kv_len); }
  KS_HOST_DEVICE int KvHead(int q_head) const { return q_head / (q_heads / kv_heads); }

  // Whether every sequence has the padded lengths, with its keys in one piece.
  KS_HOST_DEVICE bool IsDense() const {
    return !cu_seqlens_q.present() && !seqused_q.present() && !seqused_kv.present() &&
           !kv_start.present();
  }

  // Whether a kernel has something to read or to draw for each score.
  KS_HOST_DEVICE bool HasPerScoreOptions() const {
    return alibi_slopes.present() || bias.present() || mask.present() || dropout.present();
  }

  // Whether anything but the scale and the band decides a weight.
  KS_HOST_DEVICE bool HasScoreOptions() const {
    return HasPerScoreOptions() || softcap != 0 || chunk != 0 || prefix_lens.present() ||
           kv_start.present() || block_mask.present();
  }

  // Whether the fields above "optional" say it all.
  KS_HOST_DEVICE bool IsPlain() const {
    return IsDense() && !HasScoreOptions() && !sinks.present() && !row_max.present() &&
           !IsQuantized(k.dtype);
  }
};

// Along a size of 1, an element sums the gradients of all the scores that it was added to.
struct BiasGradient {
  HeadsView view;  // Its tokens are queries, and its channels are keys.
  int batches = 0, heads = 0, queries = 0, keys = 0;

  KS_HOST_DEVICE int64_t rows() const { return int64_t{batches} * heads * queries; }
  KS_HOST_DEVICE int64_t elements() const { return rows() * keys; }
};

// `forward` has no pages and no quantised tensors, and its out and lse are inputs.
struct AttentionBackwardParams {
  AttentionParams forward;
  HeadsView dout;        // Like out.
  HeadsView dq, dk, dv;  // Like q, k and v.
  FloatsView dsinks;     // [q_heads]; present with sinks.
  BiasGradient dbias;    // No elements unless it is wanted.
};

// New token t of sequence b goes to position seqused_kv[b] + t.
struct AppendKvParams {
  HeadsView k, v;              // [batch, heads, tokens, head_dim or value_dim]
  HeadsView k_cache, v_cache;  // [batch, heads, capacity, the same], or pools
  int batch = 0, heads = 0, tokens = 0, head_dim = 0, value_dim = 0;
  int capacity = 0;
  IndexView cu_seqlens_q;  // If k and v are packed.
  IndexView seqused_kv;
  Paging paging;
  FloatsView k_scale, v_scale;  // [heads]; optional

  // The last sequence that starts at or before a packed row.
  KS_HOST_DEVICE int SequenceOfRow(int row) const {
    int sequence = 0;
    for (int end = batch; end - sequence > 1;) {
      const int middle = (sequence + end) / 2;
      (cu_seqlens_q[middle] <= row ? sequence : end) = middle;
    }
    return sequence;
  }
};

inline constexpr int kMaxMergeParts = 16;

struct MergeAttentionParams {
  int parts = 0;
  std::array<HeadsView, kMaxMergeParts> outs;  // [batch, heads, tokens, value_dim]
  std::array<HeadsView, kMaxMergeParts> lses;  // [batch, heads, tokens] float32
  HeadsView out, lse;
  int batch = 0, heads = 0, tokens = 0, value_dim = 0;
};

}  // namespace kernelserve
