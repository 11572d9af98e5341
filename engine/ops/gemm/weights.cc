#include "engine/ops/gemm/weights.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "engine/core/status.h"
#include "engine/ops/gemm/scales.h"

namespace kernelserve {
namespace {

constexpr int64_t kLargestSide = int64_t{1} << 24;
constexpr int64_t kMostExperts = 4096;

// Checks the tensors and options that one format takes, and remembers them, so that any other can
// be refused.
class Reader {
 public:
  explicit Reader(const PackWeight& op)
      : op_(op),
        n_(op.shape[op.shape.size() - 2]),
        k_(op.shape.back()),
        c_{.format = op.format,
           .gguf = op.gguf,
           .layout = {.experts = op.shape.size() == 3 ? op.shape[0] : 0, .n = n_, .k = k_},
           .group_size = k_} {}

  absl::StatusOr<Checkpoint> Read() {
    KS_RETURN_IF_ERROR(ReadFormat());
    for (const Operand& operand : Operands(op_)) {
      if (operand.role == Role::kInput) KS_RETURN_IF_ERROR(Taken(operand.name, operand.tensor));
    }
    if (op_.bits) KS_RETURN_IF_ERROR(Taken("bits", &op_.bits));
    if (op_.group_size) KS_RETURN_IF_ERROR(Taken("group_size", &op_.group_size));
    if (op_.blocksize) KS_RETURN_IF_ERROR(Taken("blocksize", &op_.blocksize));
    if (op_.nested_blocksize) KS_RETURN_IF_ERROR(Taken("nested_blocksize", &op_.nested_blocksize));
    if (op_.nested_offset) KS_RETURN_IF_ERROR(Taken("nested_offset", &op_.nested_offset));
    if (op_.gptq_v2) KS_RETURN_IF_ERROR(Taken("checkpoint_format", &op_.gptq_v2));
    return c_;
  }

 private:
  absl::Status ReadFormat() {
    if (op_.format == WeightFormat::kNf4 && op_.shape.size() == 3)
      return Invalid("shape is ", ToString(op_.shape),
                     ", but this format has no experts; send [n, k]");
    switch (op_.format) {
      case WeightFormat::kGptq:
      case WeightFormat::kAwq:
        return ReadWithZeros();
      case WeightFormat::kNf4:
        return ReadNf4();
      case WeightFormat::kMxfp4:
        return ReadMxfp4();
      case WeightFormat::kNvfp4:
        return ReadNvfp4();
      case WeightFormat::kInt8:
      case WeightFormat::kFp8:
        return ReadBytes();
      case WeightFormat::kInt4:
        return ReadInt4();
      case WeightFormat::kBinary:
        c_.layout.code = Code::kSign;
        KS_RETURN_IF_ERROR(
            Take("weight", op_.weight, DType::kUInt8, {Rows({CeilDiv<int64_t>(k_, 8)})}, c_.codes));
        return ReadRowScales(/*required=*/false);
      case WeightFormat::kSparse24:
        return ReadSparse();
      case WeightFormat::kGguf:
        return ReadGguf();
      case WeightFormat::kUnset:
        break;
    }
    return Invalid("format is required");
  }

  absl::Status Taken(absl::string_view name, const void* field) const {
    if (std::ranges::find(taken_, field) != taken_.end()) return absl::OkStatus();
    return Invalid(name, " is set, but this weight has no use for it");
  }

  template <typename T>
  T Option(const std::optional<T>& option, T fallback) {
    taken_.push_back(&option);
    return option.value_or(fallback);
  }

  template <typename T>
  absl::Status Take(absl::string_view name, const Tensor& tensor, DType dtype,
                    std::initializer_list<Dims> shapes, const T*& data) {
    if (!tensor.present()) return Invalid(name, " is required");
    KS_RETURN_IF_ERROR(RequireTable(name, tensor, dtype, shapes));
    if (!tensor.IsDense())
      return Invalid(name, ".strides is ", ToString(tensor.strides), "; send it dense");
    taken_.push_back(&tensor);
    data = static_cast<const T*>(tensor.data);
    return absl::OkStatus();
  }

  absl::Status TakeScales(absl::string_view name, const Tensor& tensor,
                          std::initializer_list<Dims> shapes) {
    KS_RETURN_IF_ERROR(RequireFloat(name, tensor));
    c_.scale_dtype = tensor.dtype;
    return Take(name, tensor, tensor.dtype, shapes, c_.scales);
  }

  // With the dimension of experts, if there is one.
  Dims Each(Dims shape) const {
    if (c_.layout.experts > 0) shape.insert(shape.begin(), c_.layout.experts);
    return shape;
  }
  Dims Rows(Dims row) const {
    row.insert(row.begin(), n_);
    return Each(std::move(row));
  }

  absl::Status NeedMultiple(absl::string_view side, int64_t size, int64_t multiple) const {
    if (size % multiple == 0) return absl::OkStatus();
    return Invalid("shape is ", ToString(op_.shape), ", but in this format ", side,
                   " must be a multiple of ", multiple);
  }

  // Records cover the most columns, a power of 2, that no group's edge falls inside.
  void SetSpan(int64_t columns) {
    if (columns >= k_) return;
    c_.layout.span_shift = std::countr_zero(static_cast<uint64_t>(columns));
    c_.layout.spans = CeilDiv(c_.layout.padded_k(), int64_t{1} << c_.layout.span_shift);
  }

  // For a weight that comes with `groups` scales in each row, but not with their size. Many sizes
  // give the same count, since the last group may be short.
  absl::StatusOr<int64_t> ImpliedGroupSize(int64_t groups) const {
    if (groups <= 1) return k_;
    const auto fits = [&](int64_t size) { return CeilDiv(k_, size) == groups; };
    const int64_t even = CeilDiv(k_, groups);
    const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(even)));
    // g_idx decides. The size only allows a faster layout, and is checked against it.
    if (op_.g_idx.present()) return fits(power) ? power : even;
    if (k_ % groups != 0)
      return Invalid("group_size is required, since the scales' ", groups,
                     " groups do not divide k, ", k_);
    const int64_t usual = std::min(power, RoundUp<int64_t>(even + 1, 32));
    if (usual == even || !fits(usual)) return even;
    return Invalid("group_size is required, since k, ", k_, ", has ", groups, " groups of ", even,
                   " and also of ", usual);
  }

  // Returns the number of groups. `given` is how many the scales have.
  absl::StatusOr<int64_t> ReadGroups(int64_t given) {
    int64_t size = Option<int64_t>(op_.group_size, -1);
    if (!op_.group_size) {
      KS_ASSIGN_OR_RETURN(size, ImpliedGroupSize(given));
    }
    if (size < 1 && size != -1) return Invalid("group_size is ", size, "; send -1, or 1 or more");
    c_.group_size = size == -1 ? k_ : std::min(size, k_);
    SetSpan(c_.group_size);
    return CeilDiv(k_, c_.group_size);
  }

  absl::Status TakeGroupIndex(int64_t groups) {
    if (!op_.g_idx.present()) return absl::OkStatus();
    c_.layout.columns = op_.columns;
    if (op_.columns == Columns::kGrouped) {
      c_.layout.span_shift = 0;
      c_.layout.spans = groups;
    }
    // The layout can be read off an op whose indices have not been narrowed yet.
    const DType dtype = op_.g_idx.dtype == DType::kInt64 ? DType::kInt64 : DType::kInt32;
    return Take("g_idx", op_.g_idx, dtype, {Each({k_})}, c_.groups);
  }

  // After the scales.
  absl::Status TakeZeros(absl::string_view name, const Tensor& zeros, DType dtype,
                         const Dims& shape) {
    c_.layout.record =
        c_.scale_dtype == DType::kFloat32 ? Record::kScaleThenZero : Record::kScaleAndZero;
    return Take(name, zeros, dtype, {shape}, c_.zeros);
  }

  int64_t Words(int64_t fields) const { return CeilDiv<int64_t>(fields * c_.bits, 32); }

  absl::Status ReadWithZeros() {
    const bool gptq = op_.format == WeightFormat::kGptq;
    const auto bits = Option<int64_t>(op_.bits, 4);
    if (bits != 4 && !(gptq && (bits == 2 || bits == 3 || bits == 8)))
      return Invalid("bits is ", bits, "; send ", gptq ? "2, 3, 4 or 8" : "4");
    c_.bits = static_cast<int>(bits);
    KS_ASSIGN_OR_RETURN(
        const int64_t groups,
        ReadGroups(op_.scales.rank() >= 2 ? op_.scales.shape[op_.scales.rank() - 2] : 0));
    if (!gptq) KS_RETURN_IF_ERROR(NeedMultiple("n", n_, 8));
    KS_RETURN_IF_ERROR(Take("qweight", op_.qweight, DType::kInt32,
                            {Each(gptq ? Dims{Words(k_), n_} : Dims{k_, Words(n_)})}, c_.codes));
    KS_RETURN_IF_ERROR(TakeScales("scales", op_.scales, {Each({groups, n_})}));
    KS_RETURN_IF_ERROR(TakeZeros("qzeros", op_.qzeros, DType::kInt32, Each({groups, Words(n_)})));
    c_.scale_row_stride = 1;
    c_.scale_group_stride = n_;
    c_.scale_expert_stride = groups * n_;
    c_.layout.code = bits == 8 ? Code::kInt8 : static_cast<Code>(bits - 1);
    if (!gptq) return absl::OkStatus();
    c_.zeros_less_one = !Option(op_.gptq_v2, false);
    return TakeGroupIndex(groups);
  }

  absl::Status ReadNf4() {
    const auto size = Option<int64_t>(op_.blocksize, 64);
    if (size < 1 || size > kLargestSide)
      return Invalid("blocksize is ", size, "; it must be from 1 to 2^24");
    c_.group_size = size;
    c_.layout.code = Code::kTable4;
    SetSpan(std::gcd(k_, size));
    const auto bytes = CeilDiv<int64_t>(n_ * k_, 2);
    const int64_t blocks = CeilDiv(n_ * k_, size);
    KS_RETURN_IF_ERROR(Take("weight", op_.weight, DType::kUInt8, {{bytes, 1}, {bytes}}, c_.codes));
    if (op_.quant_map.present())
      KS_RETURN_IF_ERROR(Take("quant_map", op_.quant_map, DType::kFloat32, {{16}}, c_.table));
    if (op_.absmax.dtype != DType::kUInt8) return TakeScales("absmax", op_.absmax, {{blocks}});

    c_.nested_group_size = Option<int64_t>(op_.nested_blocksize, 256);
    if (c_.nested_group_size < 1 || c_.nested_group_size > kLargestSide)
      return Invalid("nested_blocksize is ", c_.nested_group_size, "; it must be from 1 to 2^24");
    if (!op_.nested_offset)
      return Invalid(
          "nested_offset is required when absmax is uint8; checkpoints keep it in quant_state");
    c_.nested_offset = Option(op_.nested_offset, 0.0F);
    KS_RETURN_IF_ERROR(RequireFinite("nested_offset", c_.nested_offset));
    KS_RETURN_IF_ERROR(Take("absmax", op_.absmax, DType::kUInt8, {{blocks}}, c_.scales));
    KS_RETURN_IF_ERROR(
        Take("nested_quant_map", op_.nested_quant_map, DType::kFloat32, {{256}}, c_.nested_table));
    return Take("nested_absmax", op_.nested_absmax, DType::kFloat32,
                {{CeilDiv(blocks, c_.nested_group_size)}}, c_.nested_scales);
  }

  absl::Status ReadMxfp4() {
    KS_RETURN_IF_ERROR(NeedMultiple("k", k_, 32));
    c_.layout.code = Code::kFloat4;
    if (op_.weight_packed.present()) {  // The same bytes, as compressed-tensors names them.
      KS_RETURN_IF_ERROR(
          Take("weight_packed", op_.weight_packed, DType::kUInt8, {Rows({k_ / 2})}, c_.codes));
      return TakeExponents("weight_scale", op_.weight_scale);
    }
    KS_RETURN_IF_ERROR(Take("blocks", op_.blocks, DType::kUInt8, {Rows({k_ / 32, 16})}, c_.codes));
    return TakeExponents("scales", op_.scales);
  }

  absl::Status ReadNvfp4() {
    KS_RETURN_IF_ERROR(NeedMultiple("k", k_, 16));
    c_.layout.code = Code::kFloat4;
    c_.layout.record = Record::kFloat8Scales;
    SetSpan(64);
    // compressed-tensors and ModelOpt name the same bytes differently.
    const bool named_packed = !op_.weight.present();
    KS_RETURN_IF_ERROR(Take(named_packed ? "weight_packed" : "weight",
                            named_packed ? op_.weight_packed : op_.weight, DType::kUInt8,
                            {Rows({k_ / 2})}, c_.codes));
    KS_RETURN_IF_ERROR(
        Take("weight_scale", op_.weight_scale, DType::kFloat8E4M3, {Rows({k_ / 16})}, c_.scales));
    const bool divides = c_.global_scale_divides = !op_.weight_scale_2.present();
    const Tensor& global = divides ? op_.weight_global_scale : op_.weight_scale_2;
    if (!global.present()) return Invalid("weight_global_scale or weight_scale_2 is required");
    c_.global_scale_stride = global.elements() > 1 ? 1 : 0;
    return Take(divides ? "weight_global_scale" : "weight_scale_2", global, DType::kFloat32,
                {Each({}), Each({1}), {}, {1}}, c_.global_scale);
  }

  absl::Status ReadGguf() {
    const GgufTraits traits = TraitsOf(op_.gguf);
    KS_RETURN_IF_ERROR(NeedMultiple("k", k_, traits.weights));
    c_.layout.code = traits.code;
    c_.layout.record = traits.record;
    c_.layout.zero = traits.zero;
    SetSpan(traits.span);
    const int64_t row = k_ / traits.weights * traits.bytes;
    return Take("data", op_.data, DType::kUInt8, {Rows({row}), {c_.layout.matrices() * n_ * row}},
                c_.codes);
  }

  absl::Status ReadRowScales(bool required) {
    const Tensor& scale = op_.weight_scale;
    c_.layout.unscaled = !required && !scale.present();
    if (c_.layout.unscaled) return absl::OkStatus();
    KS_RETURN_IF_ERROR(
        TakeScales("weight_scale", scale, {Rows({}), Rows({1}), {1}, Each({}), Each({1, 1})}));
    const int64_t each = scale.elements() / c_.layout.matrices();
    c_.scale_expert_stride = each;
    c_.scale_row_stride = each > 1 ? 1 : 0;
    return absl::OkStatus();
  }

  absl::Status TakeBytes(absl::string_view name, const Tensor& tensor, DType usual, int64_t row) {
    const DType dtype = IsFloat8(tensor.dtype) && IsFloat8(usual) ? tensor.dtype : usual;
    c_.layout.code = CodeOf(dtype);
    return Take(name, tensor, dtype, {Rows({row})}, c_.codes);
  }

  absl::Status ReadBytes() {
    const bool fp8 = op_.format == WeightFormat::kFp8;
    KS_RETURN_IF_ERROR(
        TakeBytes("weight", op_.weight, fp8 ? DType::kFloat8E4M3 : DType::kInt8, k_));
    const Tensor& scale = op_.weight_scale;
    const Dims tiles = Each({CeilDiv(n_, kScaleBlock), CeilDiv(k_, kScaleBlock)});
    const bool in_tiles =
        scale.shape == tiles && (n_ > kScaleBlock || k_ > kScaleBlock) && !op_.group_size;
    if (fp8 && scale.dtype == DType::kUInt8) return TakeExponents("weight_scale", scale);
    if (fp8 && (op_.weight_scale_inv.present() || in_tiles)) return ReadTileScales(tiles);
    const bool in_groups = scale.rank() == std::ssize(op_.shape) && scale.shape.back() > 1 &&
                           scale.shape[scale.rank() - 2] == n_;
    c_.bits = 8;
    KS_RETURN_IF_ERROR(in_groups || op_.group_size ? ReadGroupScales()
                                                   : ReadRowScales(/*required=*/true));
    if (fp8 || !op_.weight_zero_point.present()) return absl::OkStatus();
    return TakeZeros("weight_zero_point", op_.weight_zero_point, DType::kInt8, scale.shape);
  }

  // A power of 2 for each 32 columns, as in the MX formats.
  absl::Status TakeExponents(absl::string_view name, const Tensor& scales) {
    KS_RETURN_IF_ERROR(NeedMultiple("k", k_, 32));
    c_.layout.record = Record::kExponents;
    SetSpan(kWeightBlock);
    return Take(name, scales, DType::kUInt8, {Rows({k_ / 32})}, c_.scales);
  }

  // compressed-tensors' scales [n, groups], with the order of its columns.
  absl::Status ReadGroupScales() {
    const Tensor& scale = op_.weight_scale;
    KS_ASSIGN_OR_RETURN(const int64_t groups,
                        ReadGroups(scale.rank() >= 2 ? scale.shape.back() : 0));
    c_.scale_group_stride = 1;
    c_.scale_row_stride = groups;
    c_.scale_expert_stride = n_ * groups;
    KS_RETURN_IF_ERROR(TakeScales("weight_scale", scale, {Rows({groups})}));
    return TakeGroupIndex(groups);
  }

  absl::Status ReadTileScales(const Dims& tiles) {
    c_.group_size = kScaleBlock;
    SetSpan(kScaleBlock);
    c_.layout.row_shift = kScaleBlockShift;
    c_.scale_group_stride = 1;
    c_.scale_row_stride = CeilDiv(k_, kScaleBlock);
    c_.scale_expert_stride = CeilDiv(n_, kScaleBlock) * c_.scale_row_stride;
    return op_.weight_scale_inv.present()
               ? TakeScales("weight_scale_inv", op_.weight_scale_inv, {tiles})
               : TakeScales("weight_scale", op_.weight_scale, {tiles});
  }

  absl::Status ReadInt4() {
    const auto bits = Option<int64_t>(op_.bits, 4);
    if (bits != 4 && bits != 8) return Invalid("bits is ", bits, "; send 4 or 8");
    c_.bits = static_cast<int>(bits);
    c_.layout.code = bits == 8 ? Code::kInt8 : Code::kUInt4;
    KS_RETURN_IF_ERROR(
        Take("weight_packed", op_.weight_packed, DType::kInt32, {Rows({Words(k_)})}, c_.codes));
    KS_RETURN_IF_ERROR(ReadGroupScales());
    const Dims zeros = Each({Words(n_), c_.scale_row_stride});
    if (op_.qzeros.present()) return TakeZeros("qzeros", op_.qzeros, DType::kInt32, zeros);
    if (op_.weight_zero_point.present())
      return TakeZeros("weight_zero_point", op_.weight_zero_point, DType::kInt32, zeros);
    c_.layout.zero = bits == 4 ? 8 : 0;
    return absl::OkStatus();
  }

  absl::Status ReadSparse() {
    KS_RETURN_IF_ERROR(NeedMultiple("k", k_, 4));
    KS_RETURN_IF_ERROR(
        Take("bitmask", op_.bitmask, DType::kUInt8, {Rows({CeilDiv<int64_t>(k_, 8)})}, c_.zeros));
    const DType dtype = op_.compressed.dtype;
    const bool known = IsQuantized(dtype) || dtype == DType::kFloat16;
    KS_RETURN_IF_ERROR(
        TakeBytes("compressed", op_.compressed, known ? dtype : DType::kBFloat16, k_ / 2));
    c_.layout.unscaled = true;
    return IsQuantized(dtype) ? ReadRowScales(/*required=*/true) : absl::OkStatus();
  }

  const PackWeight& op_;
  int64_t n_, k_;
  Checkpoint c_;
  absl::InlinedVector<const void*, 12> taken_;
};

}  // namespace

Dims ShapeOf(const WeightLayout& layout) {
  return layout.experts == 0 ? Dims{layout.n, layout.k} : Dims{layout.experts, layout.n, layout.k};
}

absl::StatusOr<Checkpoint> PackWeight::Read() const {
  const auto in_range = [](int64_t size) { return size >= 1 && size <= kLargestSide; };
  if ((shape.size() != 2 && (shape.size() != 3 || shape[0] > kMostExperts)) ||
      !std::ranges::all_of(shape, in_range)) {
    return Invalid("shape is ", ToString(shape),
                   "; send [n, k] or [experts, n, k], with n and k from 1 to 2^24 and up to ",
                   kMostExperts, " experts");
  }
  KS_RETURN_IF_ERROR(CheckShape("the weight", shape));
  return Reader(*this).Read();
}

absl::StatusOr<OutputSpecs> PackWeight::Describe() const {
  KS_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Read());
  if (packed.present() && (!packed.IsDense() || reinterpret_cast<uintptr_t>(packed.data) % 16 != 0))
    return Invalid("packed must be dense, and aligned to 16 bytes");
  return OutputSpecs{{"packed", DType::kUInt8, {PackedBytes(checkpoint.layout)}}};
}

double PackWeight::Flops() const {
  double flops = 20;
  for (const int64_t size : shape) flops *= static_cast<double>(size);
  return flops;
}

PackParams PackWeight::Params() const {
  const Checkpoint checkpoint = *Read();
  return {checkpoint, ViewPacked(checkpoint.layout, packed.data)};
}

absl::StatusOr<OutputSpecs> UnpackWeight::Describe() const {
  if (!packed) return Invalid("weight must be a packed weight, from Memory.PackWeight");
  KS_ASSIGN_OR_RETURN(const DType dtype, FloatOutputDType(out_dtype, DType::kFloat32));
  return OutputSpecs{{"out", dtype, ShapeOf(*packed)}};
}

UnpackParams UnpackWeight::Params() const {
  MatrixView to = MatrixViewOf(out);
  to.batch_strides[0] = out.strides[0];
  return {ViewPacked(packed.value_or(WeightLayout()), weight.data), to};
}

}  // namespace kernelserve
