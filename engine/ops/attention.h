#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/operand.h"
#include "kernels/common/attention_params.h"

namespace kernelserve {

enum class Layout : uint8_t { kBshd, kBhsd };
enum class Align : uint8_t { kBottomRight, kTopLeft };

// A query at key position p sees keys p - left to p + right.
struct Window {
  static constexpr int64_t kUnbounded = -1;
  int64_t left = kUnbounded, right = kUnbounded;
};

// out = softmax(scale * q k^T) v, over the keys that each query sees. Shapes are given for kBshd.
struct Attention {
  static constexpr absl::string_view kName = "attention";

  Tensor q;    // [B, Sq, Hq, D]
  Tensor k;    // [B, Skv, Hkv, D]
  Tensor v;    // [B, Skv, Hkv, Dv]
  Tensor out;  // [B, Sq, Hq, Dv]
  Tensor lse;  // [B, Hq, Sq] in either layout; with return_lse

  Layout layout = Layout::kBshd;
  std::optional<float> scale;  // 1 / sqrt(D) if unset.
  bool causal = false;
  Align align = Align::kBottomRight;
  Window window;
  bool return_lse = false;
  DType out_dtype = DType::kNone;  // q's if unset.

  OperandList Operands();
  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const;

  // The op as kernels take it. The op must be valid.
  AttentionParams Params() const;

  int token_axis() const { return layout == Layout::kBshd ? 1 : 2; }
  int head_axis() const { return layout == Layout::kBshd ? 2 : 1; }
};

}  // namespace kernelserve
