#include "engine/ops/elementwise/fused_quantize.h"

#include <cmath>

#include "engine/core/host_tensor.h"
#include "engine/core/status.h"
#include "engine/ops/attention/heads.h"
#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/elementwise/quantize.h"
#include "engine/ops/norm/normalize.h"
#include "engine/ops/table.h"

namespace kernelserve {
namespace {

Quantize SecondPart(const FusedQuantize& op, const Tensor& x) {
  using enum Quantize::Granularity;
  Quantize part{.x = x, .out = op.out, .out_scale = op.out_scale};
  part.granularity = op.in_blocks ? kBlock : kRow;
  part.out_dtype = op.out_dtype;
  return part;
}

template <typename Part>
void Compute(const Part& part) {
  ComputePieces(PieceCount(part),
                [&](int64_t piece) { return ComputePiece(part, piece, Precision::Exact()); });
}

absl::Status RequireNear(absl::string_view name, const Tensor& actual, const Tensor& expected,
                         double relative, double absolute) {
  for (int64_t i = 0; i < expected.elements(); ++i) {
    const Dims index = {i / expected.shape[1], i % expected.shape[1]};
    const double got = ValueAt(actual, index), wanted = expected.Load(i);
    if (got == wanted || std::abs(got - wanted) <= relative * std::abs(wanted) + absolute ||
        (std::isnan(got) && std::isnan(wanted)))
      continue;
    return absl::InternalError(
        absl::StrCat(name, ToString(index), " is ", got, " but should be near ", wanted));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OutputSpecs> FusedQuantize::Describe() const {
  KS_RETURN_IF_ERROR(RequireRank("x", x, 2));
  return SecondPart(*this, x).Describe();
}

RowQuantizeParams FusedQuantize::Params() const {
  using enum RowQuantizeParams::Source;
  const int64_t stride = norm_weight.present() ? norm_weight.strides[0] : 0;
  return {.source = up.present() ? kGate : kNorm,
          .x = MatrixViewOf(x),
          .up = MatrixViewOf(up),
          .out = MatrixViewOf(out),
          .norm_weight = {norm_weight.data, norm_weight.dtype, {}, 0, stride},
          .scales = MatrixViewOf(out_scale),
          .rows = x.shape[0],
          .width = x.shape[1],
          .limit = SecondPart(*this, x).limit(),
          .eps = norm_eps,
          .in_blocks = in_blocks};
}

void ComputeReference(const FusedQuantize& op, ErrorRecord& /*errors*/) {
  const HostTensor between(op.x.dtype, op.x.shape);
  if (op.up.present()) {
    Compute(GatedActivation{.gate = op.x, .up = op.up, .out = between.view()});
  } else {
    Compute(
        Normalize{.x = op.x, .weight = op.norm_weight, .out = between.view(), .eps = op.norm_eps});
  }
  Compute(SecondPart(op, between.view()));
}

absl::Status VerifyResults(const FusedQuantize& op, const VerifyScope& /*scope*/) {
  const HostTensor codes(op.out.dtype, op.out.shape), scales(DType::kFloat32, op.out_scale.shape);
  FusedQuantize again = op;
  again.out = codes.view();
  again.out_scale = scales.view();
  ErrorRecord errors;
  ComputeReference(again, errors);
  const double last_place = op.x.dtype == DType::kFloat16 ? 0x1p-10 : 0x1p-7;
  KS_RETURN_IF_ERROR(RequireNear("out_scale", op.out_scale, again.out_scale, 1.01 * last_place, 0));
  if (op.out.dtype == DType::kFloat8E4M3)
    return RequireNear("out", op.out, again.out, 0.125, 0x1p-9);
  if (op.out.dtype == DType::kFloat8E5M2)
    return RequireNear("out", op.out, again.out, 0.25, 0x1p-16);
  return RequireNear("out", op.out, again.out, 2 * last_place, 1);
}

void AddFusedQuantize(OpTable& table) {
  table.Add(FusedQuantize(), [](FusedQuantize& op) {
    return OpRow{
        .name = FusedQuantize::kName,
        .summary = "An RMS norm or a SiLU gate, and the quantising of its rows",
        .fields = {Input("x", op.x, "[rows, width]").Required(), Input("up", op.up, "Like x"),
                   Input("norm_weight", op.norm_weight, "[width]"), Output("out", op.out, "Like x"),
                   Output("out_scale", op.out_scale, "For each row, or block of 128")},
        .is_fusion = true};
  });
}

}  // namespace kernelserve
