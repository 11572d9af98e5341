#include "engine/program/gemm_fusion.h"

#include <algorithm>

#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/gemm/fused_grouped.h"

namespace kernelserve {
namespace {

bool TakeNorm(const Op& op, FusedGemm& fused) {
  const auto* norm = GetIf<Normalize>(&op);
  Gemm& gemm = fused.gemm;
  if (norm == nullptr || !IsPlainRmsNorm(*norm) || gemm.trans_a || !SameRows(norm->out, gemm.a))
    return false;
  for (const Operand& operand : Operands(gemm)) {
    if (operand.name != "a" && MayOverlap(*operand.tensor, norm->out)) return false;
  }
  gemm.a.data = norm->x.data;
  gemm.a.place = norm->x.place;
  fused.norm_eps = norm->effective_eps();
  fused.norm_weight = norm->weight;
  return true;
}

// Makes the gate's output the product's. Empty if it cannot be fused.
std::optional<Activation> TakeGate(const Op& op, Gemm& gemm) {
  const auto* gate = GetIf<GatedActivation>(&op);
  Tensor& out = gemm.out;
  if (gate == nullptr || gate->up.present() || !gate->IsPlain() || !SameRows(out, gate->gate) ||
      !gate->out.IsDense() || gate->out.dtype != out.dtype || gemm.c.present()) {
    return std::nullopt;
  }
  out.shape.back() /= 2;
  out = Tensor::Dense(out.dtype, out.shape, gate->out.data, gate->out.place);
  return gate->activation;
}

}  // namespace

bool SameRows(const Tensor& left, const Tensor& right) {
  return left.data == right.data && left.dtype == right.dtype && left.IsDense() &&
         right.IsDense() && left.elements() == right.elements() &&
         left.shape.back() == right.shape.back();
}

bool IsPlainRmsNorm(const Normalize& norm) {
  return norm.kind == RowKind::kRmsNorm && !norm.bias.present() && !norm.residual.present() &&
         norm.x.IsDense() && norm.x.dtype == norm.out.dtype;
}

std::optional<Op> FuseGemm(std::span<const ProgramOp> ops) {
  const auto product =
      std::ranges::find_if(ops, [](const ProgramOp& part) { return Is<Gemm>(part.op); });
  if (product == ops.end() || product - ops.begin() > 1 || ops.end() - product > 2 ||
      !std::ranges::all_of(ops.first(ops.size() - 1), &ProgramOp::feeds_only_next)) {
    return std::nullopt;
  }
  FusedGemm fused{Get<Gemm>(product->op)};
  if (product != ops.begin() && !TakeNorm(ops.front().op, fused)) return std::nullopt;
  if (product + 1 == ops.end()) return fused;
  fused.gate = TakeGate(ops.back().op, fused.gemm);
  return fused.gate ? std::optional<Op>(fused) : std::nullopt;
}

std::optional<Op> FuseGroupedGemm(std::span<const ProgramOp> ops) {
  const auto* product = GetIf<GroupedGemm>(&ops.front().op);
  if (ops.size() != 2 || product == nullptr || !ops.front().feeds_only_next ||
      product->weights.present()) {
    return std::nullopt;
  }
  GroupedGemm grouped = *product;
  const std::optional<Activation> gate = TakeGate(ops.back().op, grouped.gemm);
  return gate ? std::optional<Op>(FusedGroupedGemm{grouped, *gate}) : std::nullopt;
}

}  // namespace kernelserve
