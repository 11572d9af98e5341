#include "tests/conformance/checkpoints.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "engine/ops/reference.h"

namespace kernelserve {
namespace {

class Maker {
 public:
  Maker(Case& test, const WeightSpec& spec, const Dims& shape)
      : test_(test),
        spec_(spec),
        shape_(shape),
        n_(shape[shape.size() - 2]),
        k_(shape.back()),
        group_(spec.group == 0 ? k_ : spec.group),
        random_(n_ * 31 + k_),
        op_{.format = spec.format, .gguf = spec.gguf, .shape = shape, .columns = spec.columns} {}

  PackWeight Make() {
    switch (spec_.format) {
      case WeightFormat::kGptq:
      case WeightFormat::kAwq:
        AddWithZeros();
        break;
      case WeightFormat::kNf4:
        AddNf4();
        break;
      case WeightFormat::kMxfp4:
        op_.blocks = Bits(DType::kUInt8, Rows({k_ / 32, 16}));
        op_.scales = Exponents(124);
        break;
      case WeightFormat::kNvfp4:
        op_.weight_packed = Bits(DType::kUInt8, Rows({k_ / 2}));
        op_.weight_scale = test_.AddInput(DType::kFloat8E4M3, Rows({k_ / 16}), {}, 100);
        op_.weight_global_scale = Scales(Each({}), 1.0 / 200);
        break;
      case WeightFormat::kGguf:
        AddGguf();
        break;
      case WeightFormat::kInt4:
        op_.bits = spec_.bits;
        op_.group_size = group_;
        op_.weight_packed = Bits(DType::kInt32, Rows({Words(k_)}));
        op_.weight_scale = Scales(Rows({CeilDiv(k_, group_)}), 1 << (spec_.bits - 2));
        if (spec_.variant) op_.qzeros = Bits(DType::kInt32, Each({Words(n_), CeilDiv(k_, group_)}));
        AddGroupIndex();
        break;
      case WeightFormat::kBinary:
        op_.weight = Bits(DType::kUInt8, Rows({CeilDiv<int64_t>(k_, 8)}));
        if (!spec_.variant) op_.weight_scale = Scales(Rows({}), 1);
        break;
      default:
        AddValues();
    }
    return op_;
  }

 private:
  Dims Each(Dims shape) const {
    shape.insert(shape.begin(), shape_.begin(), shape_.end() - 2);
    return shape;
  }
  Dims Rows(Dims row) const {
    row.insert(row.begin(), n_);
    return Each(row);
  }

  Tensor Bits(DType dtype, const Dims& shape) {
    Tensor tensor = test_.AddOutput(dtype, shape);
    std::generate_n(static_cast<uint8_t*>(tensor.data), tensor.bytes(), std::ref(random_));
    return tensor;
  }

  double Scale(double typical_value) {
    return spec_.magnitude * (0.5 + static_cast<double>(random_() % 1000) / 1000) / typical_value;
  }

  Tensor Scales(const Dims& shape, double typical_value) {
    Tensor tensor = test_.AddOutput(spec_.scales, shape);
    Assign(tensor, [&](const Dims&) { return Scale(typical_value); });
    return tensor;
  }

  Tensor Exponents(int least) {
    Tensor tensor = Bits(DType::kUInt8, Rows({k_ / 32}));
    Assign(tensor, [&](const Dims&) {
      return least + std::log2(spec_.magnitude) + static_cast<double>(random_() % 4);
    });
    return tensor;
  }

  int64_t Words(int64_t fields) const { return CeilDiv<int64_t>(fields * spec_.bits, 32); }

  void AddWithZeros() {
    const bool gptq = spec_.format == WeightFormat::kGptq;
    op_.bits = spec_.bits;
    op_.group_size = group_;
    op_.qweight = Bits(DType::kInt32, Each(gptq ? Dims{Words(k_), n_} : Dims{k_, Words(n_)}));
    op_.qzeros = Bits(DType::kInt32, Each({CeilDiv(k_, group_), Words(n_)}));
    op_.scales = Scales(Each({CeilDiv(k_, group_), n_}), 1 << (spec_.bits - 1));
    if (gptq) op_.gptq_v2 = spec_.variant;
    AddGroupIndex();
  }

  void AddGroupIndex() {
    if (spec_.columns == Columns::kPlain) return;
    std::vector<int64_t> columns(k_);
    std::iota(columns.begin(), columns.end(), 0);
    std::ranges::shuffle(columns, random_);
    op_.g_idx = Bits(DType::kInt32, Each({k_}));
    Assign(op_.g_idx, [&](const Dims& i) {
      const int64_t column = spec_.columns == Columns::kPermuted
                                 ? columns[(i.back() + (i.size() > 1 ? i[0] : 0)) % k_]
                                 : static_cast<int64_t>(random_() % k_);
      const int64_t group = column / group_;
      return static_cast<double>(group);
    });
  }

  void AddNf4() {
    const int64_t blocks = CeilDiv(n_ * k_, group_);
    op_.blocksize = group_;
    op_.weight = Bits(DType::kUInt8, {CeilDiv<int64_t>(n_ * k_, 2), 1});
    op_.absmax = spec_.variant ? Bits(DType::kUInt8, {blocks}) : Scales({blocks}, 0.5);
    if (!spec_.variant) return;
    op_.quant_map = test_.AddInput(DType::kFloat32, {16});
    op_.nested_quant_map = test_.AddInput(DType::kFloat32, {256}, {}, 0.2F);
    op_.nested_absmax = Scales({CeilDiv<int64_t>(blocks, 256)}, 1);
    op_.nested_offset = 1.25F;
  }

  void AddGguf() {
    const GgufTraits traits = TraitsOf(spec_.gguf);
    op_.data = Bits(DType::kUInt8, Rows({k_ / traits.weights * traits.bytes}));
    for (int64_t start = 0; start < op_.data.bytes(); start += traits.bytes)
      SetGgufScales(traits, static_cast<uint8_t*>(op_.data.data) + start);
  }

  void SetGgufScales(const GgufTraits& traits, uint8_t* block) {
    using enum GgufType;
    const GgufType type = spec_.gguf;
    if (type == kNvfp4) return;  // Any byte will do.
    if (type == kMxfp4) {
      block[0] = 124 + random_() % 4;
    } else if (type == kQ8K) {
      StoreElement(DType::kFloat32, block, 0, Scale(64));
    } else {
      const int halves =
          traits.record == Record::kHalvesWithOffset || traits.record >= Record::kBytePairs ? 2 : 1;
      const bool at_end = type == kQ2K || type == kQ3K || type == kQ6K;
      for (int i = 0; i < (type == kIq4Xs ? 1 : halves); ++i) {
        StoreElement(DType::kFloat16, block + (at_end ? traits.bytes - 2 * halves : 0), i,
                     Scale(traits.weights == 256 ? 256 : 16));
      }
    }
  }

  void AddValues() {
    const bool sparse = spec_.format == WeightFormat::kSparse24;
    const float typical = IsQuantized(spec_.values) ? 40 : 1;
    (sparse ? op_.compressed : op_.weight) =
        test_.AddInput(spec_.values, Rows({sparse ? k_ / 2 : k_}), {}, typical);
    if (spec_.scales == DType::kUInt8) {
      op_.weight_scale = Exponents(120);
    } else if (spec_.format == WeightFormat::kInt8 && spec_.group != 0) {
      op_.group_size = group_;
      op_.weight_scale = Scales(Rows({CeilDiv(k_, group_)}), typical);
      if (spec_.variant) op_.weight_zero_point = Bits(DType::kInt8, op_.weight_scale.shape);
    } else if (spec_.format == WeightFormat::kFp8 && spec_.group != 0) {
      Dims tiles = Rows({CeilDiv(k_, group_)});
      tiles[tiles.size() - 2] = CeilDiv(n_, group_);
      op_.weight_scale_inv = Scales(tiles, typical);
    } else if (IsQuantized(spec_.values)) {
      op_.weight_scale = Scales(spec_.variant ? Dims{1} : Rows({1}), typical);
    }
    if (!sparse) return;
    constexpr std::array kPairs = {3, 5, 6, 9, 10, 12};
    op_.bitmask = Bits(DType::kUInt8, Rows({CeilDiv<int64_t>(k_, 8)}));
    Assign(op_.bitmask,
           [&](const Dims&) { return kPairs[random_() % 6] | kPairs[random_() % 6] << 4; });
  }

  Case& test_;
  const WeightSpec& spec_;
  Dims shape_;
  int64_t n_, k_, group_;
  std::mt19937 random_;
  PackWeight op_;
};

}  // namespace

int64_t WeightSpec::depth_unit() const {
  if (format == WeightFormat::kGguf) return TraitsOf(gguf).weights;
  if (format == WeightFormat::kMxfp4 || scales == DType::kUInt8) return 32;
  if (format == WeightFormat::kNvfp4) return 16;
  return format == WeightFormat::kSparse24 ? 4 : 1;
}

std::vector<WeightSpec> EveryWeightSpec() {
  using enum WeightFormat;
  std::vector<WeightSpec> specs = {
      {.why = "GPTQ"},
      {.why = "GPTQ v2 in groups of 32", .group = 32, .scales = DType::kBFloat16, .variant = true},
      {.why = "GPTQ with float32 scales", .group = 64, .scales = DType::kFloat32},
      {.why = "GPTQ with one group", .group = 0},
      {.why = "GPTQ in groups of 20", .group = 20},
      {.why = "GPTQ in groups of 256", .group = 256},
      {.why = "GPTQ with act-order", .columns = Columns::kPermuted},
      {.why = "GPTQ with uneven groups", .columns = Columns::kGrouped},
      {.why = "GPTQ of 2 bits", .bits = 2},
      {.why = "GPTQ of 3 bits", .bits = 3},
      {.why = "GPTQ of 3 bits with float32 scales",
       .bits = 3,
       .group = 32,
       .scales = DType::kFloat32},
      {.why = "GPTQ of 8 bits", .bits = 8},
      {.why = "AWQ", .format = kAwq},
      {.why = "NF4", .format = kNf4, .group = 64, .scales = DType::kFloat32},
      {.why = "nested NF4",
       .format = kNf4,
       .group = 64,
       .scales = DType::kFloat32,
       .variant = true},
      {.why = "MXFP4", .format = kMxfp4},
      {.why = "INT8",
       .format = kInt8,
       .group = 0,
       .scales = DType::kFloat32,
       .values = DType::kInt8},
      {.why = "INT8 in groups, with zero points",
       .format = kInt8,
       .group = 64,
       .values = DType::kInt8,
       .variant = true},
      {.why = "NVFP4", .format = kNvfp4, .scales = DType::kFloat32},
      {.why = "MXFP8", .format = kFp8, .scales = DType::kUInt8, .values = DType::kFloat8E4M3},
      {.why = "FP8 with one scale",
       .format = kFp8,
       .group = 0,
       .values = DType::kFloat8E4M3,
       .variant = true},
      {.why = "FP8 by rows", .format = kFp8, .group = 0, .values = DType::kFloat8E5M2},
      {.why = "FP8 in tiles",
       .format = kFp8,
       .scales = DType::kFloat32,
       .values = DType::kFloat8E4M3},
      {.why = "INT4", .format = kInt4, .scales = DType::kBFloat16},
      {.why = "INT4 by rows", .format = kInt4, .group = 0},
      {.why = "INT4 with zero points", .format = kInt4, .variant = true},
      {.why = "INT4 with act-order", .format = kInt4, .columns = Columns::kPermuted},
      {.why = "INT4's layout with 8 bits", .format = kInt4, .bits = 8},
      {.why = "binary", .format = kBinary},
      {.why = "binary with no scale", .format = kBinary, .variant = true},
      {.why = "sparse float16", .format = kSparse24, .values = DType::kFloat16},
      {.why = "sparse bfloat16", .format = kSparse24, .values = DType::kBFloat16},
      {.why = "sparse int8", .format = kSparse24, .values = DType::kInt8},
  };
  for (int type = 0; type <= static_cast<int>(GgufType::kNvfp4); ++type)
    specs.push_back({.why = absl::StrCat("GGUF type ", type),
                     .format = kGguf,
                     .gguf = static_cast<GgufType>(type)});
  return specs;
}

std::vector<WeightSpec> EachCodec() {
  using enum WeightFormat;
  return {{.why = "GPTQ"},
          {.why = "MXFP4", .format = kMxfp4},
          {.why = "NF4", .format = kNf4, .group = 64, .scales = DType::kFloat32},
          {.why = "Q4_K", .format = kGguf, .gguf = GgufType::kQ4K},
          {.why = "Q6_K", .format = kGguf, .gguf = GgufType::kQ6K},
          {.why = "Q8_0", .format = kGguf, .gguf = GgufType::kQ80},
          {.why = "FP8", .format = kFp8, .values = DType::kFloat8E4M3}};
}

PackWeight AddCheckpoint(Case& test, const WeightSpec& spec, const Dims& shape) {
  return Maker(test, spec, shape).Make();
}

Tensor AddPacked(Case& test, PackWeight checkpoint, std::optional<WeightLayout>& layout) {
  const absl::StatusOr<Checkpoint> read = checkpoint.Read();
  EXPECT_TRUE(read.ok()) << read.status() << " in " << test.why;
  if (!read.ok()) return {};
  layout = read->layout;
  checkpoint.packed = test.AddOutput(DType::kUInt8, {PackedBytes(read->layout)});
  ErrorRecord errors;
  RunReference(checkpoint, errors);
  EXPECT_TRUE(errors.clear()) << test.why;
  return checkpoint.packed;
}

Tensor AddPacked(Case& test, const WeightSpec& spec, const Dims& shape,
                 std::optional<WeightLayout>& layout) {
  Case source;
  return AddPacked(test, AddCheckpoint(source, spec, shape), layout);
}

}  // namespace kernelserve
