// Attention with an online softmax. One task computes up to 64 rows that share a KV head.
//
// Rows     A row is one query of one head. A KV head's query heads stand side by side, so keys are
//          read once for all of them, and a single query still fills vectors.
// Lanes    Rows lie across the vector lanes: the task holds q^T, scores^T and out^T. The softmax
//          then needs no sums across lanes, and k and v need no transposing.
// Keys     The keys that any of the rows sees pass in tiles of 96, widened to float32. Only tiles
//          on the edge of the band are masked.
// Scale    Its sign goes into q, and its size is applied after the maximum is subtracted.
// Scratch  (64 + 96) * (D + Dv) floats and a 24 KiB tile of scores at most, for each thread.
#include "kernels/cpu/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/simd/target.h"

namespace kernelserve {
namespace {

constexpr int64_t kTileRows = kRegisterColumns;
constexpr int kTileKeys = 16 * kRegisterRows;

struct Plan {
  Plan(const AttentionParams& p, const ThreadPool& pool)
      : group(p.q_heads / p.kv_heads),
        rows(int64_t{p.q_len} * group),
        tiles(CeilDiv(rows, kTileRows)),
        tasks(tiles * p.batch * p.kv_heads) {
    const int64_t keys = std::min<int64_t>(p.kv_len, p.band.last - p.band.first + kTileRows);
    const int64_t lanes = std::clamp<int64_t>(rows, kVectorFloats, kTileRows);
    const int64_t task_flops = 2 * lanes * (keys + kVectorFloats) * (p.head_dim + p.value_dim);
    threads = pool.ThreadsFor(tasks, static_cast<double>(tasks) * static_cast<double>(task_flops));
    scratch_floats = kTileRows * (p.head_dim + p.value_dim + kTileKeys) +
                     int64_t{kTileKeys} * std::max(p.head_dim, p.value_dim);
  }

  int group;      // Query heads for each KV head.
  int64_t rows;   // For each KV head.
  int64_t tiles;  // For each KV head.
  int64_t tasks;
  int threads;
  int64_t scratch_floats;  // For each thread.
};

class RowTile {
 public:
  // Later tiles go first: under a causal mask they are the longest.
  RowTile(const AttentionParams& params, const Plan& plan, int64_t task, float* scratch)
      : p_(params),
        batch_(task / plan.tiles / p_.kv_heads),
        kv_head_(static_cast<int>(task / plan.tiles % p_.kv_heads)),
        q_(scratch),
        out_(q_ + kTileRows * p_.head_dim),
        scores_(out_ + kTileRows * p_.value_dim),
        staging_(scores_ + kTileRows * kTileKeys) {
    const int64_t first = (plan.tiles - 1 - task % plan.tiles) * kTileRows;
    rows_ = static_cast<int>(std::min(plan.rows - first, kTileRows));
    lanes_ = RoundUp(rows_, kVectorFloats);
    for (int row = 0; row < rows_; ++row) {
      query_[row] = static_cast<int>((first + row) / plan.group);
      head_[row] = kv_head_ * plan.group + static_cast<int>((first + row) % plan.group);
    }
    max_.fill(-INFINITY);
  }

  void Compute() {
    LoadQueries();
    std::fill_n(out_, lanes_ * p_.value_dim, 0.0F);
    const int end = p_.KeyEnd(query_[rows_ - 1]);
    for (int key = p_.KeyBegin(query_[0]); key < end; key += kTileKeys) {
      Attend(key, std::min(kTileKeys, end - key));
    }
    StoreResults();
  }

 private:
  // A scale of 0 is all in the sign, since it would turn a hidden key's -inf into NaN.
  float ScaleSize() const { return p_.scale == 0 ? 1 : std::abs(p_.scale); }

  void LoadQueries() {
    for (int64_t row = 0; row < rows_; ++row) {
      LoadBlock({.data = p_.q.data,
                 .dtype = p_.q.dtype,
                 .offset = p_.q.Offset(batch_, head_[row], query_[row]),
                 .column_stride = p_.q.channel_stride,
                 .columns = p_.head_dim},
                staging_ + row * p_.head_dim, 0);
    }
    if (rows_ < lanes_) std::fill_n(q_, lanes_ * p_.head_dim, 0.0F);
    LoadBlock({.data = staging_,
               .dtype = DType::kFloat32,
               .row_stride = 1,
               .column_stride = p_.head_dim,
               .rows = p_.head_dim,
               .columns = rows_},
              q_, lanes_);
    if (p_.scale > 0) return;
    rescale_.fill(p_.scale / ScaleSize());
    ScaleColumns(q_, p_.head_dim, lanes_, rescale_.data());
  }

  // A tile of k or v as dense float32, [keys, channels].
  const float* KeyTile(const HeadsView& view, int first_key, int keys, int channels) const {
    const int64_t offset = view.Offset(batch_, kv_head_, first_key);
    if (view.dtype == DType::kFloat32 && view.channel_stride == 1 &&
        view.token_stride == channels) {
      return static_cast<const float*>(view.data) + offset;
    }
    LoadBlock({.data = view.data,
               .dtype = view.dtype,
               .offset = offset,
               .row_stride = view.token_stride,
               .column_stride = view.channel_stride,
               .rows = keys,
               .columns = channels},
              staging_, channels);
    return staging_;
  }

  void Attend(int first_key, int keys) {
    Multiply({.a = KeyTile(p_.k, first_key, keys, p_.head_dim),
              .a_row_stride = p_.head_dim,
              .b = q_,
              .b_stride = lanes_,
              .c = scores_,
              .c_stride = lanes_,
              .rows = keys,
              .depth = p_.head_dim,
              .columns = lanes_});
    if (first_key < p_.KeyBegin(query_[rows_ - 1]) || first_key + keys > p_.KeyEnd(query_[0])) {
      Mask(first_key, keys);
    }
    AdvanceSoftmax({.scores = scores_,
                    .rows = keys,
                    .columns = lanes_,
                    .scale = ScaleSize(),
                    .max = max_.data(),
                    .sum = sum_.data(),
                    .rescale = rescale_.data()});
    ScaleColumns(out_, p_.value_dim, lanes_, rescale_.data());
    Multiply({.a = KeyTile(p_.v, first_key, keys, p_.value_dim),
              .a_row_stride = 1,
              .a_depth_stride = p_.value_dim,
              .b = scores_,
              .b_stride = lanes_,
              .c = out_,
              .c_stride = lanes_,
              .rows = p_.value_dim,
              .depth = keys,
              .columns = lanes_,
              .accumulate = true});
  }

  void Mask(int first_key, int keys) {
    for (int row = 0; row < rows_; ++row) {
      const int begin = std::clamp(p_.KeyBegin(query_[row]) - first_key, 0, keys);
      const int end = std::clamp(p_.KeyEnd(query_[row]) - first_key, begin, keys);
      for (int key = 0; key < begin; ++key) scores_[key * lanes_ + row] = -INFINITY;
      for (int key = end; key < keys; ++key) scores_[key * lanes_ + row] = -INFINITY;
    }
  }

  void StoreResults() {
    for (int row = 0; row < lanes_; ++row) rescale_[row] = 1 / sum_[row];
    ScaleColumns(out_, p_.value_dim, lanes_, rescale_.data());
    LoadBlock({.data = out_,
               .dtype = DType::kFloat32,
               .row_stride = 1,
               .column_stride = lanes_,
               .rows = rows_,
               .columns = p_.value_dim},
              staging_, p_.value_dim);
    for (int64_t row = 0; row < rows_; ++row) {
      float* values = staging_ + row * p_.value_dim;
      if (sum_[row] == 0) std::fill_n(values, p_.value_dim, 0.0F);  // It saw no key.
      StoreLine(values, {.data = p_.out.data,
                         .dtype = p_.out.dtype,
                         .offset = p_.out.Offset(batch_, head_[row], query_[row]),
                         .stride = p_.out.channel_stride,
                         .count = p_.value_dim});
      if (p_.lse.data == nullptr) continue;
      static_cast<float*>(p_.lse.data)[p_.lse.Offset(batch_, head_[row], query_[row])] =
          static_cast<float>(double{max_[row]} * ScaleSize() + std::log(double{sum_[row]}));
    }
  }

  const AttentionParams& p_;
  int64_t batch_;
  int kv_head_;
  int rows_;
  int lanes_;       // rows_, padded with rows of zeros.
  float* q_;        // [head_dim, lanes]
  float* out_;      // [value_dim, lanes]
  float* scores_;   // [keys, lanes]
  float* staging_;  // [keys or rows, channels]
  std::array<int, kTileRows> query_ = {}, head_ = {};
  std::array<float, kTileRows> max_ = {}, sum_ = {}, rescale_ = {};
};

}  // namespace

int64_t CpuWorkspaceBytes(const AttentionParams& params, const ThreadPool& pool) {
  const Plan plan(params, pool);
  return plan.threads * plan.scratch_floats * int64_t{sizeof(float)};
}

void RunOnCpu(const AttentionParams& params, ThreadPool& pool, void* workspace) {
  const Plan plan(params, pool);
  pool.Run(plan.tasks, plan.threads, [&](int64_t task, int thread) {
    float* scratch = static_cast<float*>(workspace) + thread * plan.scratch_floats;
    RowTile(params, plan, task, scratch).Compute();
  });
}

}  // namespace kernelserve
