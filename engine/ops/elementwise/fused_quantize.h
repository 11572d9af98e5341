#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/formula.h"
#include "engine/ops/operand.h"
#include "kernels/common/params/row_quantize_params.h"

namespace kernelserve {

class OpTable;

// Two ops in a program: an RMS norm or a SiLU gate, and the quantising of its rows.
struct FusedQuantize {
  static constexpr absl::string_view kName = "fused_quantize";

  Tensor x;            // [rows, width]
  Tensor up;           // Like x, for a gate.
  Tensor norm_weight;  // Optional; [width]
  Tensor out, out_scale;
  float norm_eps = 0;
  bool in_blocks = false;
  DType out_dtype = DType::kNone;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 24 * static_cast<double>(out.elements()); }
  RowQuantizeParams Params() const;
};

void ComputeReference(const FusedQuantize& op, ErrorRecord& errors);

// A last place in the first op's result can move a code to its neighbour, so that is allowed.
absl::Status VerifyResults(const FusedQuantize& op, const VerifyScope& scope);

void AddFusedQuantize(OpTable& table);

}  // namespace kernelserve
