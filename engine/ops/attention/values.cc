// The values of the attention family's index tensors: which are bad, and made-up ones that are not.
#include <algorithm>
#include <cmath>

#include "engine/core/host_tensor.h"
#include "engine/ops/attention/attention_backward.h"
#include "engine/ops/attention/rope.h"
#include "kernels/common/params/append_check.h"
#include "kernels/common/params/seen_pages.h"

namespace kernelserve {
namespace {

// 0, step, 2 * step and so on.
void FillOffsets(const Tensor& offsets, int64_t step) {
  if (!offsets.present()) return;
  for (int64_t i = 0; i < offsets.elements(); ++i) offsets.Store(i, static_cast<double>(i * step));
}

// Each sequence's `tokens` get pages of their own, as far as the pool goes.
void FillPages(const Paging& paging, int batch, int tokens) {
  if (!paging.present()) return;
  const int needed = CeilDiv(tokens, paging.page_size);
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    for (int entry = 0; entry < needed; ++entry) {
      paging.block_table.At(sequence, entry) =
          static_cast<int32_t>((sequence * needed + entry) % paging.pages);
    }
  }
}

// Returns the keys in each sequence.
int FillSequences(const Attention& op) {
  const AttentionParams p = op.Params();
  const int batch = std::max(p.batch, 1);
  const int queries = std::min(p.q_len / (op.cu_seqlens_q.present() ? batch : 1), p.masked_queries);
  int keys = std::min(p.kv_len / (op.cu_seqlens_kv.present() ? batch : 1), p.masked_keys);
  if (p.paging.present() && p.paging.pages == 0) keys = 0;
  FillOffsets(op.cu_seqlens_q, queries);
  FillOffsets(op.cu_seqlens_kv, keys);
  FillIfPresent(op.seqused_q, queries);
  FillIfPresent(op.seqused_kv, keys);
  FillIfPresent(op.prefix_lens, std::floor(keys / 4.0));
  FillIfPresent(op.kv_start, std::floor(keys / 8.0));
  FillPages(p.paging, p.batch, keys);
  for (const Tensor* scale : {&op.q_scale, &op.k_scale, &op.v_scale}) FillIfPresent(*scale, 0.5);
  FillIfPresent(op.alibi_slopes, 1.0 / 64);
  return keys;
}

}  // namespace

void CheckValues(const Attention& op, ErrorRecord& errors) {
  const AttentionParams p = op.Params();
  for (int batch = 0; batch < p.batch; ++batch) {
    CheckSeenPages(p, PlanSequence(p, batch, errors), batch, errors);
  }
}

void CheckValues(const AttentionBackward& op, ErrorRecord& errors) {
  CheckValues(op.forward, errors);
}

void CheckValues(const AppendKv& op, ErrorRecord& errors) { CheckAppend(op.Params(), errors); }

void CheckValues(const Rope& op, ErrorRecord& errors) {
  op.Params().CheckPositions(0, 1, errors);
  if (op.appends()) CheckValues(op.append, errors);
}

void MakePlausible(const Attention& op) { FillSequences(op); }

// Running the forward pass would take too long. Instead the scores are kept near 0, where their LSE
// is known well enough that no weight overflows.
void MakePlausible(const AttentionBackward& op) {
  const Attention& forward = op.forward;
  FillIfPresent(forward.lse, std::log(FillSequences(forward) + 1.0) + 0.5);
  const double spread = std::abs(forward.Params().scale) * std::sqrt(forward.q.shape.back());
  if (spread < 2) return;
  const Tensor q = WithoutBroadcast(forward.q);
  for (int64_t i = 0; i < q.elements(); ++i) q.Store(i, q.Load(i) / spread);
}

void MakePlausible(const AppendKv& op) {
  const AppendKvParams p = op.Params();
  int tokens = p.tokens;
  if (op.cu_seqlens_q.present() && p.batch > 0) {
    tokens = std::min(tokens / p.batch, p.capacity);
    if (p.paging.present()) {
      tokens = static_cast<int>(
          std::min<int64_t>(tokens, int64_t{p.paging.pages} / p.batch * p.paging.page_size));
    }
  }
  FillOffsets(op.cu_seqlens_q, tokens);
  FillIfPresent(op.seqused_kv, 0);
  if (p.paging.pages > 0) FillPages(p.paging, p.batch, std::min(tokens, p.capacity));
  // Sequences that had to share a page take turns in it, since no two tokens may share a slot.
  for (int sequence = p.paging.pages; p.paging.pages > 0 && sequence < p.batch; ++sequence)
    p.seqused_kv[sequence] = sequence / p.paging.pages * tokens;
  for (const Tensor* scale : {&op.k_scale, &op.v_scale}) FillIfPresent(*scale, 0.5);
}

void MakePlausible(const Rope& op) {
  FillEach(op.positions, [rows = op.cos.present() ? std::max<int64_t>(op.cos.shape[0], 1)
                                                  : 4096](int64_t i) { return i % rows; });
  if (op.appends()) MakePlausible(op.append);
}

bool HasRoomForTokens(const AppendKv& op) {
  if (op.cu_seqlens_q.present()) return true;
  const AppendKvParams p = op.Params();
  if (p.tokens > p.capacity) return false;
  if (!p.paging.present() || p.tokens == 0) return true;
  const int64_t pages = p.paging.pages;
  return p.batch <= (p.tokens <= p.paging.page_size
                         ? pages * (p.paging.page_size / p.tokens)
                         : pages / CeilDiv(p.tokens, p.paging.page_size));
}

}  // namespace kernelserve
