#pragma once

// How a block finds its work from lengths that only the device can see. The batch's units of work
// lie on one line, sequence after sequence, and each team takes an equal share of that line.
#include <algorithm>
#include <cstdint>

#include "kernels/common/params/sequence.h"
#include "kernels/cuda/attention/decode/schedule.h"

namespace kernelserve::decode {

// A sequence's stretch of the line: its chores, then for each pass a unit that pays for starting
// it and one for each tile of keys. Chores fill the unused rows.
struct SequenceWork {
  Sequence sequence;
  int streams = 0, tiles = 0, chores = 0;
  int64_t units = 0;
};

KS_HOST_DEVICE SequenceWork MeasureSequence(const AttentionParams& p, const Schedule& schedule,
                                            int batch, ErrorRecord& errors) {
  SequenceWork work{schedule.planned != nullptr ? schedule.planned[batch]
                                                : PlanSequence(p, batch, errors)};
  const Sequence& s = work.sequence;
  if (s.q.length > 0) {
    const int seen_keys = s.SeenEnd(s.q.length - 1) - s.KeyBegin(0);
    work.streams = p.kv_heads * schedule.by_tile_rows.DivideUp(s.q.length * schedule.group);
    const int tile_queries = schedule.by_group.Divide(schedule.tile_rows - 1) + 2;
    const int in_band = s.band.last - s.band.first + tile_queries;
    const int keys = s.prefix > 0 ? seen_keys : std::min(seen_keys, in_band);
    work.tiles = schedule.by_tile_keys.DivideUp(std::max(keys, 1));
  }
  if (s.q.length < s.q.owned) {
    work.chores =
        CeilDiv((s.q.owned - s.q.length) * p.q_heads, schedule.lanes * schedule.tile_rows);
  } else if (s.q.length == 0) {
    work.chores = 1;
  }
  work.units = work.chores + int64_t{schedule.by_lanes.DivideUp(work.streams)} * (work.tiles + 1);
  return work;
}

KS_HOST_DEVICE int64_t ShareOf(int64_t units, const Schedule& schedule) {
  return std::max<int64_t>(CeilDiv<int64_t>(units, schedule.teams), +kSmallestShare);
}

struct Piece {
  enum class Kind : uint8_t { kNone, kChore, kKeys };
  Kind kind = Kind::kNone;
  bool shared = false;  // Whether other blocks have pieces of this stream.
  Sequence sequence;
  int batch = 0, kv_head = 0;

  // For a chore, the rows count from the first unused one, over all heads. Either range may be
  // empty or reversed.
  int first_row = 0, rows = 0;
  int first_key = 0, key_end = 0;

  int index = 0, count = 0;  // Among the stream's pieces, or the sequence's chores.
  int first_record = 0;      // Of the stream. Piece i's row r has record i * rows + r after it.
  int first_block = 0;       // Of the stream. No other shared stream has the same.
};

// A block's only piece, if the schedule has whole streams. Of kind kNone after an error.
KS_HOST_DEVICE Piece WholeStream(const AttentionParams& p, const Schedule& schedule, int block,
                                 ErrorRecord& errors) {
  const int batch = schedule.by_kv_heads.Divide(block);
  const Sequence s = PlanSequence(p, batch, errors);
  return {.kind = s.q.length > 0 ? Piece::Kind::kKeys : Piece::Kind::kNone,
          .sequence = s,
          .batch = batch,
          .kv_head = block - batch * p.kv_heads,
          .rows = p.q_len * schedule.group,
          .first_key = s.KeyBegin(0),
          .key_end = s.SeenEnd(p.q_len - 1),
          .count = 1};
}

// One block's way along its team's share.
class Walk {
 public:
  // The share starts in sequence `batch`, which starts at unit `sequence_start` and is `work`.
  KS_HOST_DEVICE Walk(int team, int lane, int64_t share, int batch, int64_t sequence_start,
                      const SequenceWork& work)
      : work_(work),
        measured_(batch),
        team_(team),
        lane_(lane),
        batch_(batch),
        share_(share),
        sequence_start_(sequence_start),
        position_(team * share) {}

  // Of kind kNone at the end.
  KS_HOST_DEVICE Piece Next(const AttentionParams& p, const Schedule& schedule,
                            ErrorRecord& errors) {
    Piece piece;
    while (piece.kind == Piece::Kind::kNone && position_ < end() && batch_ < p.batch) {
      if (measured_ != batch_) work_ = MeasureSequence(p, schedule, batch_, errors);
      measured_ = batch_;
      const SequenceWork& work = work_;
      piece.sequence = work.sequence;
      piece.batch = batch_;
      if (position_ - sequence_start_ < work.chores) {
        TakeChore(p, schedule, work, piece);
      } else {
        TakeKeys(p, schedule, work, piece);
      }
      if (position_ >= sequence_start_ + work.units) {
        sequence_start_ += work.units;
        ++batch_;
      }
    }
    return piece;
  }

 private:
  KS_HOST_DEVICE int64_t end() const { return (team_ + 1) * share_; }

  KS_HOST_DEVICE void TakeChore(const AttentionParams& p, const Schedule& schedule,
                                const SequenceWork& work, Piece& piece) {
    const int unused_rows = (work.sequence.q.owned - work.sequence.q.length) * p.q_heads;
    piece.kind = Piece::Kind::kChore;
    piece.index = static_cast<int>(position_++ - sequence_start_) * schedule.lanes + lane_;
    piece.count = work.chores * schedule.lanes;
    piece.first_row = piece.index * schedule.tile_rows;
    piece.rows = std::min(unused_rows - piece.first_row, +schedule.tile_rows);
  }

  static KS_HOST_DEVICE int ChunkTiles(const Schedule& schedule, const SequenceWork& work) {
    const int rows = std::min(work.sequence.q.length * schedule.group, +schedule.tile_rows);
    const int most_chunks = std::min(kMostChunkRecords / rows, +kMostChunks);
    return std::max(kChunkKeys / schedule.tile_keys, CeilDiv(work.tiles, most_chunks));
  }

  // Moves on, and leaves the piece's kind alone if this block has nothing to do here. A chunk
  // belongs to the team that has its first tile.
  KS_HOST_DEVICE void TakeKeys(const AttentionParams& p, const Schedule& schedule,
                               const SequenceWork& work, Piece& piece) {
    const int64_t passes_start = sequence_start_ + work.chores;
    const int pass = position_ - passes_start <= work.tiles
                         ? 0
                         : static_cast<int>((position_ - passes_start) / (work.tiles + 1));
    const int64_t tiles_start = passes_start + int64_t{pass} * (work.tiles + 1) + 1;
    const int chunk = p.batch_invariant ? ChunkTiles(schedule, work) : 1;
    const auto chunks_in = [&](int tiles) {
      return p.batch_invariant ? CeilDiv(tiles, chunk) : tiles;
    };
    const int chunk_index = chunks_in(std::max(static_cast<int>(position_ - tiles_start), 0));
    const int first_tile = chunk_index * chunk;
    const auto share_end = static_cast<int>(std::min<int64_t>(end() - tiles_start, work.tiles));
    const int tile_end = p.batch_invariant ? std::min(first_tile + chunk, +work.tiles) : share_end;
    position_ = tiles_start + tile_end;
    const int stream = pass * schedule.lanes + lane_;
    if (first_tile >= share_end || stream >= work.streams) return;

    const Sequence& s = work.sequence;
    piece.kind = Piece::Kind::kKeys;
    piece.kv_head = schedule.by_kv_heads.Remainder(stream);
    piece.first_row = schedule.by_kv_heads.Divide(stream) * schedule.tile_rows;
    piece.rows = std::min(s.q.length * schedule.group - piece.first_row, +schedule.tile_rows);
    const int first_key = s.KeyBegin(schedule.by_group.Divide(piece.first_row));
    const int key_end = s.SeenEnd(schedule.by_group.Divide(piece.first_row + piece.rows - 1));
    piece.first_key = first_key + first_tile * schedule.tile_keys;
    piece.key_end = std::min(first_key + tile_end * schedule.tile_keys, key_end);

    const int chunks = chunks_in(work.tiles);
    const auto first_team = static_cast<int>(tiles_start / share_);
    const auto last_team = static_cast<int>((tiles_start + int64_t{chunks - 1} * chunk) / share_);
    piece.shared = first_team != last_team;
    piece.index = p.batch_invariant ? chunk_index : team_ - first_team;
    piece.count = p.batch_invariant ? chunks : last_team - first_team + 1;

    // A block starts at most one shared stream, which gets its second region and may run on into
    // those of the teams that it crosses. Its own streams take turns in the first.
    piece.first_block = lane_ * schedule.teams + first_team;
    piece.first_record = (2 * piece.first_block + (piece.shared ? 1 : 0)) * schedule.region_records;
  }

  SequenceWork work_;
  int measured_;  // The sequence that work_ is of.
  int team_, lane_, batch_;
  int64_t share_, sequence_start_, position_;
};

}  // namespace kernelserve::decode
