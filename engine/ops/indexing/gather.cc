#include "engine/ops/indexing/gather.h"

#include <algorithm>
#include <array>

#include "engine/core/host_tensor.h"
#include "engine/core/status.h"
#include "engine/ops/elementwise/loop.h"
#include "engine/ops/gemm/weights.h"

namespace kernelserve {
namespace {

int64_t IndexAt(const Gather& op, const Dims& index) {
  return LoadInteger(op.indices.dtype, op.indices.data, OffsetOf(op.indices, index));
}

// x, or a tensor with no data in place of a packed weight.
Tensor LogicalX(const Gather& op) {
  return op.packed ? Tensor::Dense(DType::kFloat32, op.x_shape()) : op.x;
}

absl::StatusOr<DType> OutputDType(const Gather& op) {
  if (!op.packed) {
    if (op.out_dtype == DType::kNone) return op.x.dtype;
    return Invalid("out_dtype is set, but only a packed weight needs it; use cast");
  }
  if (op.packed->columns == Columns::kPermuted && op.effective_axis() == LogicalX(op).rank() - 1)
    return Invalid("axis is ", op.axis, ", but a weight with act-order is gathered only by rows");
  return FloatOutputDType(op.out_dtype, DType::kFloat32);
}

float WeightAt(const Gather& op, const WeightLayout& layout, const Dims& index) {
  const PackedView matrix = ViewPacked(layout, op.x.data).Expert(layout.experts > 0 ? index[0] : 0);
  int64_t column = index.back();
  if (layout.columns == Columns::kPermuted)
    column = std::find(matrix.columns, matrix.columns + layout.k, column) - matrix.columns;
  return matrix.At(index[index.size() - 2], column);
}

}  // namespace

Dims Gather::x_shape() const { return packed ? ShapeOf(*packed) : x.shape; }

absl::StatusOr<OutputSpecs> Gather::Describe() const {
  const bool embeds = kind == kEmbedding;
  const absl::string_view x_name = embeds ? "table" : "x";
  const absl::string_view indices_name = embeds ? "ids" : "indices";
  if (!x.present()) return Invalid(x_name, " is required");
  if (!indices.present()) return Invalid(indices_name, " is required");
  if (indices.dtype != DType::kInt32 && indices.dtype != DType::kInt64)
    return Invalid(indices_name, ".dtype is ", Name(indices.dtype), "; send int32 or int64");
  if (IsSubByte(x.dtype) || x.dtype == DType::kUInt64)
    return Invalid(x_name, ".dtype is ", Name(x.dtype),
                   "; send one of whole bytes, but not uint64");
  const Tensor logical = LogicalX(*this);
  if (embeds) KS_RETURN_IF_ERROR(RequireRank("table", logical, 2));
  if (axis < -logical.rank() || axis >= logical.rank())
    return Invalid("axis is ", axis, ", but x has ", logical.rank(), " dimensions");
  KS_ASSIGN_OR_RETURN(const DType dtype, OutputDType(*this));
  Dims shape = logical.shape;
  shape.insert(shape.erase(shape.begin() + effective_axis()), indices.shape.begin(),
               indices.shape.end());
  return OutputSpecs{{"out", dtype, std::move(shape)}};
}

GatherParams Gather::Params() const {
  const int dim = effective_axis();
  const Tensor logical = LogicalX(*this);
  Tensor from{logical.dtype, out.shape, logical.strides, logical.data};
  from.strides.insert(from.strides.erase(from.strides.begin() + dim), indices.strides.size(), 0);
  Tensor by{indices.dtype, out.shape, Dims(out.rank(), 0), indices.data};
  std::ranges::copy(indices.strides, by.strides.begin() + dim);
  return {LoopOver(std::array{from, by}, out), logical.shape[dim], logical.strides[dim],
          packed ? ViewPacked(*packed, x.data) : PackedView(),
          out.strides.empty() ? 0 : out.strides.back()};
}

ElementFormula ElementFormulaOf(const Gather& op) {
  return [&op](const Dims& index) {
    const auto* const first = index.begin() + op.effective_axis();
    const auto* const end = first + op.indices.rank();
    Dims source(index.begin(), first);
    source.push_back(IndexAt(op, Dims(first, end)));
    source.insert(source.end(), end, index.end());
    if (!op.packed) return LoadExact(op.x, source);
    float weight = WeightAt(op, *op.packed, source);
    return LoadExact(Tensor::Dense(DType::kFloat32, {}, &weight), {});
  };
}

void CheckValues(const Gather& op, ErrorRecord& errors) {
  const int64_t entries = op.entries();
  for (int64_t i = 0, count = op.indices.elements(); i < count; ++i) {
    const int64_t index = IndexAt(op, RowPart(op.indices, 1, i).start());
    if (index < 0 || index >= entries)
      errors.Report(ValueError::kGatherIndex, 0,
                    static_cast<int32_t>(Saturated(DType::kInt32, index)));
  }
}

void MakePlausible(const Gather& op) {
  FillWeight(op.packed, op.x);
  FillEach(op.indices,
           [size = std::max<int64_t>(op.entries(), 1)](int64_t i) { return i * 7919 % size; });
}

}  // namespace kernelserve
