// The gradients of attention, in passes that each recompute the weights from the LSE.
//
// Queries  One task sums dq^T for up to 64 rows over the keys they see, as the forward pass sums
//          out^T. It first leaves each row's QueryStats in the workspace.
// Keys     One task sums dk and dv for up to 64 keys over the rows that see them, which takes in
//          all the query heads that share them.
// Sinks    One task sums a head's dsinks from the stats.
// Bias     One task sums up to 64 columns of dbias, over all the sequences and heads that share
// them. Order    Each result has one owner and a fixed order of sums, so the bits do not depend on
// the
//          threads. The price is seven products for each pair of tiles, not five.
// Scores   Doubles until the LSE is subtracted. The scale multiplies dq and dk last.
// Scratch  The stats of each row, and for each thread 288 * (D + Dv) floats and 72 KiB. With
//          dbias, a copy of it in float32.
#include "kernels/cpu/attention_backward.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "kernels/common/params/query_stats.h"
#include "kernels/cpu/head_rows.h"
#include "kernels/cpu/query_tile.h"
#include "kernels/cpu/row_scores.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/simd/target.h"
#include "kernels/cpu/tiling.h"

namespace kernelserve {
namespace {

constexpr int64_t kTileFloats = kTileRows * kTileKeys;

// One thread's blocks for one of the two products, q with k or dout with v.
struct Side {
  static int64_t Floats(int channels) {
    return (3 * kTileRows + kTileKeys) * RoundUp(channels, kVectorFloats) + kTileFloats;
  }

  Side(int channels, float* scratch)
      : channels(channels),
        stride(RoundUp(channels, kVectorFloats)),
        rows(scratch),
        columns(rows + kTileRows * stride),
        sums(columns + kTileRows * stride),
        staging(sums + kTileRows * stride),
        pairs(staging + int64_t{kTileKeys} * stride) {}

  void LoadRows(const QueryTile& tile, const HeadsView& view) const {
    tile.Load(view, channels, rows, stride, columns);
  }

  // Sets `pairs` to the dot products of `count` keys with the loaded rows.
  void Pair(int count, int lanes) const {
    Multiply({.a = keys,
              .a_row_stride = channels,
              .b = columns,
              .b_stride = lanes,
              .c = pairs,
              .c_stride = lanes,
              .rows = count,
              .depth = channels,
              .columns = lanes});
  }

  // Adds weights[count, lanes] @ rows to the sums of `count` keys.
  void AddToKeys(const float* weights, const QueryTile& tile, int count) const {
    Multiply({.a = weights,
              .a_row_stride = tile.lanes(),
              .b = rows,
              .b_stride = stride,
              .c = sums,
              .c_stride = stride,
              .rows = count,
              .depth = tile.rows(),
              .columns = stride,
              .accumulate = true});
  }

  int channels;
  int stride;                   // channels, rounded up to whole vectors.
  float* rows;                  // [rows, stride]
  float* columns;               // [channels, lanes]
  float* sums;                  // dq^T [channels, lanes], or dk or dv [keys, stride]
  float* staging;               // [keys, channels]
  float* pairs;                 // [keys, lanes]
  const float* keys = nullptr;  // [keys, channels], in staging or in the tensor.
};

struct Plan {
  Plan(const AttentionParams& p, const ThreadPool& pool)
      : queries(Tiling::OfQueries(p)),
        keys(Tiling::OfKeys(p)),
        threads(pool.ThreadsFor(std::max(queries.tiles(), keys.tiles()), 2 * EstimateFlops(p))),
        scratch_floats(Side::Floats(p.head_dim) + Side::Floats(p.value_dim) + kTileFloats),
        rows(int64_t{p.cu_seqlens_q.present() ? 1 : p.batch} * p.q_heads * p.q_len) {}

  Tiling queries, keys;
  int threads;
  int64_t scratch_floats;  // For each thread.
  int64_t rows;
};

// One task of the pass over queries or of the pass over keys.
class GradientTask {
 public:
  GradientTask(const AttentionBackwardParams& params, QueryStats* stats, const Tiling::Tile& place,
               float* scratch)
      : params_(params),
        p_(params.forward),
        stats_(stats),
        place_(place),
        head_(p_, CheckedSequence(p_, place.batch), place.batch,
              place.kv_head * (p_.q_heads / p_.kv_heads)),
        weights_(scratch),
        qk_(p_.head_dim, weights_ + kTileFloats),
        dout_v_(p_.value_dim, qk_.rows + Side::Floats(p_.head_dim)) {}

  void SumOverKeys() {
    const QueryTile tile(p_, head_.sequence, place_);
    if (tile.rows() > 0) {
      LoadRows(tile);
      StoreStats(tile);
      SumCoarseRows(tile);
      std::fill_n(qk_.sums, tile.lanes() * p_.head_dim, 0.0F);
      tile.ForEachKeySpan([&](KeySpan keys) { AddToQueries(tile, keys); });
    }
    std::array<float, kTileRows> factors = {};
    for (int row = 0; row < tile.rows(); ++row) factors[row] = row_sees_[row] ? p_.scale : 0;
    tile.Store(qk_.sums, factors.data(), params_.dq, p_.head_dim, qk_.staging);
  }

  void SumOverQueries() {
    const KeySpan used = UsedKeys();
    const int owned = std::min<int>(head_.sequence.kv.owned - used.first, kTileRows);
    if (used.count > 0) AddToKeys(used);
    for (int i = 0; i < owned; ++i) {
      StoreKey(qk_, i, p_.scale, params_.dk);
      StoreKey(dout_v_, i, 1, params_.dv);
    }
  }

  // `sums` is laid out like a dense dbias.
  void AddToBias(float* sums) {
    const BiasGradient& dbias = params_.dbias;
    const auto within = [](int index, int size) { return size == 1 ? 0 : index; };
    const KeySpan keys = UsedKeys();
    if (keys.count == 0) return;
    is_after_softcap_ = true;
    ForEachTileThatSees(keys, [&](const QueryTile& tile) {
      for (int row = 0; row < tile.rows(); ++row) {
        const int64_t plane = int64_t{within(place_.batch, dbias.batches)} * dbias.heads +
                              within(tile.head(row).head, dbias.heads);
        float* const to =
            sums + (plane * dbias.queries + within(tile.query(row), dbias.queries)) * dbias.keys;
        for (int i = 0; i < keys.count; ++i)
          to[within(keys.first + i, dbias.keys)] += qk_.pairs[i * tile.lanes() + row];
      }
    });
  }

 private:
  KeySpan UsedKeys() const {
    const auto first = static_cast<int>(place_.first_row);
    return {first, std::clamp<int>(head_.sequence.kv.length - first, 0, kTileRows)};
  }

  void LoadRows(const QueryTile& tile) const {
    qk_.LoadRows(tile, p_.q);
    dout_v_.LoadRows(tile, params_.dout);
  }

  void LoadKeySpan(KeySpan keys) {
    qk_.keys = LoadKeys(head_, p_.k, keys, p_.head_dim, qk_.staging);
    dout_v_.keys = LoadKeys(head_, p_.v, keys, p_.value_dim, dout_v_.staging);
  }

  // Delta is by the same product as dot(dout, v), so that the two cancel exactly where out is one
  // key's v.
  void StoreStats(const QueryTile& tile) {
    for (int row = 0; row < tile.rows(); ++row) {
      LoadRow(p_.out, tile.head(row).QueryRow(p_.out, tile.query(row)), p_.value_dim,
              dout_v_.staging + int64_t{row} * p_.value_dim);
    }
    dout_v_.keys = dout_v_.staging;
    dout_v_.Pair(tile.rows(), tile.lanes());
    for (int row = 0; row < tile.rows(); ++row) {
      StatsOf(tile.head(row), stats_)[tile.query(row)] =
          QueryStats::Of(GivenLse(tile, row), dout_v_.pairs[row * tile.lanes() + row]);
    }
  }

  float GivenLse(const QueryTile& tile, int row) const {
    return p_.lse.FloatAt(tile.head(row).QueryRow(p_.lse, tile.query(row)));
  }

  void SumCoarseRows(const QueryTile& tile) {
    std::array<int, kTileRows> coarse;
    int count = 0;
    for (int row = 0; row < tile.rows(); ++row) {
      if (IsCoarse(GivenLse(tile, row))) coarse[count++] = row;
    }
    if (count == 0) return;
    const std::span rows(coarse.data(), count);
    std::array<WeightSum, kTileRows> sums;
    tile.ForEachKeySpan([&](KeySpan keys) {
      qk_.keys = LoadKeys(head_, p_.k, keys, p_.head_dim, qk_.staging);
      qk_.Pair(keys.count, tile.lanes());
      for (const int row : rows) {
        const RowScores scores(tile.head(row), tile.query(row), keys, qk_.pairs + row,
                               tile.lanes());
        for (int i = 0; i < keys.count; ++i) sums[row].Add(scores.values[i]);
      }
    });
    for (const int row : rows) {
      sums[row].Add(tile.head(row).Sink());
      sums[row].Replace<double>(StatsOf(tile.head(row), stats_)[tile.query(row)]);
    }
  }

  void AddToQueries(const QueryTile& tile, KeySpan keys) {
    LoadKeySpan(keys);
    Differentiate(tile, keys);
    Multiply({.a = qk_.keys,
              .a_row_stride = 1,
              .a_depth_stride = p_.head_dim,
              .b = qk_.pairs,
              .b_stride = tile.lanes(),
              .c = qk_.sums,
              .c_stride = tile.lanes(),
              .rows = p_.head_dim,
              .depth = keys.count,
              .columns = tile.lanes(),
              .accumulate = true});
  }

  void AddToKeys(KeySpan keys) {
    for (const Side* side : {&qk_, &dout_v_}) {
      std::fill_n(side->sums, keys.count * side->stride, 0.0F);
      std::fill_n(side->rows, kTileRows * side->stride, 0.0F);  // For the padding of each row.
    }
    ForEachTileThatSees(keys, [&](const QueryTile& tile) {
      qk_.AddToKeys(qk_.pairs, tile, keys.count);
      dout_v_.AddToKeys(weights_, tile, keys.count);
    });
  }

  // Calls visit(tile) after Differentiate.
  template <typename Visit>
  void ForEachTileThatSees(KeySpan keys, const Visit& visit) {
    LoadKeySpan(keys);
    const Sequence& sequence = head_.sequence;
    const bool in_prefix = keys.first < sequence.prefix;
    const int64_t group = p_.q_heads / p_.kv_heads;
    const int64_t begin = group * (in_prefix ? 0 : sequence.QueryBegin(keys.first));
    const int64_t end = group * (in_prefix ? sequence.q.length : sequence.QueryEnd(keys.end() - 1));
    // Whole tiles of rows line up with the blocks of a block mask.
    for (int64_t row = begin / kTileRows * kTileRows; begin < end && row < end; row += kTileRows) {
      const QueryTile tile(p_, sequence, {place_.batch, place_.kv_head, row});
      if (tile.WithoutOffBlocks(keys).count == 0) continue;
      LoadRows(tile);
      Differentiate(tile, keys);
      visit(tile);
    }
  }

  // Leaves P * Z in weights_ and dS in qk_.pairs. Both are exactly 0 for a hidden pair.
  void Differentiate(const QueryTile& tile, KeySpan keys) {
    const int lanes = tile.lanes();
    qk_.Pair(keys.count, lanes);
    dout_v_.Pair(keys.count, lanes);
    if (tile.rows() < lanes) std::fill_n(weights_, keys.count * lanes, -kInf);
    for (int row = 0; row < tile.rows(); ++row) PrepareRow(tile, row, keys);
    Exponentiate(weights_, keys.count * lanes);
    for (int i = 0; i < keys.count * lanes; ++i) {
      qk_.pairs[i] *= weights_[i];
      weights_[i] *= dout_v_.pairs[i];
    }
  }

  // Sets the row's ln P in weights_, dS / P in qk_.pairs, and Z in dout_v_.pairs.
  void PrepareRow(const QueryTile& tile, int row, KeySpan keys) {
    const AttentionHead head = tile.head(row);
    const int query = tile.query(row);
    const int lanes = tile.lanes();
    const RowScores scores(head, query, keys, qk_.pairs + row, lanes);
    const auto kept = DropoutFactors(head, query, keys);
    const QueryStats stats = StatsOf(head, stats_)[query];
    for (int i = 0, at = row; i < keys.count; ++i, at += lanes) {
      if (scores.values[i] == -kInf || stats.lse == kInf) {
        weights_[at] = -kInf;
        qk_.pairs[at] = 0;
      } else {
        const float slope = p_.softcap != 0 && !is_after_softcap_ ? scores.softcap_slopes[i] : 1;
        weights_[at] = std::min(static_cast<float>(scores.values[i] - stats.peak - stats.lse),
                                kLargestExponent);
        qk_.pairs[at] = (kept[i] * dout_v_.pairs[at] - stats.delta) * slope;
        row_sees_[row] = key_is_seen_[i] = true;
      }
      dout_v_.pairs[at] = kept[i];
    }
  }

  void StoreKey(const Side& side, int index, float factor, const HeadsView& view) const {
    float* values = side.sums + int64_t{index} * side.stride;
    for (int d = 0; d < side.channels; ++d)
      values[d] = key_is_seen_[index] ? factor * values[d] : 0;
    StoreRow(values, side.channels, view,
             head_.KeyRow(view, static_cast<int>(place_.first_row) + index));
  }

  const AttentionBackwardParams& params_;
  const AttentionParams& p_;
  QueryStats* stats_;
  Tiling::Tile place_;
  AttentionHead head_;  // The first that shares the KV head.
  float* weights_;      // [keys, lanes]
  Side qk_, dout_v_;
  bool is_after_softcap_ = false;  // Whether dS is of the scores that the bias is added to.

  // A row that takes part in no pair gets 0, even beside a NaN. Each pass reads one of these.
  std::array<bool, kTileRows> row_sees_ = {};
  std::array<bool, kTileKeys> key_is_seen_ = {};
};

float SinkGradient(const AttentionParams& p, QueryStats* stats, int q_head) {
  double sum = 0;
  for (int batch = 0; batch < p.batch; ++batch) {
    const AttentionHead head(p, CheckedSequence(p, batch), batch, q_head);
    for (int query = 0; query < head.sequence.q.length; ++query) {
      const QueryStats& own = StatsOf(head, stats)[query];
      if (own.lse != kInf) sum -= std::exp(head.Sink() - own.peak - own.lse) * own.delta;
    }
  }
  return static_cast<float>(sum);
}

// One of `size` along an axis that dbias has, or all `count` along one where it broadcasts.
std::pair<int, int> SharedRange(int64_t index, int size, int count) {
  if (size == 1) return {0, count};
  return {static_cast<int>(index), static_cast<int>(index) + 1};
}

// Tasks go by batch, KV head and tile of keys, as far as dbias has them.
void SumBiasGradient(const AttentionBackwardParams& params, QueryStats* stats, float* sums,
                     ThreadPool& pool, const Plan& plan, float* scratch) {
  const AttentionParams& p = params.forward;
  const BiasGradient& dbias = params.dbias;
  const int kv_heads = dbias.heads == 1 ? 1 : p.kv_heads;
  const int tiles = CeilDiv<int>(dbias.keys, kTileRows);
  std::fill_n(sums, dbias.elements(), 0.0F);
  pool.Run(int64_t{dbias.batches} * kv_heads * tiles, plan.threads, [&](int64_t task, int thread) {
    const auto batches = SharedRange(task / tiles / kv_heads, dbias.batches, p.batch);
    const auto heads = SharedRange(task / tiles % kv_heads, dbias.heads, p.kv_heads);
    for (int batch = batches.first; batch < batches.second; ++batch) {
      const auto own = SharedRange(task % tiles, dbias.keys,
                                   CeilDiv<int>(CheckedSequence(p, batch).kv.length, kTileRows));
      for (int head = heads.first; head < heads.second; ++head) {
        for (int tile = own.first; tile < own.second; ++tile) {
          GradientTask(params, stats, {batch, head, tile * kTileRows},
                       scratch + thread * plan.scratch_floats)
              .AddToBias(sums);
        }
      }
    }
  });
  pool.Run(dbias.rows(), plan.threads, [&](int64_t row, int /*thread*/) {
    const int64_t plane = row / dbias.queries;
    StoreRow(sums + row * dbias.keys, dbias.keys, dbias.view,
             dbias.view.Offset(plane / dbias.heads, plane % dbias.heads, row % dbias.queries));
  });
}

}  // namespace

int64_t CpuWorkspaceBytes(const AttentionBackwardParams& params, const ThreadPool& pool) {
  const Plan plan(params.forward, pool);
  return (plan.threads * plan.scratch_floats + params.dbias.elements()) * int64_t{sizeof(float)} +
         plan.rows * int64_t{sizeof(QueryStats)};
}

void RunOnCpu(const AttentionBackwardParams& params, ThreadPool& pool, void* workspace,
              ErrorRecord& errors) {
  const AttentionParams& p = params.forward;
  if (!CheckSequences(p, errors)) return;
  const Plan plan(p, pool);
  const auto scratch = [&](int thread) {
    return static_cast<float*>(workspace) + thread * plan.scratch_floats;
  };
  auto* const stats = reinterpret_cast<QueryStats*>(scratch(plan.threads));

  pool.Run(plan.queries.tiles(), plan.threads, [&](int64_t task, int thread) {
    GradientTask(params, stats, plan.queries.LastFirst(task), scratch(thread)).SumOverKeys();
  });
  pool.Run(plan.keys.tiles(), plan.threads, [&](int64_t task, int thread) {
    GradientTask(params, stats, plan.keys[task], scratch(thread)).SumOverQueries();
  });
  if (params.dbias.elements() > 0)
    SumBiasGradient(params, stats, reinterpret_cast<float*>(stats + plan.rows), pool, plan,
                    scratch(0));
  if (!params.dsinks.present()) return;
  pool.Run(p.q_heads, plan.threads, [&](int64_t head, int /*thread*/) {
    params.dsinks[head] = SinkGradient(p, stats, static_cast<int>(head));
  });
}

}  // namespace kernelserve
