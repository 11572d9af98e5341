#pragma once

// A checkpoint's own tensors, read as the codes and records of packed_weight.h.
#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/common/params/value_error.h"
#include "kernels/common/quant/gguf_blocks.h"
#include "kernels/common/quant/packed_weight.h"

namespace kernelserve {

enum class WeightFormat : uint8_t {
  kUnset,
  kGptq,
  kAwq,
  kNf4,
  kMxfp4,
  kInt8,
  kFp8,
  kInt4,
  kBinary,
  kSparse24,
  kNvfp4,
  kGguf
};

// All tensors are dense.
struct Checkpoint {
  WeightFormat format = WeightFormat::kUnset;
  GgufType gguf = GgufType::kQ40;
  WeightLayout layout;
  int bits = 4;
  bool zeros_less_one = false;  // As in GPTQ v1.
  int64_t group_size = 1;       // Columns that share a scale; in NF4, elements.

  const uint8_t* codes = nullptr;
  const uint8_t* zeros = nullptr;   // Or the sparse mask.
  const int32_t* groups = nullptr;  // [matrices, k]

  const void* scales = nullptr;
  DType scale_dtype = DType::kNone;
  int64_t scale_expert_stride = 0, scale_row_stride = 0, scale_group_stride = 0;

  const float* global_scale = nullptr;  // Of NVFP4, for each matrix.
  int64_t global_scale_stride = 0;
  bool global_scale_divides = false;

  const float *table = nullptr, *nested_scales = nullptr, *nested_table = nullptr;
  float nested_offset = 0;
  int64_t nested_group_size = 1;

  // `row` counts through all experts.
  KS_HOST_DEVICE uint32_t CodeAt(int64_t row, int64_t input, ErrorRecord& errors) const {
    const int64_t n = layout.n, k = layout.k;
    switch (format) {
      case WeightFormat::kGptq:
        return Centered(StreamField(codes + 4 * (row / n * WordsOf(k) * n + row % n), n, input));
      case WeightFormat::kAwq:
        return LoadSubByteCode(DType::kInt4, codes, (row / n * k + input) * n + AwqPlace(row % n));
      case WeightFormat::kNf4:
        return LoadSubByteCode(DType::kInt4, codes, (row * k + input) ^ 1);
      case WeightFormat::kMxfp4:
      case WeightFormat::kNvfp4:
        return LoadSubByteCode(DType::kInt4, codes, row * k + input);
      case WeightFormat::kInt4:
        return Centered(StreamField(codes + 4 * row * WordsOf(k), 1, input));
      case WeightFormat::kBinary:
        return LoadSubByteCode(DType::kBit, codes, row * RoundUp<int64_t>(k, 8) + input);
      case WeightFormat::kSparse24:
        return SparseCode(row, input, errors);
      case WeightFormat::kGguf:
        return Block(row, input).CodeAt(static_cast<int>(input % TraitsOf(gguf).weights));
      default:
        return codes[row * k + input];
    }
  }

  struct Words {
    uint32_t record = 0, extra = 0;
  };

  KS_HOST_DEVICE Words RecordAt(int64_t row, int64_t span) const {
    const int64_t column = span << layout.span_shift;
    if (column >= layout.k) return {};
    if (format == WeightFormat::kGguf) return {GgufRecord(row, column), Block(row, column).Extra()};
    if (layout.record == Record::kExponents) return {FourScales(row, column, 32)};
    if (format == WeightFormat::kNvfp4) {
      const float global = global_scale[row / layout.n * global_scale_stride];
      return {FourScales(row, column, 16),
              std::bit_cast<uint32_t>(global_scale_divides ? 1 / global : global)};
    }
    if (format == WeightFormat::kNf4)
      return {std::bit_cast<uint32_t>(Nf4Scale((row * layout.k + column) / group_size))};

    const int64_t group = layout.columns == Columns::kGrouped ? span : column / group_size;
    const int64_t index = row / layout.n * scale_expert_stride + group * scale_group_stride +
                          (row % layout.n >> layout.row_shift) * scale_row_stride;
    const auto scale =
        std::bit_cast<uint32_t>(layout.unscaled ? 1.0F : LoadFloat(scale_dtype, scales, index));
    if (layout.record == Record::kScale) return {scale};
    const uint32_t zero = Centered(ZeroAt(row, group));
    if (layout.record == Record::kScaleAndZero) return {(scale & ~0xFFU) | zero};
    return {scale, std::bit_cast<uint32_t>(static_cast<float>(static_cast<int8_t>(zero)))};
  }

  KS_HOST_DEVICE float TableAt(int64_t code) const {
    constexpr std::array<float, 16> kNormalFloat = {
        -1.0F,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F,
        -0.091050036F, 0.0F,        0.0795803F,   0.1609302F,  0.2461123F,   0.33791524F,
        0.44070983F,   0.562617F,   0.72295684F,  1.0F};
    constexpr std::array<float, 16> kGgufNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};
    if (format == WeightFormat::kGguf) return kGgufNonLinear[code];
    return table != nullptr ? table[code] : kNormalFloat[code];
  }

 private:
  // Bytes are stored signed.
  KS_HOST_DEVICE uint32_t Centered(uint32_t code) const { return bits == 8 ? code ^ 128 : code; }

  KS_HOST_DEVICE int64_t WordsOf(int64_t fields) const {
    return CeilDiv<int64_t>(fields * bits, 32);
  }

  // A field of a bit stream whose words are `word_stride` apart. `addend` is added to its word.
  KS_HOST_DEVICE uint32_t StreamField(const uint8_t* stream, int64_t word_stride, int64_t index,
                                      uint32_t addend = 0) const {
    const auto* words = reinterpret_cast<const uint32_t*>(stream) + index * bits / 32 * word_stride;
    const int shift = static_cast<int>(index * bits % 32);
    uint32_t field = (words[0] + addend) >> shift;
    if (shift + bits > 32) field |= words[word_stride] << (32 - shift);
    return field & ((1U << bits) - 1);
  }

  static KS_HOST_DEVICE int64_t AwqPlace(int64_t row) {
    return row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
  }

  KS_HOST_DEVICE uint32_t ZeroAt(int64_t row, int64_t group) const {
    const int64_t groups_in_row = CeilDiv(layout.k, group_size), expert = row / layout.n;
    row %= layout.n;
    if (format == WeightFormat::kInt8)  // Like its scales, and signed already.
      return zeros[expert * scale_expert_stride + row * scale_row_stride +
                   group * scale_group_stride] ^
             128;
    const uint8_t* const matrix = zeros + 4 * expert * groups_in_row * WordsOf(layout.n);
    if (format == WeightFormat::kInt4) return StreamField(matrix + 4 * group, groups_in_row, row);
    const uint8_t* stream = matrix + 4 * group * WordsOf(layout.n);
    if (!zeros_less_one)
      return StreamField(stream, 1, format == WeightFormat::kAwq ? AwqPlace(row) : row);
    // GPTQModel takes the ones from a whole word at once, so a zero point of 0 borrows from the
    // next. Fields of 3 bits cross words, and it treats those singly.
    if (bits == 3) return (StreamField(stream, 1, row) + 1) & 7;
    return StreamField(stream, 1, row, UINT32_MAX / ((1U << bits) - 1));
  }

  KS_HOST_DEVICE GgufBlock Block(int64_t row, int64_t input) const {
    const GgufTraits traits = TraitsOf(gguf);
    return {gguf, codes + (row * layout.k + input) / traits.weights * traits.bytes};
  }

  // The pieces of a span share its record evenly. Q8_K's all have the same scale.
  KS_HOST_DEVICE uint32_t GgufRecord(int64_t row, int64_t first) const {
    const GgufTraits traits = TraitsOf(gguf);
    const int pieces = layout.record == Record::kScale ? 1 : traits.span / kPieceColumns;
    uint32_t record = 0;
    for (int i = 0; i < pieces; ++i) {
      const int64_t column = first + int64_t{i} * kPieceColumns;
      if (column >= layout.k) break;
      record |= Block(row, column).ScalesAt(static_cast<int>(column % traits.weights))
                << i * 32 / pieces;
    }
    return record;
  }

  // From `column` on, where each `width` columns have a byte.
  KS_HOST_DEVICE uint32_t FourScales(int64_t row, int64_t column, int64_t width) const {
    const int64_t blocks = layout.k / width, first_block = column / width;
    uint32_t record = 0;
    for (int64_t i = 0; i < 4 && first_block + i < blocks; ++i)
      record |= uint32_t{static_cast<const uint8_t*>(scales)[row * blocks + first_block + i]}
                << 8 * i;
    return record;
  }

  KS_HOST_DEVICE float Nf4Scale(int64_t block) const {
    if (nested_scales == nullptr) return LoadFloat(scale_dtype, scales, block);
    return fmaf(nested_table[static_cast<const uint8_t*>(scales)[block]],
                nested_scales[block / nested_group_size], nested_offset);
  }

  KS_HOST_DEVICE uint32_t SparseCode(int64_t row, int64_t input, ErrorRecord& errors) const {
    const uint32_t mask =
        LoadSubByteCode(DType::kInt4, zeros, row * CeilDiv<int64_t>(layout.k, 8) * 2 + input / 4);
    const auto ones = [](uint32_t nibble) { return 0x4332322132212110 >> 4 * nibble & 15; };
    if (ones(mask) != 2) {
      errors.Report(ValueError::kSparseMask, row, static_cast<int32_t>(input / 4 * 4));
      return 0;
    }
    const uint32_t bit = 1U << input % 4;
    if ((mask & bit) == 0) return 0;
    const int64_t index = (row * layout.k + input) / 4 * 2 + ones(mask & (bit - 1));
    return layout.bits() == 8 ? codes[index] : reinterpret_cast<const uint16_t*>(codes)[index];
  }
};

}  // namespace kernelserve
