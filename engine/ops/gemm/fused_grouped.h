#pragma once

#include "engine/ops/gemm/moe.h"

namespace kernelserve {

// A type of its own, so that no kernel of plain grouped products takes it.
struct FusedGroupedParams {
  GroupedParams product;
  Activation gate = Activation::kNone;
};

// Two ops in a program: a grouped product with no weights, and a gate between its rows' halves.
struct FusedGroupedGemm {
  static constexpr absl::string_view kName = "fused_grouped_gemm";

  GroupedGemm grouped;  // Its `out` is the gate's.
  Activation gate = Activation::kSilu;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 2 * grouped.Flops(); }
  FusedGroupedParams Params() const { return {Product().Params(), gate}; }

  // With out as wide as it would be before the gate.
  GroupedGemm Product() const;
};

// A piece is one row.
inline int64_t PieceCount(const FusedGroupedGemm& op) { return op.grouped.rows(); }
Piece ComputePiece(const FusedGroupedGemm& op, int64_t piece, Precision precision);
inline void CheckValues(const FusedGroupedGemm& op, ErrorRecord& errors) {
  CheckValues(op.grouped, errors);
}
inline void MakePlausible(const FusedGroupedGemm& op) { MakePlausible(op.grouped); }

}  // namespace kernelserve
