#pragma once

#include <algorithm>

#include "kernels/common/params/attention_params.h"
#include "kernels/common/params/value_error.h"

// Reading and checking the index tensors. Each Plan function reports what is wrong with one
// sequence and then returns an empty one, so that a kernel which goes on touches nothing.
namespace kernelserve {

// One sequence's share of a tensor's token dimension.
struct Rows {
  int start = 0;
  int length = 0;  // In use.
  int owned = 0;   // With the padding after them, all of which outputs must fill.
};

struct Sequence {
  Rows q, kv;
  int prefix = 0;    // 0, or past first_key and up to kv.length.
  int position = 0;  // Of query 0, among the keys.
  KeyBand band;
  int first_key = 0;  // Those before it are left padding.
  int chunk = 0;      // Keys in each, from first_key on; 0 for none.

  // The mask shows just the keys from first_key to kv.length, so there is no need to read it.
  bool mask_is_applied = false;

  // Beside the prefix, a query sees keys [KeyBegin, KeyEnd), and a key is seen by queries
  // [QueryBegin, QueryEnd). All four rise with their argument; a range may be empty or reversed.
  // Without kCut they ignore first_key and chunk, for kernels that are given neither.
  template <bool kCut = true>
  KS_HOST_DEVICE int KeyBegin(int query) const {
    return std::max(query + band.first, kCut ? ChunkBegin(query + position) : 0);
  }
  template <bool kCut = true>
  KS_HOST_DEVICE int KeyEnd(int query) const {
    const int end = std::min(query + band.last + 1, +kv.length);
    return kCut && chunk != 0 ? std::min(end, ChunkEnd(query + position)) : end;
  }
  template <bool kCut = true>
  KS_HOST_DEVICE int QueryBegin(int key) const {
    const int begin = std::max(key - band.last, 0);
    return kCut && chunk != 0 ? std::max(begin, ChunkBegin(key) - position) : begin;
  }
  template <bool kCut = true>
  KS_HOST_DEVICE int QueryEnd(int key) const {
    if (kCut && key < first_key) return 0;
    const int end = std::min(key - band.first + 1, +q.length);
    return kCut && chunk != 0 ? std::min(end, ChunkEnd(key) - position) : end;
  }

  KS_HOST_DEVICE bool InPrefix(int key) const { return key >= first_key && key < prefix; }

  // With the prefix.
  KS_HOST_DEVICE int SeenEnd(int query) const { return std::max(KeyEnd(query), +prefix); }

  // For any indices from 0 on.
  KS_HOST_DEVICE bool Sees(int query, int key) const {
    return query < q.length && (InPrefix(key) || (key >= KeyBegin(query) && key < KeyEnd(query)));
  }

  // Whether any query does, in a sequence that has one.
  KS_HOST_DEVICE bool Reaches(int key) const {
    return InPrefix(key) || (key >= KeyBegin(0) && key < KeyEnd(q.length - 1));
  }

 private:
  // Of the chunk that a position is in. One in the padding has none, and both give first_key.
  KS_HOST_DEVICE int ChunkBegin(int at) const {
    return chunk == 0 || at < first_key ? first_key : at - (at - first_key) % chunk;
  }
  KS_HOST_DEVICE int ChunkEnd(int at) const {
    return at < first_key ? first_key : ChunkBegin(at) + chunk;
  }
};

// The rows that `offsets` gives sequence `batch` of `batches`, in a tensor of `rows`. The last
// sequence owns whatever follows it.
KS_HOST_DEVICE bool PlanRows(const IndexView& offsets, int batch, int batches, int rows,
                             ValueError error, ErrorRecord& errors, Rows& planned) {
  planned = {0, rows, rows};
  if (!offsets.present()) return true;
  const int start = offsets[batch];
  const int end = offsets[batch + 1];
  if (start < 0 || (batch == 0 && start != 0)) {
    errors.Report(error, batch, start);
    return false;
  }
  if (end < start || end > rows) {
    errors.Report(error, batch + 1, end);
    return false;
  }
  planned = {start, end - start, (batch + 1 == batches ? rows : end) - start};
  return true;
}

KS_HOST_DEVICE bool PlanUse(const IndexView& used, int batch, ValueError error, ErrorRecord& errors,
                            Rows& rows) {
  const int length = used.ValueOr(batch, rows.length);
  if (length < 0 || length > rows.length) {
    errors.Report(error, batch, length);
    return false;
  }
  rows.length = length;
  return true;
}

KS_HOST_DEVICE bool IsPage(const Paging& paging, int page) {
  return page >= 0 && page < paging.pages;
}

KS_HOST_DEVICE void ReportPage(const Paging& paging, int batch, int entry, int page,
                               ErrorRecord& errors) {
  errors.Report(ValueError::kPageId, int64_t{batch} * paging.max_pages + entry, page);
}

// Whether the mask is one row of keys for each sequence, as a padding mask is. Other sequences
// could decide that, so with batch invariance it never counts as one.
KS_HOST_DEVICE bool HasMaskOfKeys(const AttentionParams& p) {
  return p.mask.present() && p.mask.head_stride == 0 && p.mask.query_stride == 0 &&
         !p.batch_invariant;
}

// The caller then checks the pages, with CheckSeenPages.
KS_HOST_DEVICE Sequence PlanSequence(const AttentionParams& p, int batch, ErrorRecord& errors) {
  Sequence s;
  if (!PlanRows(p.cu_seqlens_q, batch, p.batch, p.q_len, ValueError::kOffsetQ, errors, s.q) ||
      !PlanRows(p.cu_seqlens_kv, batch, p.batch, p.kv_len, ValueError::kOffsetKv, errors, s.kv) ||
      !PlanUse(p.seqused_q, batch, ValueError::kUsedQ, errors, s.q) ||
      !PlanUse(p.seqused_kv, batch, ValueError::kUsedKv, errors, s.kv)) {
    return {};
  }
  const int prefix = p.prefix_lens.ValueOr(batch, 0);
  const int first_key = p.kv_start.ValueOr(batch, 0);
  if (prefix < 0) {
    errors.Report(ValueError::kPrefix, batch, prefix);
  } else if (first_key < 0 || first_key > s.kv.length) {
    errors.Report(ValueError::kKvStart, batch, first_key);
  } else if (s.q.length > p.masked_queries) {
    errors.Report(ValueError::kMaskLacksQueries, batch, s.q.length);
  } else if (s.kv.length > p.masked_keys) {
    errors.Report(ValueError::kMaskLacksKeys, batch, s.kv.length);
  } else {
    s.prefix = std::min(prefix, s.kv.length);
    if (s.prefix <= first_key) s.prefix = 0;
    s.first_key = first_key;
    s.chunk = p.chunk;
    s.position = p.reach.Position(s.q.length, s.kv.length);
    s.band = p.reach.Band(s.q.length, s.kv.length);
    return s;
  }
  return {};
}

}  // namespace kernelserve
