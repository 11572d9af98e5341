// How the GPU kernels share out their work. It is plain C++, so it is tested with no GPU.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <vector>

#include "kernels/cuda/attention/decode/walk.h"
#include "kernels/cuda/attention/sm90/backward/schedule.h"
#include "kernels/cuda/attention/sm90/mla/schedule.h"
#include "kernels/cuda/attention/sm90/plan.h"

namespace kernelserve {
namespace {

constexpr int kMultiprocessors = 132;

TEST(DivisorTest, AgreesWithDivision) {
  for (const int divisor : {1, 2, 3, 7, 48, 1000, 65537, 1 << 24}) {
    for (const int value : {0, 1, divisor - 1, divisor, 5 * divisor - 1, (1 << 30) + 12345}) {
      EXPECT_EQ(Divisor(divisor).Divide(value), value / divisor);
      EXPECT_EQ(Divisor(divisor).DivideUp(value), CeilDiv(value, divisor));
    }
  }
}

TEST(HopperScheduleTest, EachTileIsTakenOnce) {
  for (const int length : {1, 129, 3000, 20000}) {
    for (const int lanes : {6, 42, 294}) {
      const AttentionParams p{.q_heads = 6, .kv_heads = 2, .head_dim = 128, .value_dim = 128};
      const Sequence causal{
          .q = {0, length, length}, .kv = {0, length, length}, .band = {-length, 0}};
      const auto order = hopper::TileOrder::Of(p, lanes, causal, 128, kMultiprocessors);
      std::set<std::pair<int, int>> taken;
      for (int index = 0; index < lanes * CeilDiv(length, 128); ++index) {
        const auto [lane, tile] = order.Pick(index);
        ASSERT_TRUE(lane >= 0 && lane < lanes && tile >= 0 && tile * 128 < length);
        ASSERT_TRUE(taken.emplace(lane, tile).second) << "length " << length << ", index " << index;
      }
    }
  }
}

AttentionParams Prefill(int batch, int queries, int keys) {
  return {.q = {.dtype = DType::kBFloat16},
          .k = {.dtype = DType::kBFloat16},
          .batch = batch,
          .q_heads = 32,
          .kv_heads = 8,
          .q_len = queries,
          .head_dim = 128,
          .value_dim = 128,
          .kv_len = keys,
          .reach = {.left = keys, .right = keys}};
}

TEST(HopperPlanTest, SplitsOnlyFewQueriesOverManyKeys) {
  const auto plan = [](const AttentionParams& p) {
    return hopper::MakePlan(p, true, kMultiprocessors);
  };
  AttentionParams drafts = Prefill(4, 32, 16384);
  EXPECT_EQ(plan(drafts).group, 4);
  EXPECT_EQ(plan(drafts).parts, 4);  // 128 tiles for 132 multiprocessors.
  EXPECT_FALSE(plan(Prefill(4, 2048, 2048)).splits());
  EXPECT_FALSE(plan(Prefill(4, 32, 200)).splits());
  drafts.batch_invariant = true;
  EXPECT_FALSE(plan(drafts).splits());
}

TEST(HopperBackwardScheduleTest, TilesHoldEveryScoreThatIsSeen) {
  using hopper::backward::Side;
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto under = [&](int end) { return static_cast<int>(random() % end); };
    const int queries = 1 + under(300);
    const int keys = 1 + under(300);
    const int last = under(400) - 200;
    const Sequence s{.q = {0, queries, queries},
                     .kv = {0, keys, keys},
                     .prefix = seed % 2 * under(keys),
                     .position = last,
                     .band = {last - under(200), last},
                     .first_key = seed / 2 % 2 * under(keys),
                     .chunk = seed / 4 % 2 * under(200)};
    const auto holds = [](auto band, int row, int column) {
      const auto all = band.TilesOf(row / 128 * 128, 128);
      const auto own = band.TilesOf(row / 64 * 64, 64);
      int found = 0;
      for (int index = all.BeginOf(own); index < all.EndOf(own); ++index)
        found += index >= 0 && index < all.count() && all.At(index) == column / 64 ? 1 : 0;
      return found == 1;
    };
    for (int draw = 0; draw < 300; ++draw) {
      const int query = under(queries);
      const int key = under(keys);
      if (!s.Sees(query, key)) continue;
      ASSERT_TRUE(holds(hopper::backward::Band<Side::kQueries>{s}, query, key)) << "seed " << seed;
      ASSERT_TRUE(holds(hopper::backward::Band<Side::kKeys>{s}, key, query)) << "seed " << seed;
    }
  }
}

// The pieces of keys that each block of a decode launch would take.
std::vector<std::vector<decode::Piece>> PiecesOfBlocks(const AttentionParams& p) {
  const decode::Schedule schedule = decode::MakeSchedule(p, kMultiprocessors);
  ErrorRecord errors;
  std::vector<std::vector<decode::Piece>> blocks(schedule.blocks());
  if (schedule.whole_streams) {
    for (int block = 0; block < schedule.blocks(); ++block)
      blocks[block].push_back(decode::WholeStream(p, schedule, block, errors));
    return blocks;
  }
  std::vector<int64_t> starts = {0};
  for (int batch = 0; batch < p.batch; ++batch)
    starts.push_back(starts.back() + decode::MeasureSequence(p, schedule, batch, errors).units);
  const int64_t share = decode::ShareOf(starts.back(), schedule);

  for (int block = 0; block < schedule.blocks(); ++block) {
    const int team = block / schedule.lanes;
    if (team * share >= starts.back()) continue;
    const auto batch =
        static_cast<int>(std::ranges::upper_bound(starts, team * share) - starts.begin() - 1);
    decode::Walk walk(team, block % schedule.lanes, share, batch, starts[batch],
                      decode::MeasureSequence(p, schedule, batch, errors));
    for (decode::Piece piece = walk.Next(p, schedule, errors);
         piece.kind != decode::Piece::Kind::kNone; piece = walk.Next(p, schedule, errors)) {
      if (piece.kind == decode::Piece::Kind::kKeys) blocks[block].push_back(piece);
    }
  }
  return blocks;
}

AttentionParams Decoding(std::vector<int32_t>& lengths, int kv_heads) {
  return {.k = {.dtype = DType::kBFloat16},
          .batch = static_cast<int>(lengths.size()),
          .q_heads = 4 * kv_heads,
          .kv_heads = kv_heads,
          .q_len = 1,
          .head_dim = 128,
          .value_dim = 128,
          .kv_len = std::ranges::max(lengths),
          .seqused_kv = {lengths.data(), DType::kInt32, 0, 1}};
}

TEST(DecodeScheduleTest, PiecesCoverEachKeyOnceAndInOrder) {
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const bool small = seed % 5 == 0;
    std::vector<int32_t> lengths(1 + random() % (small ? 10 : 70));
    for (int32_t& length : lengths)
      length = static_cast<int32_t>(1 + random() % (16 << random() % (small ? 6 : 11)));
    AttentionParams p = Decoding(lengths, 1 + seed % 9);
    p.batch_invariant = seed % 2 == 0;

    std::map<std::pair<int, int>, std::map<int, decode::Piece>> streams;
    for (const auto& pieces : PiecesOfBlocks(p)) {
      for (const decode::Piece& piece : pieces) {
        auto& stream = streams[std::pair(piece.batch, piece.kv_head)];
        ASSERT_TRUE(stream.emplace(piece.index, piece).second) << "seed " << seed;
      }
    }
    ASSERT_EQ(streams.size(), lengths.size() * p.kv_heads) << "seed " << seed;
    for (const auto& [stream, pieces] : streams) {
      int key = 0;
      for (const auto& [index, piece] : pieces) {
        ASSERT_EQ(piece.first_key, key) << "seed " << seed;
        ASSERT_EQ(piece.count, std::ssize(pieces)) << "seed " << seed;
        key = piece.key_end;
      }
      ASSERT_EQ(key, lengths[stream.first]) << "seed " << seed;
    }
  }
}

TEST(MlaScheduleTest, PiecesCoverEachKeyOnceAndInOrder) {
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    std::vector<int32_t> lengths(1 + random() % 200);
    for (int32_t& length : lengths)
      length = static_cast<int32_t>(1 + random() % (16 << random() % 11));
    AttentionParams p = Decoding(lengths, 1);
    p.q_heads = seed % 2 == 0 ? 16 : 128;
    const mla::Schedule schedule = mla::MakeSchedule(p, kMultiprocessors);
    ErrorRecord errors;
    mla::Demand all;
    for (int batch = 0; batch < p.batch; ++batch)
      all = all.Plus(mla::DemandOf(p, schedule, PlanSequence(p, batch, errors)));
    const mla::Plan plan = mla::MakePlan(schedule, all);

    std::vector<int32_t> covered(lengths.size());
    for (int team = 0; team < schedule.teams; ++team) {
      mla::Walk walk{plan, team * plan.share, std::min((team + 1) * plan.share, plan.Length(all)),
                     0, 0};
      mla::Piece piece{};
      for (walk.Next(p, schedule, 0, errors, piece); piece.count > 0;
           walk.Next(p, schedule, 0, errors, piece)) {
        ASSERT_EQ(piece.key_begin, covered[piece.batch]) << "seed " << seed;
        covered[piece.batch] = piece.key_end;
        ASSERT_EQ(piece.key_end == lengths[piece.batch], team + 1 == piece.first_team + piece.count)
            << "seed " << seed;
      }
    }
    ASSERT_EQ(covered, lengths) << "seed " << seed;
  }
}

TEST(DecodeScheduleTest, StreamsStayWholeOnlyIfShortOrEvenlyMatched) {
  const auto whole = [](int batch, int32_t length, bool dense) {
    std::vector<int32_t> lengths(batch, length);
    AttentionParams p = Decoding(lengths, 8);
    if (dense) p.seqused_kv = {};
    return decode::MakeSchedule(p, kMultiprocessors).whole_streams;
  };
  EXPECT_TRUE(whole(2, 300, false));
  EXPECT_TRUE(whole(16, 9000, true));
  EXPECT_FALSE(whole(16, 9000, false));  // One sequence might be far longer than the rest.
  EXPECT_FALSE(whole(2, 9000, true));
  EXPECT_FALSE(whole(17, 300, true));
}

TEST(DecodeScheduleTest, OneLongSequenceIsSharedEvenly) {
  std::vector<int32_t> lengths(64, 512);
  lengths[40] *= 100;
  const auto blocks = PiecesOfBlocks(Decoding(lengths, 8));
  int64_t most = 0;
  int64_t total = 0;
  for (const auto& pieces : blocks) {
    int64_t keys = 0;
    for (const decode::Piece& piece : pieces) keys += piece.key_end - piece.first_key;
    most = std::max(most, keys);
    total += keys;
  }
  EXPECT_LT(most * std::ssize(blocks), total * 11 / 10);
}

}  // namespace
}  // namespace kernelserve
