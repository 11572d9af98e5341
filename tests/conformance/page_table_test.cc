// Which entries of a page table matter, and which tables an append refuses, on every backend.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "engine/core/status.h"
#include "engine/ops/attention/reference_head.h"
#include "tests/conformance/attention_spec.h"
#include "tests/conformance/conformance.h"

namespace kernelserve {
namespace {

// By the reference's definition.
bool IsSeen(const Attention& op, int64_t batch, int64_t entry) {
  const int64_t page_size = op.k.shape[op.kv_axes().token];
  for (int64_t head = 0; head < op.q.shape[op.head_axis()]; ++head) {
    const ReferenceHead rows(op, batch, head, Precision::Exact());
    for (int64_t query = 0; query < rows.q_len(); ++query) {
      for (int64_t key = entry * page_size; key < (entry + 1) * page_size; ++key) {
        if (rows.Visible(query, key)) return true;
      }
    }
  }
  return false;
}

// Gives each entry that no query sees one of `ids`. Returns how many of them held keys.
int ReplaceUnseen(const Attention& op, const std::vector<int64_t>& ids) {
  int replaced = 0;
  ForEachElement(op.block_table, [&](const Dims& index, int64_t offset) {
    const auto first_key = static_cast<double>(index[1] * op.k.shape[op.kv_axes().token]);
    if (first_key >= ValueAt(op.seqused_kv, {index[0]}) || IsSeen(op, index[0], index[1])) return;
    op.block_table.Store(offset, static_cast<double>(ids[replaced++ % ids.size()]));
  });
  return replaced;
}

// The page that belongs to no sequence, and so holds NaN.
int64_t SparePage(const Attention& op) {
  int64_t page = 0;
  while (!std::isnan(ValueAt(op.v, {page, 0, 0, 0}))) ++page;
  return page;
}

AttentionSpecs BandSpecs() {
  return {
      {.why = "a page behind the window",
       .q_len = 1,
       .kv_len = 12,
       .window = {3, 0},
       .page_size = 4},
      {.why = "many pages behind the window",
       .head_dim = 128,
       .heads = 4,
       .kv_heads = 2,
       .window = {100, 0},
       .sequences = {{1, 700}, {2, 333}, {1, 20}},
       .page_size = 16},
      {.why = "a prompt's later part",
       .q_len = 150,
       .kv_len = 500,
       .window = {45, 0},
       .page_size = 8},
      {.why = "pages after the last query",
       .q_len = 20,
       .kv_len = 200,
       .causal = true,
       .align = Align::kTopLeft,
       .page_size = 16},
      {.why = "a sequence with no query",
       .layout = Layout::kThd,
       .sequences = {{3, 40}, {0, 50}},
       .page_size = 16},
      {.why = "pages of earlier chunks", .q_len = 40, .kv_len = 330, .chunk = 100, .page_size = 16},
      {.why = "pages of left padding",
       .q_len = 3,
       .kv_len = 300,
       .kv_start = {150},
       .page_size = 8},
      {.why = "pages between a prefix and a window",
       .q_len = 2,
       .kv_len = 200,
       .window = {20, 0},
       .prefix_lens = {4},
       .page_size = 8},
  };
}

using UnseenPagesTest = Conformance;

TEST_P(UnseenPagesTest, OutsideTheBandAreNeitherCheckedNorRead) {
  ExpectInEachDType([](DType dtype) {
    Cases cases;
    for (const AttentionSpec& spec : BandSpecs()) {
      const Attention freed = ForwardOf(cases.emplace_back(BuildForward(spec, dtype)));
      EXPECT_GT(ReplaceUnseen(freed, {-1, INT32_MAX, freed.k.shape[0], INT32_MIN}), 0);
      const Attention reused = ForwardOf(cases.emplace_back(BuildForward(spec, dtype)));
      ReplaceUnseen(reused, {SparePage(reused)});
    }
    return cases;
  });
}

// Keys 128 to 255 are hidden, unless from all but the last query of the last head.
Case WithHiddenKeys(bool by_blocks, bool one_sees, DType dtype) {
  Case test = BuildForward({.why = "pages under a mask",
                            .q_len = 130,
                            .kv_len = 300,
                            .page_size = 16,
                            .mask = by_blocks ? "" : "hqk",
                            .block_mask = by_blocks ? "hqk" : ""},
                           dtype);
  const Attention& op = ForwardOf(test);
  const Tensor& mask = by_blocks ? op.block_mask : op.mask;
  Assign(mask, [&](const Dims& index) {
    return index[2] / (by_blocks ? 1 : 128) != 1 ||
           (one_sees && index[0] == 1 && index[1] == mask.shape[1] - 1);
  });
  for (int64_t entry = one_sees ? 15 : 8; entry < 16; ++entry) op.block_table.Store(entry, -1);
  if (one_sees) test.error = "block_table[0, 15] is -1";
  return test;
}

TEST_P(UnseenPagesTest, UnderAMaskNeedNotExist) {
  ExpectInEachDType([](DType dtype) {
    Cases cases;
    for (const bool by_blocks : {false, true}) {
      for (const bool one_sees : {false, true})
        cases.push_back(WithHiddenKeys(by_blocks, one_sees, dtype));
    }
    return cases;
  });
}

TEST_P(UnseenPagesTest, OneSeenKeyMakesAPageMatter) {
  Cases cases;
  Case& test = cases.emplace_back(BuildForward(
      {.why = "the window's first key", .q_len = 1, .kv_len = 24, .window = {8, 0}, .page_size = 8},
      DType::kFloat16));
  for (const int entry : {0, 1}) ForwardOf(test).block_table.Store(entry, -1);
  test.error = "block_table[0, 1] is -1";
  Expect(cases);
}

INSTANTIATE_TEST_SUITE_P(, UnseenPagesTest, testing::ValuesIn(SubjectsFor(Attention::kName)),
                         testing::PrintToStringParamName());

class SharedSlotTest : public Conformance {
 protected:
  static constexpr int64_t kPageSize = 4;

  // Each sequence adds `tokens` after the `held` that it has. `pages` is the table, row by row.
  static Case Build(const std::vector<int64_t>& held, int64_t tokens,
                    const std::vector<int64_t>& pages, bool packed, std::string error) {
    Case test{.why = "sequences that share pages", .error = std::move(error)};
    const int64_t batch = std::ssize(held);
    const int64_t width = std::ssize(pages) / batch;
    const Dims rows = packed ? Dims{batch * tokens, 1, 16} : Dims{batch, tokens, 1, 16};
    const Dims pool = {std::ranges::max(pages) + 1, kPageSize, 1, 16};
    AppendKv append = {.k = test.AddInput(DType::kFloat16, rows),
                       .v = test.AddInput(DType::kFloat16, rows),
                       .k_cache = test.AddInput(DType::kFloat16, pool),
                       .v_cache = test.AddInput(DType::kFloat16, pool),
                       .seqused_kv = AddIndices(test, held, {})};
    append.block_table = test.AddInput(DType::kInt32, {batch, width});
    Assign(append.block_table, [&](const Dims& at) { return pages[at[0] * width + at[1]]; });
    if (packed) append.cu_seqlens_q = AddIndices(test, Offsets(std::vector(batch, tokens)), {});
    test.op = append;
    if (GetParam().op == Rope::kName) {
      Rope rope{.x = test.AddInput(DType::kFloat16, rows)};
      rope.append = append;
      rope.positions = test.AddInput(DType::kInt32, {rows[packed ? 0 : 1]});
      Fill(rope.positions, 3);
      test.op = rope;
      test.AddOutputs({});
    }
    return test;
  }
};

TEST_P(SharedSlotTest, IsRefusedByName) {
  Cases cases;
  for (const bool packed : {false, true}) {
    cases.push_back(Build({2, 2}, 1, {1, 1}, packed, "slot 2 of page 1"));
    cases.push_back(Build({1, 0, 7}, 3, {2, 0, 0, 1, 0, 0, 0, 2, 3}, packed, "slot 3 of page 2"));
    cases.push_back(Build({3}, 5, {1, 1}, packed, "slot 3 of page 1"));  // Within one sequence.
    for (const int64_t batch : {256, 3000}) {
      std::vector<int64_t> pages = Offsets(std::vector<int64_t>(batch - 1, 1));
      pages.back() = 17;
      cases.push_back(Build(std::vector<int64_t>(batch, 1), 1, pages, packed, "slot 1 of page 17"));
    }
  }
  Expect(cases);
}

TEST_P(SharedSlotTest, ASharedPageIsNoFault) {
  Cases cases;
  for (const bool packed : {false, true}) {
    cases.push_back(Build({0, 2}, 2, {1, 1}, packed, ""));        // Slots of their own.
    cases.push_back(Build({4, 4}, 3, {0, 1, 0, 2}, packed, ""));  // A common prefix.
    cases.push_back(
        Build({0, 1, 2, 3}, 1, {0, 0, 0, 0}, packed, ""));  // More sequences than pages.
  }
  Expect(cases);
  ExpectSelfTestsToPass(cases);
}

INSTANTIATE_TEST_SUITE_P(Append, SharedSlotTest, testing::ValuesIn(SubjectsFor(AppendKv::kName)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Rope, SharedSlotTest, testing::ValuesIn(SubjectsFor(Rope::kName)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kernelserve
