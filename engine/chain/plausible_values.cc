#include "engine/chain/plausible_values.h"

#include <algorithm>
#include <cmath>

#include "engine/core/host_tensor.h"

namespace kernelserve {
namespace {

void FillIfPresent(const Tensor& tensor, double value) {
  if (tensor.present()) Fill(WithoutBroadcast(tensor), value);
}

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
int FillValues(const Attention& op) {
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
  FillPages(p.paging, p.batch, keys);
  for (const Tensor* scale : {&op.q_scale, &op.k_scale, &op.v_scale}) FillIfPresent(*scale, 0.5);
  FillIfPresent(op.alibi_slopes, 1.0 / 64);
  return keys;
}

// Running the forward pass would take too long. Instead the scores are kept near 0, where their LSE
// is known well enough that no weight overflows.
void FillValues(const AttentionBackward& op) {
  const Attention& forward = op.forward;
  FillIfPresent(forward.lse, std::log(FillValues(forward) + 1.0) + 0.5);
  const double spread = std::abs(forward.Params().scale) * std::sqrt(forward.q.shape.back());
  if (spread < 2) return;
  const Tensor q = WithoutBroadcast(forward.q);
  for (int64_t i = 0; i < q.elements(); ++i) q.Store(i, q.Load(i) / spread);
}

void FillValues(const AppendKv& op) {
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
  for (const Tensor* scale : {&op.k_scale, &op.v_scale}) FillIfPresent(*scale, 0.5);
}

void FillValues(const Sample& op) {
  const SampleParams p = op.Params();
  for (const Tensor* ids : {&op.history, &op.draft_tokens}) {
    if (!ids->present()) continue;
    for (int64_t i = 0; i < ids->elements(); ++i)
      ids->Store(i, static_cast<double>(i * 7 % p.vocabulary));
  }
  FillIfPresent(op.history_lens, p.history_width);
  FillIfPresent(op.draft_probs, 1.0 / p.vocabulary);
  // Every other token, or all: either way one is left.
  FillIfPresent(op.token_mask, op.token_mask.dtype == DType::kInt32 ? 0x55555555 : 1);
}

// Any finite values will do.
void FillValues(const auto& /*op*/) {}

}  // namespace

void FillPlausibleValues(const Op& op) {
  std::visit([](const auto& typed) { FillValues(typed); }, op);
}

}  // namespace kernelserve
