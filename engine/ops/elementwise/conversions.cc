#include "engine/ops/elementwise/conversions.h"

#include <algorithm>
#include <cmath>

#include "engine/core/status.h"
#include "engine/ops/elementwise/fused_quantize.h"
#include "engine/ops/elementwise/loop.h"
#include "engine/ops/elementwise/quantize.h"
#include "engine/ops/table.h"

namespace kernelserve {

void AddConversionOps(OpTable& table) {
  static constexpr absl::string_view kRows = "float16:64x4096";
  AddQuantizeOps(table);
  AddFusedQuantize(table);
  table.Add(Cast(), [](Cast& op) {
    return OpRow{.name = Cast::kName,
                 .summary =
                     "Change the dtype, rounding to nearest even. Integers, and floats of 8 bits "
                     "or fewer, saturate.",
                 .fields = {Input("x", op.x, "Of any shape", Content::kAny).Required(kRows),
                            DTypeChoice("out_dtype", op.out_dtype, "Any but uint64").Required(),
                            Output("out", op.out, "Like x")},
                 .positional = {"x", "out_dtype"},
                 .example = "--x=float32:4x256 --out_dtype=float8_e4m3fn",
                 .always_in_metrics = true};
  });
  table.Add(Scale(), [](Scale& op) {
    return OpRow{.name = Scale::kName,
                 .summary = "out = x * alpha",
                 .fields = {Input("x", op.x, "Of any shape").Required(kRows),
                            Attribute("alpha", op.alpha, "Default 1"),
                            DTypeChoice("out_dtype", op.out_dtype, "Default x's"),
                            Output("out", op.out, "Like x")},
                 .positional = {"x", "alpha"},
                 .example = "--x=float16:4x256 --alpha=0.5",
                 .always_in_metrics = true};
  });
  table.Add(GatedActivation(), [](GatedActivation& op) {
    return OpRow{
        .name = GatedActivation::kName,
        .summary = "out = activation(gate) * (up + up_offset)",
        .fields = {Input("gate", op.gate, "Without up, its last dimension holds both halves")
                       .Required(kRows),
                   Input("up", op.up, "Like gate"), ActivationChoice(op.activation, "Default silu"),
                   DTypeChoice("out_dtype", op.out_dtype, "Default the gate's"),
                   Attribute("limit", op.limit, "Clamps the gate from above, and up on both sides"),
                   Attribute("alpha", op.alpha, "silu becomes x * sigmoid(alpha * x); default 1"),
                   Attribute("up_offset", op.up_offset, "Default 0"),
                   Attribute("interleaved", op.interleaved, "Without up: gate and up alternate"),
                   Output("out", op.out, "Like up")},
        .positional = {"gate", "up"},
        .example = "--gate=float16:4x256 --up=float16:4x256 --activation=gelu",
        .always_in_metrics = true};
  });
}

absl::StatusOr<OutputSpecs> Cast::Describe() const {
  if (!x.present()) return Invalid("x is required");
  if (out_dtype == DType::kNone) return Invalid("out_dtype is required");
  if (x.dtype == DType::kUInt64 || out_dtype == DType::kUInt64)
    return Invalid("x.dtype or out_dtype is uint64, which only seeds and offsets may be");
  return OutputSpecs{{"out", out_dtype, x.shape}};
}

ElementwiseParams Cast::Params() const {
  // float32 holds every int8, and only it has a vector kernel.
  return {.loop = LoopOver({&x, 1}, out),
          .formula = kCopyFormula,
          .arithmetic = x.dtype == DType::kInt8 ? Arithmetic::kFloat : ArithmeticOf(x.dtype)};
}

ElementFormula ElementFormulaOf(const Cast& op) {
  return [&op](const Dims& index) { return LoadExact(op.x, index); };
}

absl::StatusOr<OutputSpecs> Scale::Describe() const {
  KS_RETURN_IF_ERROR(RequireFloat("x", x));
  KS_RETURN_IF_ERROR(RequireFinite("alpha", alpha));
  KS_ASSIGN_OR_RETURN(const DType dtype, FloatOutputDType(out_dtype, x.dtype));
  return OutputSpecs{{"out", dtype, x.shape}};
}

ElementwiseParams Scale::Params() const {
  return {.loop = LoopOver({&x, 1}, out), .formula = kScaleFormula, .attributes = {alpha}};
}

ElementFormula ElementFormulaOf(const Scale& op) {
  return [&op](const Dims& index) {
    return ExactElement{static_cast<float>(ValueAt(op.x, index) * op.alpha)};
  };
}

absl::StatusOr<OutputSpecs> GatedActivation::Describe() const {
  KS_RETURN_IF_ERROR(RequireFloat("gate", gate));
  KS_ASSIGN_OR_RETURN(const DType dtype, FloatOutputDType(out_dtype, gate.dtype));
  KS_RETURN_IF_ERROR(RequireTable("up", up, gate.dtype, {gate.shape}));
  KS_RETURN_IF_ERROR(RequireFinite("alpha", alpha));
  KS_RETURN_IF_ERROR(RequireFinite("up_offset", up_offset));
  if (limit && !(*limit > 0)) return Invalid("limit is ", *limit, "; it must be positive");
  if (alpha != 1 && activation != Activation::kSilu)
    return Invalid("alpha is ", alpha, ", but only silu takes one");
  if (interleaved && up.present())
    return Invalid("interleaved is set, but so is up; send both in gate");
  OutputSpecs specs = {{"out", dtype, gate.shape}};
  if (up.present()) return specs;
  if (gate.rank() == 0 || gate.shape.back() % 2 != 0)
    return Invalid("gate.shape is ", ToString(gate.shape),
                   "; without up, its last size must be even");
  specs.front().shape.back() /= 2;
  return specs;
}

std::array<Tensor, 2> GatedActivation::Halves() const {
  if (up.present()) return {gate, up};
  std::array halves = {gate, gate};
  halves[0].shape = halves[1].shape = out.shape;
  const int64_t stride = gate.strides.back();
  halves[1].data = Advanced(gate.data, gate.dtype, (interleaved ? 1 : out.shape.back()) * stride);
  if (interleaved) halves[0].strides.back() = halves[1].strides.back() = 2 * stride;
  return halves;
}

ElementwiseParams GatedActivation::Params() const {
  const bool silu = activation == Activation::kSilu;
  return {.loop = LoopOver(Halves(), out),
          .formula = silu ? kSiluGateFormula : kGateFormula,
          .inputs = 2,
          .attributes = {limit.value_or(kInf), up_offset,
                         silu ? alpha : static_cast<double>(activation)}};
}

int64_t PieceCount(const GatedActivation& op) {
  return RowPart::Count(op.out, RowPart::kUsualColumns);
}

Piece ComputePiece(const GatedActivation& op, int64_t piece, Precision precision) {
  const std::array<Tensor, 2> halves = op.Halves();
  return {RowPart(op.out, RowPart::kUsualColumns, piece).Run("out", op.out, [&](const Dims& index) {
    const double limit = op.limit.value_or(kInf);
    const double gate = std::min(ValueAt(halves[0], index), limit);
    const double activated = op.alpha == 1 ? ActivateExactly(op.activation, gate)
                                           : gate / (1 + std::exp(-op.alpha * gate));
    return precision.Stored(activated) *
           (std::clamp(ValueAt(halves[1], index), -limit, limit) + op.up_offset);
  })};
}

}  // namespace kernelserve
