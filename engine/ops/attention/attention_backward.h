#pragma once

#include "engine/ops/attention/attention.h"
#include "engine/ops/formula.h"

namespace kernelserve {

// The gradients of an Attention with respect to q, k, v, its sinks and its bias.
struct AttentionBackward {
  static constexpr absl::string_view kName = "attention_backward";

  // As it was run, with no pages and no quantised tensors. Its out and lse are inputs here, and its
  // options for outputs are not read.
  Attention forward;
  Tensor dout;        // out's shape and dtype.
  Tensor dq, dk, dv;  // Like q, k and v.
  Tensor dsinks;      // Like sinks, if there are any.
  bool return_dbias = false;
  Tensor dbias;  // Like bias, with return_dbias.

  absl::StatusOr<OutputSpecs> Describe() const;

  // The rest need a valid op. Five products take the place of the forward pass's two.
  double Flops() const { return 2.5 * forward.Flops(); }
  double WorstCaseFlops() const { return 2.5 * forward.WorstCaseFlops(); }
  AttentionBackwardParams Params() const;
};

// A piece is one row of dq, one of dk and dv, one of dsinks, or one element of dbias.
int64_t PieceCount(const AttentionBackward& op);
Formula FormulaOf(const AttentionBackward& op, Precision precision);
void CheckValues(const AttentionBackward& op, ErrorRecord& errors);
void MakePlausible(const AttentionBackward& op);

}  // namespace kernelserve
