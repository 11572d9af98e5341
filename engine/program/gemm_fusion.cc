#include "engine/program/gemm_fusion.h"

#include <algorithm>

#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/gemm/gemm.h"
#include "engine/ops/norm/normalize.h"

namespace kernelserve {
namespace {

// Whether two views are the same rows, even if their leading dimensions differ.
bool SameRows(const Tensor& left, const Tensor& right) {
  return left.data == right.data && left.dtype == right.dtype && left.IsDense() &&
         right.IsDense() && left.elements() == right.elements() &&
         left.shape.back() == right.shape.back();
}

bool TakeNorm(const Op& op, FusedGemm& fused) {
  const auto* norm = GetIf<Normalize>(&op);
  Gemm& gemm = fused.gemm;
  if (norm == nullptr || norm->kind != RowKind::kRmsNorm || norm->bias.present() ||
      norm->residual.present() || !norm->x.IsDense() || norm->x.dtype != norm->out.dtype ||
      gemm.trans_a || !SameRows(norm->out, gemm.a)) {
    return false;
  }
  for (const Operand& operand : Operands(gemm)) {
    if (operand.name != "a" && MayOverlap(*operand.tensor, norm->out)) return false;
  }
  gemm.a.data = norm->x.data;
  gemm.a.place = norm->x.place;
  fused.norm_eps = norm->effective_eps();
  fused.norm_weight = norm->weight;
  return true;
}

bool TakeGate(const Op& op, FusedGemm& fused) {
  const auto* gate = GetIf<GatedActivation>(&op);
  Tensor& out = fused.gemm.out;
  if (gate == nullptr || gate->up.present() || !gate->IsPlain() || !SameRows(out, gate->gate) ||
      !gate->out.IsDense() || gate->out.dtype != out.dtype || fused.gemm.c.present()) {
    return false;
  }
  out.shape.back() /= 2;
  out = Tensor::Dense(out.dtype, out.shape, gate->out.data, gate->out.place);
  fused.gate = gate->activation;
  return true;
}

}  // namespace

std::optional<Op> FuseGemm(std::span<const ProgramOp> ops) {
  const auto product =
      std::ranges::find_if(ops, [](const ProgramOp& part) { return Is<Gemm>(part.op); });
  if (product == ops.end() || product - ops.begin() > 1 || ops.end() - product > 2 ||
      !std::ranges::all_of(ops.first(ops.size() - 1), &ProgramOp::feeds_only_next)) {
    return std::nullopt;
  }
  FusedGemm fused{Get<Gemm>(product->op)};
  if (product != ops.begin() && !TakeNorm(ops.front().op, fused)) return std::nullopt;
  if (product + 1 != ops.end() && !TakeGate(ops.back().op, fused)) return std::nullopt;
  return fused;
}

}  // namespace kernelserve
