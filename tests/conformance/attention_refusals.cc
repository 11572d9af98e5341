// Index tensors with one bad value, which only a kernel can find.
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "tests/conformance/attention_cases.h"

namespace kernelserve {
namespace {

using Build = Case (*)(const AttentionSpec&, DType);

AttentionSpec ThreeSequences(Layout layout) {
  return {.why = "a bad index",
          .heads = 1,
          .layout = layout,
          .causal = true,
          .sequences = {{4, 10}, {9, 40}, {3, 20}}};
}

Case WithEntry(Case test, const char* name, int64_t index, int32_t value) {
  FindOperand(test.op, name)->Store(index, value);
  test.error = absl::StrCat(name, "[", index, "] is ", value, ";");
  return test;
}

Cases BadLengths(Build build, DType dtype) {
  Cases cases;
  const auto add = [&](const AttentionSpec& spec, const char* name, int64_t index, int32_t value) {
    cases.push_back(WithEntry(build(spec, dtype), name, index, value));
  };
  AttentionSpec packed = ThreeSequences(Layout::kThd);
  for (const char* name : {"cu_seqlens_q", "cu_seqlens_kv"}) {
    add(packed, name, 0, 1);
    add(packed, name, 1, -1);
    add(packed, name, 1, INT32_MAX);
    add(packed, name, 2, 3);
    add(packed, name, 3, INT32_MIN);
  }
  add(packed, "cu_seqlens_q", 3, 17);
  add(packed, "cu_seqlens_kv", 3, 71);
  packed.padding = {1, 1};
  add(packed, "seqused_q", 0, 6);
  add(packed, "seqused_kv", 2, 22);

  AttentionSpec padded = ThreeSequences(Layout::kBshd);
  padded.prefix_lens = {1, 2, 3};
  add(padded, "seqused_q", 2, 10);
  add(padded, "seqused_q", 1, -1);
  add(padded, "seqused_kv", 0, 41);
  add(padded, "seqused_kv", 1, INT32_MAX);
  add(padded, "seqused_kv", 2, INT32_MIN);
  add(padded, "prefix_lens", 1, -1);
  padded.kv_start = {1, 2, 3};
  add(padded, "kv_start", 0, 11);
  add(padded, "kv_start", 2, -1);

  packed = ThreeSequences(Layout::kThd);
  packed.bias = packed.mask = packed.block_mask = "qk";
  packed.block_size = {4};
  for (const char* name : {"bias", "mask", "block_mask"}) {
    for (const int dim : {0, 1}) {
      Case& test = cases.emplace_back(build(packed, dtype));
      --FindOperand(test.op, name)->shape[dim];
      if (auto* backward = GetIf<AttentionBackward>(&test.op); backward && backward->return_dbias)
        backward->dbias.shape = backward->forward.bias.shape;
      test.error = dim == 0 ? "sequence 1 uses 9 queries" : "sequence 1 uses 40 keys";
    }
  }
  return cases;
}

}  // namespace

Cases AttentionBadIndexCases(DType dtype) {
  Cases cases = BadLengths(BuildForward, dtype);
  AttentionSpec paged = ThreeSequences(Layout::kThd);
  paged.page_size = 16;  // The pool then has 7 pages, and the table room for 80 keys in a row.
  cases.push_back(WithEntry(BuildForward(paged, dtype), "seqused_kv", 1, 81));
  const auto add_page = [&](int64_t sequence, int64_t entry, int32_t page) {
    Case& test = cases.emplace_back(BuildForward(paged, dtype));
    const Tensor& table = ForwardOf(test).block_table;
    table.Store(sequence * table.strides[0] + entry, page);
    test.error = absl::StrCat("block_table[", sequence, ", ", entry, "] is ", page, ",");
  };
  add_page(0, 0, -1);
  add_page(1, 2, 7);
  add_page(2, 1, INT32_MAX);
  paged.sequences[1] = {1, 700};
  paged.page_size = 1;
  add_page(1, 699, INT32_MIN);
  return cases;
}

Cases BackwardBadIndexCases(DType dtype) {
  return BadLengths([](const AttentionSpec& spec, DType type) { return BuildBackward(spec, type); },
                    dtype);
}

}  // namespace kernelserve
