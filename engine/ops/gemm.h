#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/operand.h"
#include "kernels/common/gemm_params.h"

namespace kernelserve {

// out = activation(alpha * (a @ b) + beta * c + bias), summed in float32 or better.
struct Gemm {
  static constexpr absl::string_view kName = "gemm";

  Tensor a;     // [..., M, K], or [..., K, M] with trans_a
  Tensor b;     // [..., K, N], or [..., N, K] with trans_b
  Tensor c;     // Optional; broadcasts to out. Not read when beta is 0.
  Tensor bias;  // Optional; [N]
  Tensor out;   // [..., M, N], with the leading dimensions of a and b broadcast

  bool trans_a = false;
  bool trans_b = false;
  float alpha = 1;
  std::optional<float> beta;  // If unset, 1 with c, else 0.
  Activation activation = Activation::kNone;
  DType out_dtype = DType::kNone;  // a's if unset.

  OperandList Operands();
  absl::StatusOr<OutputSpecs> Describe() const;

  // These two need a valid op, with its output.
  double Flops() const;
  GemmParams Params() const;

  float effective_beta() const { return beta.value_or(c.present() ? 1 : 0); }
};

}  // namespace kernelserve
