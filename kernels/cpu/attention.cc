// Attention with an online softmax. One task computes up to 64 rows that share a KV head.
//
// Rows     A row is one query of one head. A KV head's query heads stand side by side, so keys are
//          read once for all of them, and a single query still fills vectors.
// Lanes    Rows lie across the vector lanes: the task holds q^T, scores^T and out^T. The softmax
//          then needs no sums across lanes, and k and v need no transposing.
// Keys     The keys that any of the rows sees pass in tiles of 96, gathered from their pages and
//          widened to float32. Blocks that are off for all the rows are stepped over.
// Scale    Its sign goes into q, and its size is applied after the maximum is subtracted. Softcap,
//          ALiBi and bias need it first, so with them a score is a double until that subtraction.
// Scratch  64 * (D + Dv) + 96 * max(D, Dv) floats and a 24 KiB tile of scores, for each thread.
#include "kernels/cpu/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/head_rows.h"
#include "kernels/cpu/query_tile.h"
#include "kernels/cpu/row_scores.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/tiling.h"

namespace kernelserve {
namespace {

struct Plan {
  Plan(const AttentionParams& p, const ThreadPool& pool)
      : tiling(Tiling::OfQueries(p)),
        threads(pool.ThreadsFor(tiling.tiles(), EstimateFlops(p))),
        scratch_floats(kTileRows * (p.head_dim + p.value_dim + kTileKeys) +
                       int64_t{kTileKeys} * std::max(p.head_dim, p.value_dim)) {}

  Tiling tiling;
  int threads;
  int64_t scratch_floats;  // For each thread.
};

// Whether the scale must be applied before the softmax. With q_scale and k_scale in it, it may
// also be beyond the range of a float.
bool NeedsDoubles(const AttentionParams& p, double scale) {
  return p.softcap != 0 || p.alibi_slopes.present() || p.bias.present() ||
         (scale != 0 && !std::isnormal(static_cast<float>(scale)));
}

class RowTask {
 public:
  RowTask(const AttentionParams& params, const QueryTile& tile, float* scratch)
      : p_(params),
        tile_(tile),
        lanes_(tile.lanes()),
        scale_(tile.head(0).ScoreScale()),
        in_doubles_(NeedsDoubles(p_, scale_)),
        q_(scratch),
        out_(q_ + kTileRows * p_.head_dim),
        scores_(out_ + kTileRows * p_.value_dim),
        staging_(scores_ + kTileRows * kTileKeys) {
    max_.fill(-kInf);
    double_max_.fill(-kInf);
  }

  void Compute() {
    if (tile_.rows() > 0) {
      LoadQueries();
      std::fill_n(out_, lanes_ * p_.value_dim, 0.0F);
      tile_.ForEachKeySpan([this](KeySpan keys) { Attend(keys); });
    }
    StoreResults();
  }

 private:
  // What is left for the softmax to apply. A scale of 0 is all in the sign, since it would turn a
  // hidden key's -inf into NaN.
  float ScaleSize() const {
    return in_doubles_ || scale_ == 0 ? 1 : static_cast<float>(std::abs(scale_));
  }

  void LoadQueries() {
    tile_.Load(p_.q, p_.head_dim, staging_, p_.head_dim, q_);
    if (in_doubles_ || scale_ > 0) return;
    rescale_.fill(scale_ == 0 ? 0 : -1);
    ScaleColumns(q_, p_.head_dim, lanes_, rescale_.data());
  }

  void Attend(KeySpan keys) {
    const AttentionHead head = tile_.head(0);
    Multiply({.a = LoadKeys(head, p_.k, keys, p_.head_dim, staging_),
              .a_row_stride = p_.head_dim,
              .b = q_,
              .b_stride = lanes_,
              .c = scores_,
              .c_stride = lanes_,
              .rows = keys.count,
              .depth = p_.head_dim,
              .columns = lanes_});
    if (in_doubles_) {
      for (int row = 0; row < tile_.rows(); ++row) ScoreInDoubles(row, keys);
    } else if (!tile_.SeesAll(keys)) {
      for (int row = 0; row < tile_.rows(); ++row) {
        HideKeys(tile_.head(row), tile_.query(row), keys, scores_ + row, lanes_);
      }
    }
    AdvanceSoftmax({.scores = scores_,
                    .rows = keys.count,
                    .columns = lanes_,
                    .scale = ScaleSize(),
                    .max = max_.data(),
                    .sum = sum_.data(),
                    .rescale = rescale_.data()});
    if (p_.dropout.present()) Drop(keys);
    ScaleColumns(out_, p_.value_dim, lanes_, rescale_.data());
    Multiply({.a = LoadKeys(head, p_.v, keys, p_.value_dim, staging_),
              .a_row_stride = 1,
              .a_depth_stride = p_.value_dim,
              .b = scores_,
              .b_stride = lanes_,
              .c = out_,
              .c_stride = lanes_,
              .rows = p_.value_dim,
              .depth = keys.count,
              .columns = lanes_,
              .accumulate = true});
  }

  // Hands the softmax the row's scores and its old maximum, both less the new maximum.
  void ScoreInDoubles(int row, KeySpan keys) {
    const RowScores scores(tile_.head(row), tile_.query(row), keys, scores_ + row, lanes_);
    double max = double_max_[row];
    for (int i = 0; i < keys.count; ++i) max = std::max(max, scores.values[i]);
    const double shift = max == -kInf ? 0 : max;
    for (int i = 0; i < keys.count; ++i) {
      scores_[i * lanes_ + row] = static_cast<float>(scores.values[i] - shift);
    }
    max_[row] = static_cast<float>(double_max_[row] - shift);
    double_max_[row] = max;
  }

  void Drop(KeySpan keys) {
    for (int row = 0; row < tile_.rows(); ++row) {
      const auto factors = DropoutFactors(tile_.head(row), tile_.query(row), keys);
      for (int i = 0; i < keys.count; ++i) scores_[i * lanes_ + row] *= factors[i];
    }
  }

  void StoreResults() {
    for (int row = 0; row < tile_.owned(); ++row) {
      const bool used = row < tile_.rows();  // Padding may share a spare lane, with its sum.
      const double max = in_doubles_ || !used ? double_max_[row]
                                              : max_[row] * (scale_ == 0 ? 1 : std::abs(scale_));
      rescale_[row] =
          tile_.head(row).FinishRow(tile_.query(row), max, used ? sum_[row] : 0, /*store=*/true);
    }
    tile_.Store(out_, rescale_.data(), p_.out, p_.value_dim, staging_);
  }

  const AttentionParams& p_;
  const QueryTile& tile_;
  int lanes_;
  double scale_;
  bool in_doubles_;
  float* q_;        // [head_dim, lanes]
  float* out_;      // [value_dim, lanes]
  float* scores_;   // [keys, lanes]
  float* staging_;  // [keys or rows, channels]
  std::array<float, kTileRows> max_, sum_ = {}, rescale_ = {};
  std::array<double, kTileRows> double_max_;
};

}  // namespace

int64_t CpuWorkspaceBytes(const AttentionParams& params, const ThreadPool& pool) {
  const Plan plan(params, pool);
  return plan.threads * plan.scratch_floats * int64_t{sizeof(float)};
}

void RunOnCpu(const AttentionParams& params, ThreadPool& pool, void* workspace,
              ErrorRecord& errors) {
  if (!CheckSequences(params, errors)) return;
  const Plan plan(params, pool);
  pool.Run(plan.tiling.tiles(), plan.threads, [&](int64_t task, int thread) {
    const Tiling::Tile place = plan.tiling.LastFirst(task);
    const QueryTile tile(params, CheckedSequence(params, place.batch), place);
    if (tile.owned() == 0) return;
    RowTask(params, tile, static_cast<float*>(workspace) + thread * plan.scratch_floats).Compute();
  });
}

}  // namespace kernelserve
