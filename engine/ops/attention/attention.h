#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ops/attention/heads.h"
#include "engine/ops/formula.h"
#include "engine/ops/operand.h"
#include "kernels/common/params/attention_params.h"

namespace kernelserve {

enum class Align : uint8_t { kBottomRight, kTopLeft };

// A query at key position p sees keys p - left to p + right.
struct Window {
  static constexpr int64_t kUnbounded = -1;
  int64_t left = kUnbounded, right = kUnbounded;
};

struct BlockSize {
  int64_t queries = 128, keys = 128;
};

// out = softmax(scale * q k^T) v, over the keys that each query sees. Shapes are given for kBshd.
// The proto's AttentionOp says what each option means.
struct Attention {
  static constexpr absl::string_view kName = "attention";

  Tensor q;    // [B, Sq, Hq, D]
  Tensor k;    // [B, Skv, Hkv, D], or a page pool
  Tensor v;    // [B, Skv, Hkv, Dv], or a page pool
  Tensor out;  // [B, Sq, Hq, Dv]
  Tensor lse;  // [B, Hq, Sq], or [Hq, Tq] in kThd; with return_lse

  Layout layout = Layout::kBshd;
  std::optional<float> scale;  // 1 / sqrt(D) if unset.
  bool causal = false;
  Align align = Align::kBottomRight;
  Window window;
  bool return_lse = false;
  DType out_dtype = DType::kNone;  // If unset, q's, or bfloat16 for a quantised q.

  Tensor cu_seqlens_q, cu_seqlens_kv;  // int32 [B + 1]
  Tensor seqused_q, seqused_kv;        // int32 [B]
  Tensor prefix_lens;                  // int32 [B]
  Tensor block_table;                  // int32 [B, max_pages]
  PageLayout page_layout = PageLayout::kNhd;
  Tensor q_scale, k_scale, v_scale;  // float32, one value, [Hkv] or [B, Hkv]

  float softcap = 0;
  Tensor alibi_slopes;              // float32 [Hq] or [B, Hq]
  Tensor sinks;                     // float32 [Hq]
  Tensor bias;                      // Broadcasts to [B, Hq, Sq, Skv].
  Tensor mask;                      // bool; the same.
  Tensor block_mask;                // bool [B, Hq, Sq / block, Skv / block]; B and Hq broadcast.
  std::vector<int64_t> block_size;  // Queries and keys, or one number for both; empty is 128.

  float dropout = 0;
  std::optional<uint64_t> seed;  // 0 if unset; a server picks one.

  bool return_stats = false;
  Tensor row_max, row_sum;  // Like lse.

  bool batch_invariant = false;

  int64_t chunk = 0;  // Keys in each; 0 for none.
  Tensor kv_start;    // int32 [B]
  bool float8_weights = false;
  Tensor seeds;  // int64 or uint64 [1], in place of seed.

  absl::StatusOr<OutputSpecs> Describe() const;

  // The rest need a valid op. Flops cannot see lengths that are in tensors: it takes packed
  // sequences to be equally long, and all of a sequence's rows to be in use.
  double Flops() const;
  double WorstCaseFlops() const;
  AttentionParams Params() const;

  BlockSize block() const {
    return block_size.empty() ? BlockSize() : BlockSize{block_size.front(), block_size.back()};
  }
  int token_axis() const { return AxesOf(layout).token; }
  int head_axis() const { return AxesOf(layout).head; }
  Axes kv_axes() const { return block_table.present() ? AxesOf(page_layout) : AxesOf(layout); }
  int64_t batch() const { return layout == Layout::kThd ? cu_seqlens_q.shape[0] - 1 : q.shape[0]; }
};

// A piece is one query of one head.
int64_t PieceCount(const Attention& op);
Piece ComputePiece(const Attention& op, int64_t piece, Precision precision);
void CheckValues(const Attention& op, ErrorRecord& errors);
void MakePlausible(const Attention& op);

}  // namespace kernelserve
