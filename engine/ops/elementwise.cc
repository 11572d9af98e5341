#include "engine/ops/elementwise.h"

#include <algorithm>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

// For tensors of one shape. `b` may be absent.
MapParams MapOver(MapKind kind, const Tensor& a, const Scales& b, const Tensor& out) {
  MapParams p{.kind = kind,
              .a = {a.data, a.dtype},
              .b = {b.view.data, b.view.dtype},
              .out = {out.data, out.dtype},
              .rank = 0};
  const bool rows_own_bytes = IsSubByte(a.dtype) || IsSubByte(out.dtype);
  for (int dim = out.rank() - 1; dim >= 0; --dim) {
    if (out.shape[dim] == 1 && !(rows_own_bytes && p.rank == 0)) continue;
    const int64_t of_b = b.view.present() ? b.view.strides[dim] : 0;
    const int64_t shift = b.shifts.empty() ? 0 : b.shifts[dim];
    if (const int last = p.rank - 1; last >= (rows_own_bytes ? 1 : 0)) {
      const int64_t size = p.shape[last];
      if (shift == 0 && p.b_shifts[last] == 0 && a.strides[dim] == p.a.strides[last] * size &&
          of_b == p.b.strides[last] * size && out.strides[dim] == p.out.strides[last] * size) {
        p.shape[last] *= out.shape[dim];
        continue;
      }
    }
    p.shape[p.rank] = out.shape[dim];
    p.b_shifts[p.rank] = static_cast<uint8_t>(shift);
    p.a.strides[p.rank] = a.strides[dim];
    p.b.strides[p.rank] = of_b;
    p.out.strides[p.rank++] = out.strides[dim];
  }
  if (p.rank == 0) p.shape[p.rank++] = 1;
  return p;
}

absl::StatusOr<OutputSpec> DescribeArithmetic(const Elementwise& op) {
  if (op.a.dtype != DType::kInt32) KS_RETURN_IF_ERROR(RequireFloat("a", op.a));
  if (!op.b.present()) return Invalid("b is required");
  KS_RETURN_IF_ERROR(RequireSameDType("b", op.b, "a", op.a));
  Dims shape(std::max(op.a.rank(), op.b.rank()), 1);
  for (const Tensor* tensor : {&op.a, &op.b}) {
    for (int dim = 0; dim < tensor->rank(); ++dim) {
      int64_t& size = shape[shape.size() - tensor->rank() + dim];
      if (tensor->shape[dim] == 1 || tensor->shape[dim] == size) continue;
      if (size != 1) {
        return Invalid("a.shape is ", ToString(op.a.shape), " and b.shape is ",
                       ToString(op.b.shape), ", which do not broadcast");
      }
      size = tensor->shape[dim];
    }
  }
  return OutputSpec{"out", op.a.dtype, std::move(shape)};
}

absl::StatusOr<OutputSpec> DescribeGate(const Elementwise& op) {
  KS_RETURN_IF_ERROR(RequireFloat("gate", op.a));
  KS_ASSIGN_OR_RETURN(const DType dtype, FloatOutputDType(op.out_dtype, op.a.dtype));
  if (op.b.present()) {
    KS_RETURN_IF_ERROR(RequireTable("up", op.b, op.a.dtype, {op.a.shape}));
    return OutputSpec{"out", dtype, op.a.shape};
  }
  if (op.a.rank() == 0 || op.a.shape.back() % 2 != 0)
    return Invalid("gate.shape is ", ToString(op.a.shape),
                   "; without up, its last size must be even");
  OutputSpec spec{"out", dtype, op.a.shape};
  spec.shape.back() /= 2;
  return spec;
}

absl::StatusOr<OutputSpec> DescribeCast(const Elementwise& op) {
  if (!op.a.present()) return Invalid("x is required");
  if (op.out_dtype == DType::kNone) return Invalid("out_dtype is required");
  if (op.a.dtype == DType::kUInt64 || op.out_dtype == DType::kUInt64)
    return Invalid("x.dtype or out_dtype is uint64, which only seeds and offsets may be");
  return OutputSpec{"out", op.out_dtype, op.a.shape};
}

absl::StatusOr<OutputSpec> DescribeOutput(const Elementwise& op) {
  if (op.kind <= Elementwise::kMultiply) return DescribeArithmetic(op);
  if (op.kind == Elementwise::kGatedActivation) return DescribeGate(op);
  if (op.kind == Elementwise::kCast) return DescribeCast(op);
  const bool dequantizes = op.kind == Elementwise::kDequantize;
  if (dequantizes) {
    if (!IsSubByte(op.a.dtype)) KS_RETURN_IF_ERROR(RequireFloatOrQuantized("x", op.a));
    if (!op.b.present()) return Invalid("scale is required");
    KS_RETURN_IF_ERROR(LineUpScales("scale", op.b, op.a.shape, op.a.rank() - 2).status());
  } else {
    KS_RETURN_IF_ERROR(RequireFloat("x", op.a));
    KS_RETURN_IF_ERROR(RequireFinite("alpha", op.alpha));
  }
  KS_ASSIGN_OR_RETURN(const DType dtype,
                      FloatOutputDType(op.out_dtype, dequantizes ? DType::kFloat32 : op.a.dtype));
  return OutputSpec{"out", dtype, op.a.shape};
}

}  // namespace

OperandList Elementwise::Operands() {
  const Operand result = {"out", Role::kOutput, &out};
  if (kind <= kMultiply) return {{"a", Role::kInput, &a}, {"b", Role::kInput, &b}, result};
  if (kind == kGatedActivation)
    return {{"gate", Role::kInput, &a}, {"up", Role::kInput, &b}, result};
  if (kind == kDequantize) return {{"x", Role::kInput, &a}, {"scale", Role::kInput, &b}, result};
  return {{"x", Role::kInput, &a}, result};
}

absl::StatusOr<OutputSpecs> Elementwise::Describe() const {
  KS_ASSIGN_OR_RETURN(OutputSpec spec, DescribeOutput(*this));
  return OutputSpecs{std::move(spec)};
}

std::pair<Tensor, Scales> Elementwise::Inputs() const {
  if (kind == kDequantize) return {a, *LineUpScales("scale", b, a.shape, a.rank() - 2)};
  const Dims no_shifts(out.rank(), 0);
  if (kind == kGatedActivation && !b.present()) {
    Tensor gate = a;
    gate.shape = out.shape;
    Tensor up = gate;
    up.data = Advanced(a.data, a.dtype, out.shape.back() * a.strides.back());
    return {gate, {up, no_shifts}};
  }
  return {BroadcastTo(a, out.shape),
          b.present() ? Scales{BroadcastTo(b, out.shape), no_shifts} : Scales()};
}

MapParams Elementwise::Params() const {
  constexpr std::array kMaps = {MapKind::kAdd,     MapKind::kSubtract, MapKind::kMultiply,
                                MapKind::kScale,   MapKind::kScale,    MapKind::kGate,
                                MapKind::kMultiply};
  const auto [left, right] = Inputs();
  MapParams p = MapOver(kMaps[kind], left, right, out);
  p.activation = activation;
  p.alpha = alpha;
  return p;
}

OperandList Quantize::Operands() {
  return {{"x", Role::kInput, &x},
          {"scale", Role::kInput, &scale},
          {"out", Role::kOutput, &out},
          {"out_scale", Role::kOutput, &out_scale}};
}

float Quantize::limit() const {
  if (IsFloat8(out_dtype)) return out_dtype == DType::kFloat8E4M3 ? 448 : 57344;
  if (out_dtype == DType::kInt8) return 127;
  if (out_dtype == DType::kInt4) return 7;
  return out_dtype == DType::kFloat4E2M1 ? 6 : 0;
}

absl::StatusOr<OutputSpecs> Quantize::Describe() const {
  KS_RETURN_IF_ERROR(RequireFloat("x", x));
  if (limit() == 0)
    return Invalid("out_dtype is ", Name(out_dtype),
                   "; ask for int8, int4, a float8 or float4_e2m1fn");
  // With fewer dimensions, the scales of blocks could not be told from a vector.
  if (x.rank() < (granularity >= Granularity::kBlock ? 2 : 1))
    return Invalid("x.shape is ", ToString(x.shape), "; it needs another dimension");
  OutputSpecs specs = {{"out", out_dtype, x.shape}};
  if (scale.present()) {
    if (granularity != Granularity::kUnset)
      return Invalid("granularity is set, but so is scale, whose shape says it");
    KS_RETURN_IF_ERROR(LineUpScales("scale", scale, x.shape, x.rank() - 2).status());
    return specs;
  }
  Dims shape = granularity <= Granularity::kTensor ? Dims() : x.shape;
  if (!shape.empty())
    shape.back() = granularity == Granularity::kRow ? 1 : CeilDiv(shape.back(), kScaleBlock);
  if (granularity == Granularity::kTile)
    shape[shape.size() - 2] = CeilDiv(shape[shape.size() - 2], kScaleBlock);
  specs.push_back({"out_scale", DType::kFloat32, std::move(shape)});
  return specs;
}

Scales Quantize::LinedUpScales() const {
  return *LineUpScales("scale", scale.present() ? scale : out_scale, x.shape, x.rank() - 2);
}

QuantizeParams Quantize::Params() const {
  QuantizeParams p{.divide = MapOver(MapKind::kDivide, x, LinedUpScales(), out)};
  if (scale.present()) return p;
  p.limit = limit();
  p.scales = MapOver(MapKind::kScale, out_scale, {}, out_scale);
  return p;
}

OperandList Gather::Operands() {
  const bool embeds = kind == kEmbedding;
  return {{embeds ? "table" : "x", Role::kInput, &x},
          IndexInput(embeds ? "ids" : "indices", indices),
          {"out", Role::kOutput, &out}};
}

absl::StatusOr<OutputSpecs> Gather::Describe() const {
  const OperandList names = const_cast<Gather&>(*this).Operands();
  for (const Operand& input : {names[0], names[1]}) {
    if (!input.tensor->present()) return Invalid(input.name, " is required");
  }
  KS_RETURN_IF_ERROR(RequireDType(names[1].name, indices, DType::kInt32));
  if (IsSubByte(x.dtype) || x.dtype == DType::kUInt64)
    return Invalid(names[0].name, ".dtype is ", Name(x.dtype), "; send one of 1 to 4 bytes");
  if (kind == kEmbedding) KS_RETURN_IF_ERROR(RequireRank("table", x, 2));
  if (axis < -x.rank() || axis >= x.rank())
    return Invalid("axis is ", axis, ", but x has ", x.rank(), " dimensions");
  Dims shape = x.shape;
  shape.insert(shape.erase(shape.begin() + effective_axis()), indices.shape.begin(),
               indices.shape.end());
  return OutputSpecs{{"out", x.dtype, std::move(shape)}};
}

MapParams Gather::Params() const {
  const int dim = effective_axis();
  Tensor from{x.dtype, out.shape, x.strides, x.data};
  from.strides.insert(from.strides.erase(from.strides.begin() + dim), indices.strides.size(), 0);
  Tensor by{indices.dtype, out.shape, Dims(out.rank(), 0), indices.data};
  std::ranges::copy(indices.strides, by.strides.begin() + dim);
  MapParams p = MapOver(MapKind::kGather, from, {by, {}}, out);
  p.gather_size = x.shape[dim];
  p.gather_stride = x.strides[dim];
  return p;
}

}  // namespace kernelserve
