#pragma once

// How MLA's work is shared out. The host fixes the Schedule from shapes alone; each block makes the
// Plan from the lengths, and walks its own part of it.
//
// Band     8 rows of q or of k, which one copy brings. A band of q is 8 heads of one query.
// Team     One block, or a cluster of two that load each tile of keys once for both.
// Stream   A team's worth of bands of q, against all the keys that the sequence's queries see.
// Line     All streams end to end, in units of one tile of keys. Each team takes an equal share.
// Piece    The part of a stream that lies in one share. A stream in several pieces is merged from
//          one record for each row of each piece.
#include <algorithm>
#include <cstdint>

#include "kernels/common/numeric/elements.h"
#include "kernels/common/params/sequence.h"
#include "kernels/cuda/primitives/divisor.h"

namespace kernelserve::mla {

inline constexpr int kHeadDim = 576, kValueDim = 512;
inline constexpr int kBandRows = 8, kTileBands = 8, kTileRows = kBandRows * kTileBands;

// In units: the time between two pieces, and the least that is worth a team.
inline constexpr int kGap = 2, kSmallestShare = 2;

// A record is a row's weighted values, then its largest dot product and total weight, padded to a
// sector.
inline constexpr int kRecordFloats = kValueDim + 8;

struct Schedule {
  int group = 0;        // Query heads for each KV head.
  int query_bands = 0;  // That those fill.
  Divisor by_query_bands, by_page_size;
  int team_blocks = 1, teams = 0;
  int record_rows = 0;  // The most that a piece has.
  int split_cost = 0;   // Of writing and merging records, in units.

  KS_HOST_DEVICE int blocks() const { return teams * team_blocks; }
  KS_HOST_DEVICE int team_bands() const { return team_blocks * kTileBands; }

  // Only a block's first and last pieces can be parts of a stream. The one that starts its stream
  // has side 1.
  KS_HOST_DEVICE int FirstRecord(int block, int side) const {
    return (2 * block + side) * record_rows;
  }
};

// A bound on the line's length, which must stay under kMostUnits.
inline constexpr double kMostUnits = 1 << 29;
inline double LongestLine(const AttentionParams& p) {
  const double bands = static_cast<double>(p.q_len) * CeilDiv(p.q_heads / p.kv_heads, kBandRows);
  const int tiles = CeilDiv(p.kv_len, kTileRows);
  const double streams = bands / kTileBands * (p.cu_seqlens_q.present() ? 1 : p.batch) + p.batch;
  return streams * p.kv_heads * (tiles + kGap);
}

// For an op with at least one row.
inline Schedule MakeSchedule(const AttentionParams& p, int multiprocessors) {
  Schedule s;
  s.group = p.q_heads / p.kv_heads;
  s.query_bands = CeilDiv(s.group, kBandRows);
  s.by_query_bands = Divisor(s.query_bands);
  if (p.paging.present()) s.by_page_size = Divisor(p.paging.page_size);

  // A pair halves the reads of k, but with an odd number of tiles one block has a turn off.
  const int likely_queries = p.cu_seqlens_q.present() ? std::max(p.q_len / p.batch, 1) : p.q_len;
  const int likely_bands = likely_queries * s.query_bands;
  const int likely_tiles = CeilDiv(likely_bands, kTileBands);
  if (multiprocessors > 1 && (likely_tiles % 2 == 0 || likely_tiles > 4)) s.team_blocks = 2;

  const int most_teams = multiprocessors / s.team_blocks;
  s.teams = static_cast<int>(std::min<double>(most_teams, LongestLine(p) / kSmallestShare));
  s.record_rows = std::min(p.q_len * s.query_bands, +kTileBands) * kBandRows;
  s.split_cost = 1 + std::min(likely_bands, +kTileBands) / 2;
  return s;
}

// What some sequences need of the line.
struct Demand {
  int streams = 0;
  int units = 0;    // With the gaps.
  int longest = 0;  // In tiles.

  KS_HOST_DEVICE Demand Plus(const Demand& other) const {
    return {streams + other.streams, units + other.units, std::max(longest, other.longest)};
  }
};

// A stream with no keys still takes a tile, to write its zeros.
KS_HOST_DEVICE Demand DemandOf(const AttentionParams& p, const Schedule& schedule,
                               const Sequence& s) {
  if (s.q.length == 0) return {};
  const int tiles = CeilDiv(s.q.length * schedule.query_bands, +kTileBands);
  const int streams = p.kv_heads * (schedule.team_blocks == 2 ? CeilDiv(tiles, 2) : tiles);
  const int longest = std::max(
      CeilDiv(s.KeyEnd<false>(s.q.length - 1), +kTileRows) - s.KeyBegin<false>(0) / kTileRows, 1);
  return {streams, streams * (longest + kGap), longest};
}

struct Plan {
  int share = 1;
  int pitch = 0;  // From one stream's start to the next one's. If 0, they are only kGap apart.

  KS_HOST_DEVICE int Length(const Demand& demand) const {
    return pitch == 0 ? demand.units : demand.streams * pitch;
  }
};

// Where streams are about equal, spacing them so that shares end where streams do saves more in
// records than it loses in balance.
KS_HOST_DEVICE Plan MakePlan(const Schedule& schedule, const Demand& all) {
  if (all.streams == 0) return {};
  const Plan tight{std::max(CeilDiv(all.units, schedule.teams), +kSmallestShare)};
  Plan spaced;
  if (all.streams <= schedule.teams) {
    spaced.share = std::max(CeilDiv(all.longest, schedule.teams / all.streams), +kSmallestShare);
    spaced.pitch = RoundUp(all.longest, spaced.share);
  } else {
    spaced.pitch = all.longest + kGap;
    spaced.share = CeilDiv(all.streams, schedule.teams) * spaced.pitch;
  }
  return spaced.share <= tight.share + schedule.split_cost ? spaced : tight;
}

struct RowPlace {
  int query, head;
  bool used;
};

// As one block of the team has it.
struct alignas(16) Piece {
  int key_begin, key_end;      // Some query of the team sees each. Both are 0 if there are none.
  int clear_begin, clear_end;  // Each query sees all of these.
  int first_team, count;       // Of the stream's pieces. A count of 0 stands for no piece.
  int batch, kv_head, first_band;
  Sequence sequence;

  KS_HOST_DEVICE int first_key() const { return key_begin & -kTileRows; }

  KS_HOST_DEVICE RowPlace Place(const Schedule& schedule, unsigned row) const {
    const int band = first_band + row / kBandRows, query = schedule.by_query_bands.Divide(band);
    const int in_group = (band - query * schedule.query_bands) * kBandRows + row % kBandRows;
    return {query, kv_head * schedule.group + in_group,
            query < sequence.q.length && in_group < schedule.group};
  }
};

// A team's way along its share.
struct Walk {
  Plan plan;
  int position, end;
  int batch, start;  // A sequence that starts no later than `position`, and where it does.

  // Gives the next piece of the team's block `rank`.
  KS_HOST_DEVICE void Next(const AttentionParams& p, const Schedule& schedule, int rank,
                           ErrorRecord& errors, Piece& piece) {
    piece.count = 0;
    while (position < end && batch < p.batch) {
      piece.sequence = PlanSequence(p, batch, errors);
      const Demand demand = DemandOf(p, schedule, piece.sequence);
      if (const int next = start + plan.Length(demand); position >= next) {
        start = next;
        ++batch;
        continue;
      }
      const unsigned pitch = plan.pitch == 0 ? demand.longest + kGap : plan.pitch;
      const unsigned stream = (position - start) / pitch;
      const int origin = start + stream * pitch;
      const int first_tile = position - origin, tile_end = std::min(end - origin, demand.longest);
      position = origin + pitch;
      if (first_tile >= tile_end) continue;

      const unsigned share = plan.share, kv_heads = p.kv_heads;
      piece.first_team = origin / share;
      piece.count = (origin + demand.longest - 1) / share - piece.first_team + 1;
      piece.batch = batch;
      piece.kv_head = stream % kv_heads;
      const int first_band = stream / kv_heads * schedule.team_bands();
      piece.first_band = first_band + rank * kTileBands;
      SetKeys(schedule, first_band, first_tile, tile_end, piece);
      return;
    }
  }

 private:
  static KS_HOST_DEVICE void SetKeys(const Schedule& schedule, int first_band, int first_tile,
                                     int tile_end, Piece& piece) {
    const Sequence& s = piece.sequence;
    const int first_query = schedule.by_query_bands.Divide(first_band);
    const int last_query = std::min(
        schedule.by_query_bands.Divide(first_band + schedule.team_bands() - 1), s.q.length - 1);
    const int first_key = s.KeyBegin<false>(0) & -kTileRows;
    const int begin = std::max(s.KeyBegin<false>(first_query), first_key + first_tile * kTileRows);
    const int end = std::min(s.KeyEnd<false>(last_query), first_key + tile_end * kTileRows);
    piece.key_begin = begin < end ? begin : 0;
    piece.key_end = begin < end ? end : 0;
    piece.clear_begin = s.KeyBegin<false>(last_query);
    piece.clear_end = std::min(s.KeyEnd<false>(first_query), piece.key_end);
  }
};

}  // namespace kernelserve::mla
