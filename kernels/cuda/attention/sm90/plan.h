#pragma once

// What the host decides for a launch on Hopper, from shapes alone. It is plain C++, so that the
// host can test it.
//
// Gathered  Keys that TMA cannot bring as they are stored (quantised, in nz or odd pages) are first
//           copied into 16-bit rows.
// Shared    In a mixed batch, sequences with few queries are left to the decode kernel.
// Split     Few queries over many keys would leave tiles and multiprocessors idle. So the heads of
//           a KV head share tiles, as rows numbered by query and then by head ("packed GQA"), and
//           each tile's keys are cut into parts, which a last kernel merges ("split KV").
#include <algorithm>
#include <cstdint>

#include "kernels/common/params/sequence.h"
#include "kernels/common/workspace_allocator.h"
#include "kernels/cuda/attention/decode/schedule.h"
#include "kernels/cuda/attention/sm90/schedule.h"

namespace kernelserve::hopper {

inline constexpr int kPageMultiple = 8;  // The rows that the swizzle repeats after.
inline constexpr int kGatherStrip = 16;  // The rows that a warp gathers at once.

// Of the general kernel's tiles of queries, and of a mask's tiles both ways.
inline constexpr int kGeneralTile = 128;
inline constexpr int kFewestTilesInPart = 4;

// A mask as bits. Where it broadcasts, a count is 1.
struct MaskBits {
  enum Class : uint8_t { kHidden, kMixed, kShown };

  int batches = 0, heads = 0, queries = 0, keys = 0;

  // Bit i of word c of a row is for key 8 * (i / 2) + 2 * c + i % 2, as lanes hold scores.
  uint32_t* words = nullptr;  // [batches, heads, key tiles, queries, 4]
  Class* classes = nullptr;   // [batches, heads, query tiles, key tiles]

  static MaskBits Of(const AttentionParams& p) {
    const ScoresView& mask = p.mask;
    if (!mask.present()) return {};
    return {mask.batch_stride == 0 ? 1 : p.batch, mask.head_stride == 0 ? 1 : p.q_heads,
            mask.query_stride == 0 ? 1 : std::min(p.q_len, p.masked_queries),
            std::min(p.kv_len, p.masked_keys)};
  }

  KS_HOST_DEVICE int query_tiles() const { return CeilDiv(queries, +kGeneralTile); }
  KS_HOST_DEVICE int key_tiles() const { return CeilDiv(keys, +kGeneralTile); }
  KS_HOST_DEVICE int64_t tiles() const {
    return int64_t{batches} * heads * query_tiles() * key_tiles();
  }
  double bytes() const { return 16.0 * batches * heads * key_tiles() * queries; }

  KS_HOST_DEVICE int64_t Plane(int batch, int head) const {
    return int64_t{std::min(batch, batches - 1)} * heads + std::min(head, heads - 1);
  }
  KS_HOST_DEVICE uint32_t* WordsOf(int batch, int head, int query, int key) const {
    const int64_t column = Plane(batch, head) * key_tiles() + key / kGeneralTile;
    return words + (column * queries + std::min(query, queries - 1)) * 4;
  }
  KS_HOST_DEVICE Class* ClassesOf(int batch, int head, int query) const {
    const int row = std::min(query, queries - 1) / kGeneralTile;
    return classes + (Plane(batch, head) * query_tiles() + row) * key_tiles();
  }
};

struct Plan {
  int64_t gathered_rows = 0;  // The room for them; 0 if TMA reads k and v where they are.
  int decoded_queries = 0;    // Sequences with up to this many go to the decode kernel,
  bool shares = false;        // and so do those that the room does not hold.
  int group = 1;              // Heads that share tiles.
  int parts = 0;              // 0 unless split.

  bool gathers() const { return gathered_rows > 0; }
  bool splits() const { return parts > 0; }

  // The tiles that a sequence has for each tile's worth of rows.
  int Lanes(const AttentionParams& p) const { return p.q_heads / group * std::max(parts, 1); }
};

// Whether it takes the kernel that knows every option. The others skip left padding by starting
// their first tile where it ends, which pages and blocks do not allow.
inline bool HasRareOptions(const AttentionParams& p) {
  return p.HasPerScoreOptions() || p.prefix_lens.present() || p.chunk != 0 || p.row_max.present() ||
         (p.kv_start.present() && (p.paging.present() || p.block_mask.present()));
}

inline bool NeedsGathering(const AttentionParams& p) {
  return p.k.dtype != p.q.dtype || p.k.run_shift != HeadsView::kOneRun ||
         (p.paging.present() && p.paging.page_size % kPageMultiple != 0);
}

// Of the batch dimension of q and out.
inline int QueryBatches(const AttentionParams& p) { return p.cu_seqlens_q.present() ? 1 : p.batch; }

// A page table is often far wider than its sequences are long. If the decode kernel can stand in,
// the room is therefore bounded, though never under one sequence that fills the pool.
inline int64_t RowsToGather(const AttentionParams& p, bool may_fall_short) {
  constexpr int64_t kUsualBytes = 512 << 20;
  if (p.cu_seqlens_kv.present()) return p.kv_len + int64_t{kGatherStrip} * p.batch;
  const int64_t all = int64_t{p.batch} * RoundUp(p.kv_len, kGatherStrip);
  if (!may_fall_short || !p.paging.present()) return all;
  const int64_t longest = std::min<int64_t>(p.kv_len, int64_t{p.paging.pages} * p.paging.page_size);
  const int64_t usual = kUsualBytes / (int64_t{2} * p.kv_heads * (p.head_dim + p.value_dim));
  return std::min(all, RoundUp<int64_t>(std::max(longest, usual), kGatherStrip));
}

// Sets `parts` and `group` if that would be faster for `sequences` of `queries` each. Times are in
// steps, a step being one tile of queries against one of keys.
inline void ConsiderSplitting(const AttentionParams& p, int sequences, int queries,
                              int multiprocessors, Plan& plan) {
  constexpr int kMostParts = 32;
  constexpr double kStepsToStartTile = 2, kStepsForMoreLaunches = 6, kGeneralStep = 1.15;
  constexpr double kBytesInStep = 2e6;  // Written and read back.
  // Packed lengths are only guessed, so less is staked on them.
  const double most_bytes = p.cu_seqlens_q.present() ? 24e6 : 256e6;
  const double part_bytes = 4.0 * QueryBatches(p) * p.q_len * p.q_heads * p.value_dim;

  int64_t band = int64_t{p.reach.left} + std::min(p.reach.right, p.kv_len) + queries;
  if (p.chunk != 0) band = std::min<int64_t>(band, p.chunk + queries);
  int64_t keys = std::min<int64_t>(p.kv_len, band);
  if (p.cu_seqlens_kv.present()) keys = std::min<int64_t>(keys, CeilDiv(p.kv_len, sequences));
  const auto steps = CeilDiv<int64_t>(keys, kGeneralTile);
  // One sequence may be far longer than the rest, and end alone.
  const double tail = p.seqused_kv.present() && sequences > 1 ? 0.2 : 0;
  const auto time = [&](int group, int parts) {
    const int64_t tiles = int64_t{sequences} * (p.q_heads / group) * parts *
                          CeilDiv<int64_t>(int64_t{queries} * group, kGeneralTile);
    return (static_cast<double>(CeilDiv<int64_t>(tiles, multiprocessors)) + tail) *
           (static_cast<double>(CeilDiv<int64_t>(steps, parts)) + kStepsToStartTile);
  };
  // A tile has to lie within one block of a block mask.
  const int group = p.block_mask.present() ? 1 : p.q_heads / p.kv_heads;
  double best = 0.85 * time(1, 1);
  for (int parts = 1; parts <= kMostParts && parts * part_bytes <= most_bytes; ++parts) {
    if (parts > 1 && steps < int64_t{parts} * kFewestTilesInPart) break;
    const double split = time(group, parts) * kGeneralStep + kStepsForMoreLaunches +
                         parts * part_bytes / kBytesInStep;
    if (split >= best) continue;
    best = split;
    plan.group = group;
    plan.parts = parts;
  }
}

// For an op that is not empty. `decodable` says whether the decode kernel could take it.
inline Plan MakePlan(const AttentionParams& p, bool decodable, int multiprocessors) {
  constexpr int kMostDecodedRows = 64;
  Plan plan;
  // Which way a sequence goes would depend on the others, and each way rounds differently.
  const bool is_free = !p.batch_invariant && !IsQuantized(p.q.dtype);
  if (NeedsGathering(p)) {
    plan.gathered_rows = RowsToGather(p, is_free && decodable);
    plan.shares = plan.gathered_rows < RowsToGather(p, false);
  }
  if (!is_free) return plan;
  const bool has_no_cache = p.cu_seqlens_kv.present() && p.kv_len <= p.q_len;
  if (decodable && p.batch > 1 && !has_no_cache &&
      (p.cu_seqlens_q.present() || p.seqused_q.present())) {
    plan.shares = true;
    plan.decoded_queries =
        std::clamp(kMostDecodedRows / (p.q_heads / p.kv_heads), 1, decode::kMostQueries);
  }
  const int mean = p.cu_seqlens_q.present() ? CeilDiv(p.q_len, p.batch) : p.q_len;
  if (mean > plan.decoded_queries) ConsiderSplitting(p, p.batch, mean, multiprocessors, plan);
  // Or one prompt beside single queries.
  if (const int prompt = p.q_len - p.batch + 1; !plan.splits() && p.cu_seqlens_q.present() &&
                                                plan.decoded_queries > 0 &&
                                                prompt > plan.decoded_queries)
    ConsiderSplitting(p, 1, prompt, multiprocessors, plan);
  return plan;
}

// The parts of the workspace. Those that the plan has no use for are null.
struct Scratch {
  // Each is [batch]. `planned` is as LaunchPlanSequences leaves it. Of the next two, each has the
  // sequences that its kernel takes, and empty ones in the others' places.
  Sequence* planned = nullptr;
  Sequence* own = nullptr;
  Sequence* decoded = nullptr;
  Turn* turns = nullptr;
  int* gathered_ends = nullptr;

  HeadsView k, v;                   // Gathered: [1, kv_heads, gathered_rows, channels]
  HeadsView q;                      // Packed: [batches, kv_heads, q_len * group, head_dim]
  HeadsView out, row_max, row_sum;  // Of each part: float32, with `parts` heads for each of q's.
  MaskBits mask;

  // If q is float8: room for v in float16, and for batch * kv_heads + 1 counters.
  void* widened_values = nullptr;
  unsigned* widening_counters = nullptr;

  static Scratch Take(const AttentionParams& p, const Plan& plan, WorkspaceAllocator& allocator) {
    const auto view = [&](DType dtype, int64_t batches, int64_t heads, int64_t rows, int channels) {
      const int64_t head_stride = rows * channels, batch_stride = heads * head_stride;
      void* const data = allocator.Take<char>(batches * batch_stride * ElementBits(dtype) / 8);
      return HeadsView{data, dtype, batches == 1 ? 0 : batch_stride, head_stride, channels, 1};
    };
    Scratch s{.mask = MaskBits::Of(p)};
    if (!p.IsDense() || p.prefix_lens.present() || plan.gathers() || plan.splits()) {
      s.own = s.planned = allocator.Take<Sequence>(p.batch);
      s.turns = allocator.Take<Turn>(p.batch);
    }
    if (plan.gathers() || plan.shares) {
      s.own = allocator.Take<Sequence>(p.batch);
      s.decoded = allocator.Take<Sequence>(p.batch);
      s.gathered_ends = allocator.Take<int>(p.batch);
    }
    if (plan.gathers()) {
      s.k = view(p.q.dtype, 1, p.kv_heads, plan.gathered_rows, p.head_dim);
      s.v = view(p.q.dtype, 1, p.kv_heads, plan.gathered_rows, p.value_dim);
    }
    if (plan.splits()) {
      const int64_t batches = QueryBatches(p), heads = p.q_heads / plan.group;
      const int64_t rows = int64_t{p.q_len} * plan.group;
      if (plan.group > 1) s.q = view(p.q.dtype, batches, heads, rows, p.head_dim);
      s.out = view(DType::kFloat32, batches, heads * plan.parts, rows, p.value_dim);
      s.row_max = view(DType::kFloat32, batches, heads * plan.parts, rows, 1);
      s.row_sum = view(DType::kFloat32, batches, heads * plan.parts, rows, 1);
    }
    s.mask.words = allocator.Take<uint32_t>(static_cast<int64_t>(s.mask.bytes()) / 4);
    s.mask.classes = allocator.Take<MaskBits::Class>(s.mask.tiles());
    if (IsQuantized(p.q.dtype)) {
      const int64_t lanes = int64_t{p.cu_seqlens_kv.present() ? 1 : p.batch} * p.kv_heads;
      s.widened_values = allocator.Take<uint16_t>(lanes * p.kv_len * p.value_dim);
      s.widening_counters = allocator.Take<unsigned>(lanes + 1);
    }
    return s;
  }
};

}  // namespace kernelserve::hopper
