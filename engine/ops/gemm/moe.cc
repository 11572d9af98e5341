#include "engine/ops/gemm/moe.h"

#include <algorithm>

#include "engine/core/status.h"
#include "engine/ops/attention/heads.h"
#include "engine/ops/gemm/fused_grouped.h"

namespace kernelserve {
namespace {

constexpr int64_t kMostExperts = 4096;
constexpr int64_t kMostSlots = ErrorRecord::kIndexLimit;

// What one expert has of a tensor whose first dimension counts them, or has size 1.
Tensor OfExpert(Tensor tensor, int64_t expert) {
  if (tensor.rank() == 0) return tensor;
  if (tensor.shape[0] > 1)
    tensor.data = Advanced(tensor.data, tensor.dtype, expert * tensor.strides[0]);
  tensor.shape.erase(tensor.shape.begin());
  tensor.strides.erase(tensor.strides.begin());
  return tensor;
}

int64_t ExpertStride(const Tensor& tensor) {
  return tensor.rank() > 0 && tensor.shape[0] > 1 ? tensor.strides[0] : 0;
}

absl::Status CheckExperts(const GroupedGemm& op) {
  const Gemm& gemm = op.gemm;
  if (!gemm.b.present()) return Invalid("b is required");
  if (!gemm.packed) KS_RETURN_IF_ERROR(RequireRank("b", gemm.b, 3));
  if (op.experts() < 1 || op.experts() > kMostExperts) {
    return Invalid("b has ", op.experts(), " experts; it needs a first dimension of 1 to ",
                   kMostExperts);
  }
  for (const auto& [name, tensor] : {std::pair{"bias", &gemm.bias}, {"b_scale", &gemm.b_scale}}) {
    if (tensor->rank() == 0 || tensor->shape[0] == 1 || tensor->shape[0] == op.experts()) continue;
    return Invalid(name, ".shape is ", ToString(tensor->shape), "; its first size must be ",
                   op.experts(), ", one for each expert, or 1");
  }
  if (gemm.bias.present()) KS_RETURN_IF_ERROR(RequireRank("bias", gemm.bias, 2));
  if (!op.offsets.present()) return Invalid("offsets is required");
  return RequireTable("offsets", op.offsets, DType::kInt32, {{op.experts() + 1}});
}

absl::Status CheckOrder(const GroupedGemm& op) {
  if (op.order.present() != (op.gather || op.weights.present()))
    return Invalid("order goes with gather or weights, and each of those needs it");
  if (!op.order.present()) return RequireSize("a", op.gemm.a, 0, 0, kMostSlots);
  KS_RETURN_IF_ERROR(RequireRank("order", op.order, 1));
  KS_RETURN_IF_ERROR(RequireSize("order", op.order, 0, 0, kMostSlots));
  KS_RETURN_IF_ERROR(RequireTable("order", op.order, DType::kInt32, {{op.rows()}}));
  if (op.weights.present()) {
    KS_RETURN_IF_ERROR(RequireFloat("weights", op.weights));
    KS_RETURN_IF_ERROR(RequireRank("weights", op.weights, 2));
    if (op.weights.elements() != op.rows() || op.weights.shape[1] == 0) {
      return Invalid("weights.shape is ", ToString(op.weights.shape), " but order has ", op.rows(),
                     " slots");
    }
  }
  if (op.gather && op.gemm.a.shape[0] * op.top_k() != op.rows()) {
    return Invalid("a has ", op.gemm.a.shape[0], " tokens, among which the ", op.rows(),
                   " slots of order must be shared evenly");
  }
  return absl::OkStatus();
}

absl::Status CheckGroups(const MoeRoute& op) {
  const int64_t experts = op.logits.shape[1];
  if (op.groups < 1 || op.groups > RouteParams::kMostGroups || experts % op.groups != 0) {
    return Invalid("groups is ", op.groups, "; it must be from 1 to ", RouteParams::kMostGroups,
                   ", and divide the ", experts, " experts");
  }
  const int64_t kept = op.top_groups.value_or(op.groups);
  if (kept < 1 || kept > op.groups)
    return Invalid("top_groups is ", kept, "; it must be from 1 to groups, which is ", op.groups);
  const int64_t left = experts / op.groups * kept;
  if (op.top_k <= left) return absl::OkStatus();
  return Invalid("top_k is ", op.top_k, ", but top_groups leaves only ", left, " experts");
}

}  // namespace

absl::StatusOr<OutputSpecs> MoeRoute::Describe() const {
  KS_RETURN_IF_ERROR(RequireFloat("logits", logits));
  KS_RETURN_IF_ERROR(RequireRank("logits", logits, 2));
  KS_RETURN_IF_ERROR(RequireSize("logits", logits, 1, 1, kMostExperts));
  const int64_t tokens = logits.shape[0];
  const int64_t count = logits.shape[1];
  if (top_k < 1 || top_k > count)
    return Invalid("top_k is ", top_k, "; it must be from 1 to ", count);
  KS_RETURN_IF_ERROR(RequireSize("logits", logits, 0, 0, kMostSlots / top_k));
  KS_RETURN_IF_ERROR(CheckGroups(*this));
  KS_RETURN_IF_ERROR(RequireFinite("scale", scale));
  if (bias.present()) KS_RETURN_IF_ERROR(RequireFloat("bias", bias));
  KS_RETURN_IF_ERROR(RequireTable("bias", bias, bias.dtype, {{count}}));
  return OutputSpecs{
      {"experts", DType::kInt32, {tokens, top_k}}, {"weights", DType::kFloat32, {tokens, top_k}},
      {"mask", DType::kBit, logits.shape},         {"counts", DType::kInt32, {count}},
      {"offsets", DType::kInt32, {count + 1}},     {"order", DType::kInt32, {tokens * top_k}}};
}

double MoeRoute::Flops() const { return 8 * static_cast<double>(logits.elements() * top_k); }

RouteParams MoeRoute::Params() const {
  return {.logits = MatrixViewOf(logits),
          .bias = {bias.data, bias.dtype, {}, 0, bias.present() ? bias.strides[0] : 0},
          .chosen = TableViewOf<int32_t>(experts),
          .weights = TableViewOf<float>(weights),
          .mask = MatrixViewOf(mask),
          .counts = TableViewOf<int32_t>(counts),
          .offsets = TableViewOf<int32_t>(offsets),
          .order = TableViewOf<int32_t>(order),
          .tokens = static_cast<int>(logits.shape[0]),
          .experts = static_cast<int>(logits.shape[1]),
          .top_k = static_cast<int>(top_k),
          .groups = static_cast<int>(groups),
          .top_groups = static_cast<int>(top_groups.value_or(groups)),
          .scale = scale,
          .scoring = scoring,
          .renormalize = renormalize};
}

int64_t GroupedGemm::top_k() const {
  if (weights.present()) return weights.shape[1];
  return std::max<int64_t>(rows() / std::max<int64_t>(gemm.a.shape[0], 1), 1);
}

Gemm GroupedGemm::ForExpert(int64_t expert) const {
  Gemm one = gemm;
  one.out = {};
  if (one.packed) {
    one.packed->experts = 0;
  } else {
    one.b = OfExpert(gemm.b, expert);
  }
  one.bias = OfExpert(gemm.bias, expert);
  one.b_scale = OfExpert(gemm.b_scale, expert);
  return one;
}

absl::StatusOr<OutputSpecs> GroupedGemm::Describe() const {
  if (!IsFloat8(gemm.a.dtype)) KS_RETURN_IF_ERROR(RequireFloat("a", gemm.a));
  KS_RETURN_IF_ERROR(RequireRank("a", gemm.a, 2));
  KS_RETURN_IF_ERROR(CheckExperts(*this));
  KS_RETURN_IF_ERROR(CheckOrder(*this));
  absl::StatusOr<OutputSpecs> specs = ForExpert(0).Describe();
  if (!specs.ok()) return WithContext("for each expert", specs.status());
  specs->front().shape[0] = weights.present() ? weights.shape[0] : rows();
  return specs;
}

double GroupedGemm::Flops() const {
  return 2 * static_cast<double>(rows()) * static_cast<double>(gemm.out.shape[1]) *
         static_cast<double>(gemm.depth());
}

GroupedParams GroupedGemm::Params() const {
  Gemm first = ForExpert(0);
  first.out = Tensor::Dense(gemm.out.dtype, {gemm.a.shape[0], gemm.out.shape[1]});
  GemmParams p = first.Params();
  p.m = rows();
  p.out = MatrixViewOf(gemm.out);
  if (gemm.packed) {
    p.packed = ViewPacked(*gemm.packed, gemm.b.data);
  } else {
    p.b.batch_strides[0] = ExpertStride(gemm.b);
  }
  p.b_scale.batch_strides[0] = ExpertStride(gemm.b_scale);
  p.bias.batch_strides[0] = ExpertStride(gemm.bias);
  return {.gemm = p,
          .experts = static_cast<int>(experts()),
          .top_k = static_cast<int>(top_k()),
          .offsets = TableViewOf<int32_t>(offsets),
          .order = TableViewOf<int32_t>(order),
          .weights = MatrixViewOf(weights),
          .gathers = gather};
}

absl::StatusOr<OutputSpecs> FusedGroupedGemm::Describe() const {
  KS_ASSIGN_OR_RETURN(OutputSpecs specs, grouped.Describe());
  specs.front().shape.back() /= 2;
  return specs;
}

GroupedGemm FusedGroupedGemm::Product() const {
  GroupedGemm product = grouped;
  product.gemm.out.shape.back() *= 2;
  return product;
}

}  // namespace kernelserve
