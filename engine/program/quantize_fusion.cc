#include "engine/program/quantize_fusion.h"

#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/elementwise/fused_quantize.h"
#include "engine/ops/elementwise/quantize.h"
#include "engine/ops/norm/normalize.h"
#include "engine/program/gemm_fusion.h"

namespace kernelserve {
namespace {

// A dense tensor, with its leading dimensions as one.
Tensor AsMatrix(const Tensor& tensor) {
  if (!tensor.present()) return tensor;
  const int64_t width = tensor.shape.back();
  return Tensor::Dense(tensor.dtype, {tensor.elements() / width, width}, tensor.data, tensor.place);
}

bool TakeNorm(const Op& op, const Tensor& result, FusedQuantize& fused) {
  const auto* norm = GetIf<Normalize>(&op);
  if (norm == nullptr || !IsPlainRmsNorm(*norm) || !SameRows(norm->out, result)) return false;
  fused.x = AsMatrix(norm->x);
  fused.norm_weight = norm->weight;
  fused.norm_eps = norm->effective_eps();
  return true;
}

bool TakeGate(const Op& op, const Tensor& result, FusedQuantize& fused) {
  const auto* gate = GetIf<GatedActivation>(&op);
  if (gate == nullptr || !gate->IsPlain() || gate->activation != Activation::kSilu ||
      !SameRows(gate->out, result) || gate->gate.dtype != result.dtype || !gate->gate.IsDense() ||
      (gate->up.present() && !gate->up.IsDense())) {
    return false;
  }
  const std::array<Tensor, 2> halves =
      GatedActivation{
          .gate = AsMatrix(gate->gate), .up = AsMatrix(gate->up), .out = AsMatrix(result)}
          .Halves();
  fused.x = halves[0];
  fused.up = halves[1];
  return true;
}

}  // namespace

std::optional<Op> FuseQuantize(std::span<const ProgramOp> ops) {
  using enum Quantize::Granularity;
  const auto* quantize = GetIf<Quantize>(&ops.back().op);
  if (ops.size() != 2 || !ops.front().feeds_only_next || quantize == nullptr ||
      !quantize->IsPlain() || (quantize->granularity != kRow && quantize->granularity != kBlock) ||
      quantize->x.elements() == 0 || !quantize->out.IsDense() || !quantize->out_scale.IsDense()) {
    return std::nullopt;
  }
  FusedQuantize fused{.out = AsMatrix(quantize->out),
                      .out_scale = AsMatrix(quantize->out_scale),
                      .in_blocks = quantize->granularity == kBlock,
                      .out_dtype = quantize->out_dtype};
  if (!TakeNorm(ops.front().op, quantize->x, fused) &&
      !TakeGate(ops.front().op, quantize->x, fused))
    return std::nullopt;
  return fused;
}

}  // namespace kernelserve
