#pragma once

// Checking attention's page table. An entry must name a page only if some query sees one of its
// keys, so a caller may free the pages that a window has left behind.
#include <algorithm>

#include "kernels/common/params/attention_head.h"

namespace kernelserve {

// For a key that is in use.
KS_HOST_DEVICE bool AnyQuerySees(const AttentionHead& head, int key) {
  const AttentionParams& p = head.p;
  const Sequence& s = head.sequence;
  const int end = s.InPrefix(key) ? s.q.length : s.QueryEnd(key);
  for (int query = s.InPrefix(key) ? 0 : s.QueryBegin(key); query < end;) {
    if (p.block_mask.present() && !head.BlockIsOn(query / p.block_queries, key / p.block_keys)) {
      query = RoundUp(query + 1, p.block_queries);
    } else if (head.Visible(query++, key)) {
      return true;
    } else if (p.mask.query_stride == 0) {
      break;
    }
  }
  return false;
}

KS_HOST_DEVICE bool AnyHeadSeesPage(const AttentionParams& p, const Sequence& s, int batch,
                                    int entry) {
  const int heads = p.mask.head_stride == 0 && p.block_mask.head_stride == 0 ? 1 : p.q_heads;
  const int first = entry * p.paging.page_size;
  const int end = std::min(first + p.paging.page_size, +s.kv.length);
  for (int head = 0; head < heads; ++head) {
    for (int key = first; key < end; ++key) {
      if (AnyQuerySees({p, s, batch, head}, key)) return true;
    }
  }
  return false;
}

// Checks every `step`-th entry from the `first` on, so that threads can share the work.
KS_HOST_DEVICE bool CheckSeenPages(const AttentionParams& p, const Sequence& s, int batch,
                                   ErrorRecord& errors, int first = 0, int step = 1) {
  const Paging& paging = p.paging;
  if (!paging.present() || s.q.length == 0) return true;
  const int begin = s.prefix > 0 ? s.first_key : s.KeyBegin(0);
  const int end = std::max(s.KeyEnd(s.q.length - 1), +s.prefix);
  if (begin >= end) return true;
  for (int entry = begin / paging.page_size + first; entry <= (end - 1) / paging.page_size;
       entry += step) {
    const int page = paging.block_table.At(batch, entry);
    if (IsPage(paging, page) || !AnyHeadSeesPage(p, s, batch, entry)) continue;
    ReportPage(paging, batch, entry, page, errors);
    return false;
  }
  return true;
}

}  // namespace kernelserve
