#pragma once

// What the host decides for a decode launch, from shapes alone.
//
// Row      One query of one head. Those that share a KV head are numbered by query, then by head.
// Stream   A tile of such rows, against all the keys that they see.
// Team     As many blocks as there are lanes. They take a sequence's streams side by side, in
//          passes, so they read the same pages at about the same time.
// Piece    The keys of a stream that one block takes. A stream in several pieces is merged from
//          one record for each row of each piece.
#include <algorithm>
#include <cstdint>

#include "kernels/common/params/sequence.h"
#include "kernels/cuda/primitives/divisor.h"

namespace kernelserve::decode {

inline constexpr int kBlocksPerMultiprocessor = 2;
inline constexpr int kMostQueries = 16;  // In a sequence. Past that, other kernels are faster.

// A team gets at least this many units of work, each about the time that a tile of keys takes.
inline constexpr int kSmallestShare = 2;

// For batch invariance, pieces are chunks of kChunkKeys keys. The chunks grow where a stream would
// pass either limit, which bounds the workspace and still depends on no other sequence.
inline constexpr int kChunkKeys = 512, kMostChunks = 32, kMostChunkRecords = 512;

// A record is a row's weighted values, then its largest score and total weight, padded to 16 bytes.
KS_HOST_DEVICE constexpr int RecordFloats(int value_dim) { return value_dim + 4; }

// The head size of the kernel that serves an op. Smaller heads are padded with zeros.
inline int PaddedHeadDim(const AttentionParams& p) {
  const int channels = std::max(p.head_dim, p.value_dim);
  for (const int size : {64, 128, 256}) {
    if (channels <= size) return size;
  }
  return 576;
}

// About 16 KiB of keys.
constexpr int TileKeys(int padded_head_dim, int element_bytes) {
  return std::min(RoundUp((16 << 10) / (padded_head_dim * element_bytes), 16), 128);
}

// As many as the registers of four warps hold.
constexpr int TileRows(int padded_head_dim) { return padded_head_dim <= 128 ? 64 : 32; }
inline constexpr int kTileRowsWithOptions = 32;

struct Schedule {
  int tile_keys = 0, tile_rows = 0;
  int group = 0;  // Query heads for each KV head.
  int lanes = 0, teams = 0;

  // Planning holds up the first load, so it avoids the division instructions.
  Divisor by_tile_keys, by_tile_rows, by_group, by_lanes, by_kv_heads, by_page_size;

  int region_records = 0;  // Each block has two regions of the workspace.

  // Whether streams that several blocks share are left to a second kernel. Otherwise the last of
  // those blocks to finish merges them.
  bool merges_later = false;

  // Whether each KV head of each sequence has one stream, which one block takes with no plan.
  bool whole_streams = false;

  const Sequence* planned = nullptr;  // [batch], if another kernel has read the index tensors.

  KS_HOST_DEVICE int blocks() const { return lanes * teams; }
  int64_t records() const { return int64_t{2} * blocks() * region_records; }
};

// Whether v is a view of k's first channels, as with latent heads.
inline bool ValuesAreKeys(const AttentionParams& p) {
  const HeadsView &k = p.k, &v = p.v;
  return v.data == k.data && p.value_dim <= p.head_dim && v.batch_stride == k.batch_stride &&
         v.head_stride == k.head_stride && v.token_stride == k.token_stride &&
         v.run_stride == k.run_stride;
}

// The queries that every sequence probably has. Only speed depends on it.
inline int LikelyQueries(const AttentionParams& p) {
  if (p.seqused_q.present()) return 1;
  if (!p.cu_seqlens_q.present()) return p.q_len;
  return p.q_len % p.batch == 0 ? p.q_len / p.batch : 1;
}

// The most lanes that divide `streams` and leave at most a tenth of `blocks` out of the teams.
inline int ChooseLanes(int streams, int blocks) {
  int lanes = std::min(streams, blocks);
  while (streams % lanes != 0 || blocks % lanes > blocks / 10) --lanes;
  return lanes;
}

// Planning and merging take as long as several tiles, and gain nothing where the streams are that
// short, or are equal and just fill the card.
inline bool SuitsWholeStreams(const AttentionParams& p, int tile_keys, int multiprocessors) {
  constexpr int kMostTiles = 8;
  if (p.cu_seqlens_q.present() || p.seqused_q.present() || p.cu_seqlens_kv.present()) return false;
  const int idle = multiprocessors - p.batch * p.kv_heads;
  return p.kv_len <= kMostTiles * tile_keys || (p.IsDense() && idle <= multiprocessors / 16);
}

// For an op with at least one row.
inline Schedule MakeSchedule(const AttentionParams& p, int multiprocessors,
                             bool is_planned = false) {
  // One block merges this many floats in the time that a second kernel would add.
  constexpr int64_t kMostFloatsForOneBlock = 20 << 10;

  Schedule s;
  s.tile_keys = TileKeys(PaddedHeadDim(p), IsQuantized(p.k.dtype) ? 1 : 2);
  s.tile_rows = p.HasPerScoreOptions() ? kTileRowsWithOptions : TileRows(PaddedHeadDim(p));
  s.group = p.q_heads / p.kv_heads;
  s.by_group = Divisor(s.group);
  if (p.paging.present()) s.by_page_size = Divisor(std::max(p.paging.page_size, 1));

  s.by_tile_keys = Divisor(s.tile_keys);
  s.by_tile_rows = Divisor(s.tile_rows);
  s.by_kv_heads = Divisor(p.kv_heads);

  // A second block hides the gaps between pieces, and does arithmetic. Where there is little of
  // either, it would only make more pieces to merge.
  // Long sequences are another kernel's, if there is a plan.
  const int likely_rows =
      (is_planned && LikelyQueries(p) > kMostQueries ? 1 : LikelyQueries(p)) * s.group;
  // A load from a mask or a bias returns only after the tiles that were asked for before it.
  const bool waits = p.bias.present() || p.mask.present();
  const bool is_light = !IsQuantized(p.k.dtype) && !p.batch_invariant && !waits &&
                        likely_rows <= s.tile_rows / 4 && PaddedHeadDim(p) <= 128 &&
                        int64_t{p.batch} * p.kv_heads <= multiprocessors;
  if (is_light && !is_planned && !p.HasPerScoreOptions() &&
      SuitsWholeStreams(p, s.tile_keys, multiprocessors)) {
    s.whole_streams = true;
    s.lanes = p.kv_heads;
    s.teams = p.batch;
    return s;
  }
  const int blocks = (is_light ? 1 : kBlocksPerMultiprocessor) * multiprocessors;
  s.lanes = ChooseLanes(p.kv_heads * CeilDiv(likely_rows, s.tile_rows), blocks);
  s.by_lanes = Divisor(s.lanes);

  const int most_rows = p.q_len * s.group;
  const int most_passes = CeilDiv(p.kv_heads * CeilDiv(most_rows, s.tile_rows), s.lanes);
  const int most_shares = CeilDiv(CeilDiv(p.kv_len, s.tile_keys) + 1, kSmallestShare);
  const int most_teams = blocks / s.lanes;
  s.teams = static_cast<int>(
      std::min<double>(most_teams, static_cast<double>(p.batch) * most_passes * most_shares));

  s.region_records = std::min(most_rows, s.tile_rows);
  if (p.batch_invariant) {
    const int chunks = std::clamp(CeilDiv(p.kv_len, kChunkKeys), 1, kMostChunks);
    s.region_records = std::min(chunks * s.region_records, kMostChunkRecords);
  } else {
    const int64_t pieces = std::min(s.teams, most_shares);
    s.merges_later = pieces > 1 && pieces * std::min(likely_rows, s.tile_rows) * p.value_dim >
                                       kMostFloatsForOneBlock;
  }
  return s;
}

}  // namespace kernelserve::decode
