#pragma once

#include <array>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/element_formula.h"
#include "engine/ops/operand.h"
#include "kernels/common/elementwise/params.h"

// Ops that run on the elementwise kernels, and have rules of their own for dtypes and shapes.
namespace kernelserve {

class OpTable;

struct Cast {
  static constexpr absl::string_view kName = "cast";

  Tensor x, out;
  DType out_dtype = DType::kNone;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 8 * static_cast<double>(out.elements()); }
  ElementwiseParams Params() const;
};

ElementFormula ElementFormulaOf(const Cast& op);

// out = x * alpha
struct Scale {
  static constexpr absl::string_view kName = "scale";

  Tensor x, out;
  float alpha = 1;
  DType out_dtype = DType::kNone;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 8 * static_cast<double>(out.elements()); }
  ElementwiseParams Params() const;
};

ElementFormula ElementFormulaOf(const Scale& op);

// out = activation(gate) * (up + up_offset)
struct GatedActivation {
  static constexpr absl::string_view kName = "gated_activation";

  Tensor gate, up;  // Without up, the gate's last dimension holds both halves.
  Tensor out;
  Activation activation = Activation::kSilu;
  DType out_dtype = DType::kNone;

  std::optional<float> limit;  // First clamps the gate from above, and up on both sides.
  float alpha = 1;             // SiLU is x * sigmoid(alpha * x).
  float up_offset = 0;
  bool interleaved = false;  // Without up: gate and up alternate.

  // Whether it is just activation(gate) * up, of two tensors or two halves.
  bool IsPlain() const { return !limit && alpha == 1 && up_offset == 0 && !interleaved; }

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 8 * static_cast<double>(out.elements()); }
  ElementwiseParams Params() const;

  // The gate and up, each with out's shape.
  std::array<Tensor, 2> Halves() const;
};

// A piece is one row, or part of one.
int64_t PieceCount(const GatedActivation& op);
Piece ComputePiece(const GatedActivation& op, int64_t piece, Precision precision);

void AddConversionOps(OpTable& table);

}  // namespace kernelserve
