#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/formula.h"
#include "engine/ops/gemm/scales.h"
#include "engine/ops/op.h"
#include "kernels/common/params/gemm_params.h"

namespace kernelserve {

// out = activation(alpha * (a @ b) + beta * c + bias), summed in float32; or for integers in int32,
// and for float64 in that.
struct Gemm {
  static constexpr absl::string_view kName = "gemm";

  Tensor a;     // [..., M, K], or [..., K, M] with trans_a
  Tensor b;     // [..., K, N], or [..., N, K] with trans_b; or the bytes of a packed weight
  Tensor c;     // Optional; broadcasts to out. Not read when beta is 0.
  Tensor bias;  // Optional; [N]
  Tensor out;   // [..., M, N], with the leading dimensions of a and b broadcast

  bool trans_a = false;
  bool trans_b = false;
  float alpha = 1;
  std::optional<float> beta;  // If unset, 1 with c, else 0.
  Activation activation = Activation::kNone;
  DType out_dtype = DType::kNone;

  Tensor a_scale, b_scale;  // Optional; see LineUpScales.
  std::optional<WeightLayout> packed;

  absl::StatusOr<OutputSpecs> Describe() const;

  // These need a valid op, with its output.
  double Flops() const;
  GemmParams Params() const;

  WeightSlot weight_slot() { return {&b, &packed}; }
  absl::StatusOr<Scales> ScalesOfA() const;
  absl::StatusOr<Scales> ScalesOfB() const;
  Dims b_shape() const { return packed ? Dims{packed->n, packed->k} : b.shape; }
  int64_t depth() const { return a.shape[a.rank() - (trans_a ? 2 : 1)]; }
  float effective_beta() const { return beta.value_or(c.present() ? 1 : 0); }
};

// A piece is one row, or part of one.
int64_t PieceCount(const Gemm& op);
Piece ComputePiece(const Gemm& op, int64_t piece, Precision precision);
void MakePlausible(const Gemm& op);

// A run of ops in a program: gate(gemm(rms_norm(a))), where either of the outer two may be absent.
struct FusedGemm {
  static constexpr absl::string_view kName = "fused_gemm";

  Gemm gemm;  // Its `out` is the last op's.
  std::optional<float> norm_eps;
  Tensor norm_weight;
  std::optional<Activation> gate;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return gemm.Flops() * (gate ? 2 : 1); }
  FusedGemmParams Params() const;
  WeightSlot weight_slot() { return gemm.weight_slot(); }
};

int64_t PieceCount(const FusedGemm& op);
Piece ComputePiece(const FusedGemm& op, int64_t piece, Precision precision);
void MakePlausible(const FusedGemm& op);

}  // namespace kernelserve
