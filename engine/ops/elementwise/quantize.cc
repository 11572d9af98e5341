#include "engine/ops/elementwise/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/core/status.h"
#include "engine/ops/elementwise/loop.h"
#include "engine/ops/elementwise/scale_groups.h"
#include "engine/ops/table.h"
#include "kernels/common/elementwise/conversions.h"
#include "kernels/common/elementwise/ranges.h"

namespace kernelserve {
namespace {

absl::StatusOr<ScaleGroups> GroupsOf(const Dequantize& op) {
  return ScaleGroups::Of(op.scale, op.zero_point, op.grouping, op.x.shape);
}

absl::StatusOr<ScaleGroups> GroupsOf(const Quantize& op) {
  return op.scale.present()
             ? ScaleGroups::Of(op.scale, op.zero_point, op.grouping, op.x.shape)
             : ScaleGroups::Of(op.out_scale, op.out_zero_point, op.grouping, op.x.shape);
}

bool TakesZeroPoints(DType dtype) { return IsInteger(dtype) || dtype == DType::kInt4; }

float LeastCode(const Quantize& op) { return op.out_dtype == DType::kUInt8 ? 0 : -op.limit() - 1; }

ElementwiseParams AffineParams(FormulaId formula, const Tensor& x, const ScaleGroups& groups,
                               const Tensor& out, DType quantized) {
  return {.loop = groups.Loop(x, out),
          .formula = formula,
          .inputs = 3,
          .numbers = {Number(), Number(), Number::Integer(0)},
          .attributes = {static_cast<double>(quantized)}};
}

// The elements of x under one computed scale, as a shape and where it starts.
std::pair<Tensor, Dims> UnderScale(const Quantize& op, const Dims& scale_index) {
  const Dims sizes = GroupsOf(op)->sizes;
  Tensor part = op.x;
  Dims start(part.rank());
  for (int dim = 0; dim < part.rank(); ++dim) {
    if (op.out_scale.rank() == 0 || op.out_scale.shape[dim] == 1) continue;
    start[dim] = scale_index[dim] * sizes[dim];
    part.shape[dim] = std::min(sizes[dim], part.shape[dim] - start[dim]);
  }
  return {part, start};
}

absl::StatusOr<Dims> FoundScaleShape(const Quantize& op) {
  using Granularity = Quantize::Granularity;
  if (op.zero_point.present()) return Invalid("zero_point is set, so scale is required");
  if (op.grouping.present()) {
    if (op.granularity == Granularity::kUnset) return ScaleShape(op.grouping, op.x.shape);
    return Invalid("granularity is set, so axis and group_size cannot be");
  }
  Dims shape = op.granularity <= Granularity::kTensor ? Dims() : op.x.shape;
  if (!shape.empty())
    shape.back() = op.granularity == Granularity::kRow ? 1 : CeilDiv(shape.back(), kScaleBlock);
  if (op.granularity == Granularity::kTile)
    shape[shape.size() - 2] = CeilDiv(shape[shape.size() - 2], kScaleBlock);
  return shape;
}

Fields AffineFields(Tensor& zero_point, Grouping& grouping) {
  return {
      Input("zero_point", zero_point, "Integers, shaped like scale; default 0", Content::kAsStored),
      Attribute("axis", grouping.axis,
                "Each entry of this dimension has a scale, or each group along it"),
      Attribute("group_size", grouping.group_size,
                "So many neighbours along axis, by default the last, share a scale")};
}

OpRow QuantizeRow(Quantize& op) {
  const absl::string_view dtype = op.is_fake ? "dtype" : "out_dtype";
  const Fields first = {
      Input("x", op.x, "Of any shape").Required("float16:64x4096"),
      DTypeChoice(dtype, op.out_dtype, "int8, uint8, int4, a float8 or float4").Required(),
      Input("scale", op.scale, "By default, found from each group's largest value",
            Content::kFloat32),
      Choice("granularity", op.granularity, {"", "tensor", "row", "block", "tile"},
             "Which elements share a scale that is found; default tensor")};
  const Fields last = {
      Attribute("asymmetric", op.asymmetric, "Find zero points too, as uint8 always does"),
      Output("out", op.out, "Like x"),
      Output("out_scale", op.out_scale, "The scales that were found"),
      Output("out_zero_point", op.out_zero_point, "The zero points that were found, in int32")};
  return {.name = op.name(),
          .summary = op.is_fake ? "quantize and then dequantize, to x's dtype"
                                : "out = cast(x / scale) + zero_point, which rounds and saturates",
          .fields = first + AffineFields(op.zero_point, op.grouping) + last,
          .positional = {"x", dtype},
          .example = absl::StrCat("--x=float16:4x256 --", dtype, "=int8 --granularity=row"),
          .always_in_metrics = !op.is_fake};
}

}  // namespace

void AddQuantizeOps(OpTable& table) {
  table.Add(Quantize(), QuantizeRow);
  table.Add(Dequantize(), [](Dequantize& op) {
    const Fields first = {
        Input("x", op.x, "int8, uint8, float8 or narrower; a bit counts as -1 or +1",
              Content::kFloatsOrQuantized)
            .Required("int8:64x4096"),
        Input("scale", op.scale, "Shaped like gemm's a_scale, or as axis and group_size say",
              Content::kFloat32)
            .Required("float32:64"),
        DTypeChoice("out_dtype", op.out_dtype, "Default float32")};
    return OpRow{.name = Dequantize::kName,
                 .summary = "out = (x - zero_point) * scale",
                 .fields = first + AffineFields(op.zero_point, op.grouping) +
                           Fields{Output("out", op.out, "Like x")},
                 .positional = {"x", "scale"},
                 .example = "--x=int4:4x256 --scale=float32:4",
                 .always_in_metrics = true};
  });
  table.Add(Quantize{.is_fake = true}, QuantizeRow);
}

float Quantize::limit() const {
  if (IsFloat8(out_dtype)) return out_dtype == DType::kFloat8E4M3 ? 448 : 57344;
  if (out_dtype == DType::kInt8) return 127;
  if (out_dtype == DType::kUInt8) return 255;
  if (out_dtype == DType::kInt4) return 7;
  return out_dtype == DType::kFloat4E2M1 ? 6 : 0;
}

absl::StatusOr<OutputSpecs> Quantize::Describe() const {
  KS_RETURN_IF_ERROR(RequireFloat("x", x));
  if (limit() == 0)
    return Invalid(is_fake ? "dtype is " : "out_dtype is ", Name(out_dtype),
                   "; ask for int8, uint8, int4, a float8 or float4_e2m1fn");
  if ((asymmetric || zero_point.present()) && !TakesZeroPoints(out_dtype))
    return Invalid(asymmetric ? "asymmetric" : "zero_point", " is set, but ", Name(out_dtype),
                   " takes no zero points");
  // With fewer dimensions, the scales of blocks could not be told from a vector.
  if (x.rank() < (granularity >= Granularity::kBlock ? 2 : 1))
    return Invalid("x.shape is ", ToString(x.shape), "; it needs another dimension");
  OutputSpecs specs = {{"out", is_fake ? x.dtype : out_dtype, x.shape}};
  if (scale.present()) {
    if (granularity != Granularity::kUnset)
      return Invalid("granularity is set, but so is scale, whose shape says it");
    if (asymmetric) return Invalid("asymmetric is set, but so is scale; give zero_point with it");
    KS_RETURN_IF_ERROR(GroupsOf(*this).status());
    return specs;
  }
  KS_ASSIGN_OR_RETURN(const Dims shape, FoundScaleShape(*this));
  specs.push_back({"out_scale", DType::kFloat32, shape});
  if (finds_zero_points()) specs.push_back({"out_zero_point", DType::kInt32, shape});
  return specs;
}

QuantizeParams Quantize::Params() const {
  const ScaleGroups groups = *GroupsOf(*this);
  QuantizeParams p{
      .divide = IsPlain() ? ElementwiseParams{groups.PlainLoop(x, out), kQuantizeFormula, 2}
                          : AffineParams(is_fake ? kFakeQuantizeFormula : kQuantizeAffineFormula, x,
                                         groups, out, out_dtype)};
  if (scale.present()) return p;
  p.scales = LoopOver({&out_zero_point, 1}, out_scale);
  if (IsPlain()) {
    p.limit = limit();
  } else {
    p.range = {LeastCode(*this), limit()};
  }
  return p;
}

int64_t PieceCount(const Quantize& op) {
  return op.scale.present() ? RowPart::Count(op.out, RowPart::kUsualColumns)
                            : op.out_scale.elements();
}

Piece ComputePiece(const Quantize& op, int64_t piece, Precision /*precision*/) {
  const auto quantized = [&](const Dims& index, Affine by) {
    const auto apply = op.is_fake ? formulas::FakeQuantize::Apply : formulas::QuantizeAffine::Apply;
    return apply(static_cast<float>(ValueAt(op.x, index)), by.scale, by.zero_point,
                 static_cast<float>(op.out_dtype));
  };
  if (op.scale.present()) {
    const ScaleGroups groups = *GroupsOf(op);
    const auto element = [&](const Dims& index) {
      return quantized(index, {groups.ScaleAt(index), groups.ZeroPointAt(index)});
    };
    return {RowPart(op.out, RowPart::kUsualColumns, piece)
                .Run("out", op.out, element, /*exactly=*/true)};
  }
  const RowPart entry(op.out_scale, 1, piece);
  const std::pair<Tensor, Dims> under = UnderScale(op, entry.start());
  const auto each_row = [&](absl::FunctionRef<double(const Dims&)> value) {
    Piece runs;
    for (int64_t row = 0; row < RowPart::Count(under.first, RowPart::kWhole); ++row)
      runs.push_back(RowPart(under.first, RowPart::kWhole, row)
                         .Shifted(under.second)
                         .Run("out", op.out, value, /*exactly=*/true));
    return runs;
  };
  float below = 0;
  float above = 0;
  each_row([&](const Dims& index) {
    const auto value = static_cast<float>(ValueAt(op.x, index));
    float& side = op.finds_zero_points() && value < 0 ? below : above;
    if (std::isnan(value) || std::abs(value) > side) side = std::abs(value);
    return 0;
  });
  const Affine found = op.finds_zero_points()
                           ? Spanning(below, above, LeastCode(op), op.limit())
                           : Affine{above / op.limit() == 0 ? 1 : above / op.limit(), 0};
  Piece runs = each_row([&](const Dims& index) { return quantized(index, found); });
  const auto add = [&](absl::string_view name, const Tensor& tensor, float value) {
    runs.push_back(entry.Run(name, tensor, [&](const Dims& /*index*/) { return value; }, true));
  };
  add("out_scale", op.out_scale, found.scale);
  if (op.finds_zero_points()) add("out_zero_point", op.out_zero_point, found.zero_point);
  return runs;
}

absl::StatusOr<OutputSpecs> Dequantize::Describe() const {
  if (!IsSubByte(x.dtype) && x.dtype != DType::kUInt8)
    KS_RETURN_IF_ERROR(RequireFloatOrQuantized("x", x));
  if (!scale.present()) return Invalid("scale is required");
  if (zero_point.present() && !TakesZeroPoints(x.dtype))
    return Invalid("zero_point is set, but ", Name(x.dtype), " takes no zero points");
  KS_RETURN_IF_ERROR(GroupsOf(*this).status());
  KS_ASSIGN_OR_RETURN(const DType dtype, FloatOutputDType(out_dtype, DType::kFloat32));
  return OutputSpecs{{"out", dtype, x.shape}};
}

ElementwiseParams Dequantize::Params() const {
  const ScaleGroups groups = *GroupsOf(*this);
  if (zero_point.present() || grouping.group_size)
    return AffineParams(kDequantizeAffineFormula, x, groups, out, x.dtype);
  return {groups.PlainLoop(x, out),
          x.dtype == DType::kBit ? kDequantizeBitFormula : kDequantizeFormula, 2};
}

ElementFormula ElementFormulaOf(const Dequantize& op) {
  return [&op, groups = *GroupsOf(op)](const Dims& index) {
    const auto stored = static_cast<float>(ValueAt(op.x, index));
    const float steps =
        op.x.dtype == DType::kBit ? 2 * stored - 1 : stored - groups.ZeroPointAt(index);
    return ExactElement{steps * groups.ScaleAt(index)};
  };
}

}  // namespace kernelserve
