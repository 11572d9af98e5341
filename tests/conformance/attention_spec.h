#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/case.h"
#include "tests/conformance/paging.h"

namespace kernelserve {

// What one sequence uses.
struct Lengths {
  int64_t q = 0, kv = 0;
};

// A recipe for an attention case. Every row, page slot and bias that is not in use holds NaN.
struct AttentionSpec {
  std::string why;
  int64_t q_len = 70, kv_len = 150, head_dim = 64;
  int64_t value_dim = 0;        // head_dim if 0.
  bool values_in_keys = false;  // v is a view of k's first channels.
  int64_t batch = 1, heads = 2;
  int64_t kv_heads = 0;  // heads if 0.
  Layout layout = Layout::kBshd;
  bool causal = false;
  Align align = Align::kBottomRight;
  Window window;
  std::optional<float> scale;
  bool return_lse = true;
  DType out_dtype = DType::kNone;
  float magnitude = 1;  // Of q and k.

  std::vector<Lengths> sequences;  // If any, in place of q_len, kv_len and batch.
  Lengths padding;                 // Rows that each sequence owns but does not use.
  int64_t trailing_rows = 0;       // After the last offset, in thd.
  std::vector<int64_t> prefix_lens, kv_start;
  int64_t chunk = 0;

  int64_t page_size = 0;  // 0 for no pages.
  PageLayout page_layout = PageLayout::kNhd;
  DType cache_dtype = DType::kNone;  // Of k and v, if they are quantised.
  bool quantized_q = false;
  CacheScales scales = CacheScales::kNone;
  bool float8_weights = false;

  float softcap = 0;
  bool sinks = false;

  // Shapes, as the last few letters of "bhqk" (of "bh" for alibi) with 1 for a dimension that
  // broadcasts. Empty leaves the tensor out.
  std::string alibi, bias, mask, block_mask;
  std::vector<int64_t> block_size;
  DType bias_dtype = DType::kNone;  // The case's if unset.

  // If any, the mask shows each sequence just these keys, and is [B, 1, 1, Skv].
  std::vector<std::pair<int64_t, int64_t>> shown_keys;

  float dropout = 0;
  uint64_t seed = 0x9E3779B97F4A7C15;
  bool seed_is_stored = false;  // In a tensor.
  bool return_stats = false;

  Storage q, k, v, out, lse;
  Storage tables, masks;  // For index tensors, scales, slopes and sinks; for the three masks.
  Storage dout, dq, dk, dv;
};
using AttentionSpecs = std::vector<AttentionSpec>;

Case BuildForward(const AttentionSpec& spec, DType dtype);
Cases BuildForward(const AttentionSpecs& specs, DType dtype);

// With out and lse from the reference forward pass. A bias gets its gradient, unless that would
// cancel to zero.
Case BuildBackward(AttentionSpec spec, DType dtype);
Cases BuildBackward(const AttentionSpecs& specs, DType dtype);

// The op of a forward case, or the forward op in a backward case.
Attention& ForwardOf(Case& test);

}  // namespace kernelserve
