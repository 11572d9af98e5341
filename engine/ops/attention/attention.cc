#include "engine/ops/attention/attention.h"

#include <algorithm>
#include <cmath>

namespace kernelserve {
namespace {

// The sum of clamp(i + shift, 0, kv_len) over the queries i.
double SumOfBounds(double shift, double q_len, double kv_len) {
  const auto below = [kv_len](double end) {  // The sum of clamp(x, 0, kv_len) over x < end.
    const double rising = std::clamp(end, 0.0, kv_len);
    return rising * (rising - 1) / 2 + std::max(end - kv_len, 0.0) * kv_len;
  };
  return below(shift + q_len) - below(shift);
}

double FlopsPerPair(const AttentionParams& p) {
  return 2.0 * p.q_heads * (p.head_dim + p.value_dim);
}

Reach ReachOf(const Attention& op) {
  const auto side = [](int64_t keys) {
    return static_cast<int>(keys == Window::kUnbounded
                                ? Reach::kUnbounded
                                : std::min<int64_t>(keys, Reach::kUnbounded));
  };
  return {side(op.window.left), op.causal ? 0 : side(op.window.right), op.align == Align::kTopLeft};
}

// Also narrows the lengths that the params say all masks cover. `block` is null for a mask whose
// elements are single scores, and which broadcasts along queries and keys too.
ScoresView ScoresViewOf(const Tensor& tensor, const BlockSize* block, AttentionParams& params) {
  if (!tensor.present()) return {};
  Dims shape(4 - tensor.rank(), 1);
  shape.insert(shape.end(), tensor.shape.begin(), tensor.shape.end());
  const auto stride = [&](int axis) {
    return shape[axis] == 1 ? 0 : tensor.strides[axis - 4 + tensor.rank()];
  };
  const auto narrow = [&](int& covered, int axis, int64_t step) {
    if (block == nullptr && shape[axis] == 1) return;
    covered = static_cast<int>(
        std::min<int64_t>(covered, std::min<int64_t>(shape[axis], covered) * step));
  };
  narrow(params.masked_queries, 2, block != nullptr ? block->queries : 1);
  narrow(params.masked_keys, 3, block != nullptr ? block->keys : 1);
  return {tensor.data, tensor.dtype, stride(0), stride(1), stride(2), stride(3)};
}

}  // namespace

double Attention::Flops() const {
  const AttentionParams p = Params();
  const int sequences = std::max(p.batch, 1);
  const int q_len = cu_seqlens_q.present() ? CeilDiv(p.q_len, sequences) : p.q_len;
  const int kv_len = cu_seqlens_kv.present() ? CeilDiv(p.kv_len, sequences) : p.kv_len;
  const KeyBand band = p.reach.Band(q_len, kv_len);
  double pairs = SumOfBounds(band.last + 1, q_len, kv_len) - SumOfBounds(band.first, q_len, kv_len);
  if (p.chunk > 0) pairs = std::min(pairs, q_len * (causal ? (p.chunk + 1) / 2.0 : p.chunk));
  return p.batch * pairs * FlopsPerPair(p);
}

double Attention::WorstCaseFlops() const {
  const AttentionParams p = Params();
  if (p.IsDense() && !prefix_lens.present() && chunk == 0) return Flops();
  const double queries = static_cast<double>(p.q_len) * (cu_seqlens_q.present() ? 1 : p.batch);
  return queries * p.kv_len * FlopsPerPair(p);
}

AttentionParams Attention::Params() const {
  const Axes q_axes = AxesOf(layout);
  const Axes kv = kv_axes();
  const BlockSize blocks = block();
  const Paging paging = PagingOf(block_table, k, kv);
  AttentionParams params{
      .q = HeadsViewOf(q, q_axes),
      .k = HeadsViewOf(k, kv),
      .v = HeadsViewOf(v, kv),
      .out = HeadsViewOf(out, q_axes),
      .lse = StatsViewOf(lse),
      .row_max = StatsViewOf(row_max),
      .row_sum = StatsViewOf(row_sum),
      .batch = static_cast<int>(batch()),
      .q_heads = static_cast<int>(q.shape[q_axes.head]),
      .kv_heads = static_cast<int>(k.shape[kv.head]),
      .q_len = static_cast<int>(q.shape[q_axes.token]),
      .head_dim = static_cast<int>(q.shape.back()),
      .value_dim = static_cast<int>(kv.Channels(v)),
      .kv_len = paging.present() ? Capacity(paging) : static_cast<int>(k.shape[kv.token]),
      .scale = scale.value_or(static_cast<float>(1 / std::sqrt(q.shape.back()))),
      .reach = ReachOf(*this),
      .chunk = static_cast<int>(std::min<int64_t>(chunk, Reach::kUnbounded)),
      .cu_seqlens_q = TableViewOf<int32_t>(cu_seqlens_q),
      .cu_seqlens_kv = TableViewOf<int32_t>(cu_seqlens_kv),
      .seqused_q = TableViewOf<int32_t>(seqused_q),
      .seqused_kv = TableViewOf<int32_t>(seqused_kv),
      .prefix_lens = TableViewOf<int32_t>(prefix_lens),
      .kv_start = TableViewOf<int32_t>(kv_start),
      .paging = paging,
      .q_scale = TableViewOf<float>(q_scale),
      .k_scale = TableViewOf<float>(k_scale),
      .v_scale = TableViewOf<float>(v_scale),
      .softcap = softcap,
      .alibi_slopes = TableViewOf<float>(alibi_slopes),
      .sinks = TableViewOf<float>(sinks),
      .block_queries = static_cast<int>(blocks.queries),
      .block_keys = static_cast<int>(blocks.keys),
      .dropout = {seed.value_or(0), static_cast<uint32_t>(dropout * 0x1p32), 1 / (1 - dropout),
                  static_cast<const uint64_t*>(seeds.data)},
      .batch_invariant = batch_invariant,
      .float8_weights = float8_weights};
  params.band = params.reach.Band(params.q_len, params.kv_len);
  params.bias = ScoresViewOf(bias, nullptr, params);
  params.mask = ScoresViewOf(mask, nullptr, params);
  params.block_mask = ScoresViewOf(block_mask, &blocks, params);
  return params;
}

}  // namespace kernelserve
