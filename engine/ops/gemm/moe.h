#pragma once

#include "absl/status/statusor.h"
#include "engine/ops/formula.h"
#include "engine/ops/gemm/gemm.h"
#include "kernels/common/params/moe_params.h"

namespace kernelserve {

// Picks each token's top_k experts, and sorts the choices by expert.
struct MoeRoute {
  static constexpr absl::string_view kName = "moe_route";

  Tensor logits;            // [T, E]
  Tensor experts, weights;  // int32 and float32 [T, top_k]
  Tensor mask;              // bit [T, E]
  Tensor counts, offsets;   // int32 [E] and [E + 1]
  Tensor order;             // int32 [T * top_k]
  int64_t top_k = 0;
  bool renormalize = true;

  Scoring scoring = Scoring::kSoftmax;
  Tensor bias;  // Optional; [E]. It is for the choice only.
  int64_t groups = 1;
  std::optional<int64_t> top_groups;  // If unset, all.
  float scale = 1;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const;
  RouteParams Params() const;
};

// A piece is one token's choices or, last, the sorting of them all.
int64_t PieceCount(const MoeRoute& op);
Piece ComputePiece(const MoeRoute& op, int64_t piece, Precision precision);
void CheckValues(const MoeRoute& op, ErrorRecord& errors);

// Rows offsets[e] to offsets[e + 1] - 1 are multiplied by expert e's matrix.
struct GroupedGemm {
  static constexpr absl::string_view kName = "grouped_gemm";

  Gemm gemm;            // a is [M, K]. b, b_scale and bias begin with a dimension of experts.
  Tensor offsets;       // int32 [E + 1]
  Tensor order;         // int32 [M]; for either of the next two.
  Tensor weights;       // [T, M / T]. Token t of out is the weighted sum of its slots' rows.
  bool gather = false;  // a is [T, K], and row r is its row order[r] / (M / T).

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const;
  GroupedParams Params() const;
  WeightSlot weight_slot() { return gemm.weight_slot(); }

  // All of a by one expert's matrix, with no output. A packed weight stays whole.
  Gemm ForExpert(int64_t expert) const;
  int64_t experts() const { return gemm.packed ? gemm.packed->experts : gemm.b.shape[0]; }
  int64_t rows() const { return gather ? order.shape[0] : gemm.a.shape[0]; }
  int64_t top_k() const;
};

// A piece is one row, or part of one.
int64_t PieceCount(const GroupedGemm& op);
Piece ComputePiece(const GroupedGemm& op, int64_t piece, Precision precision);
void CheckValues(const GroupedGemm& op, ErrorRecord& errors);
void MakePlausible(const GroupedGemm& op);

}  // namespace kernelserve
