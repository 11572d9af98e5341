#pragma once

// The blocks of GGUF's quantised types, as the codes and records of packed_weight.h.
#include <bit>
#include <cstdint>

#include "kernels/common/quant/packed_weight.h"

namespace kernelserve {

enum class GgufType : uint8_t {
  kQ40,
  kQ41,
  kQ50,
  kQ51,
  kQ80,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kQ8K,
  kIq4Nl,
  kIq4Xs,
  kMxfp4,
  kNvfp4
};

struct GgufTraits {
  int weights, bytes;  // In a block.
  Code code;
  Record record;
  int span;  // The columns of a record.
  int8_t zero = 0;
};

KS_HOST_DEVICE GgufTraits TraitsOf(GgufType type) {
  switch (type) {
    case GgufType::kQ40:
      return {32, 18, Code::kUInt4, Record::kHalves, 64, 8};
    case GgufType::kQ41:
      return {32, 20, Code::kUInt4, Record::kHalvesWithOffset, 32};
    case GgufType::kQ50:
      return {32, 22, Code::kUInt5, Record::kHalves, 64, 16};
    case GgufType::kQ51:
      return {32, 24, Code::kUInt5, Record::kHalvesWithOffset, 32};
    case GgufType::kQ80:
      return {32, 34, Code::kInt8, Record::kHalves, 64};
    case GgufType::kQ2K:
      return {256, 84, Code::kUInt2, Record::kNibblePairs, 64};
    case GgufType::kQ3K:
      return {256, 110, Code::kUInt3, Record::kByteScales, 64, 4};
    case GgufType::kQ4K:
      return {256, 144, Code::kUInt4, Record::kBytePairs, 64};
    case GgufType::kQ5K:
      return {256, 176, Code::kUInt5, Record::kBytePairs, 64};
    case GgufType::kQ6K:
      return {256, 210, Code::kUInt6, Record::kByteScales, 64, 32};
    case GgufType::kQ8K:
      return {256, 292, Code::kInt8, Record::kScale, 256};
    case GgufType::kIq4Nl:
      return {32, 18, Code::kTable4, Record::kHalves, 64};
    case GgufType::kIq4Xs:
      return {256, 136, Code::kTable4, Record::kBytePairs, 64};
    case GgufType::kMxfp4:
      return {32, 17, Code::kFloat4, Record::kExponents, 128};
    case GgufType::kNvfp4:
      break;
  }
  return {64, 36, Code::kFloat4, Record::kFloat8Scales, 64};
}

// Blocks are not aligned, so they are read a byte at a time. `j` counts the block's weights.
struct GgufBlock {
  GgufType type;
  const uint8_t* bytes;

  KS_HOST_DEVICE uint32_t CodeAt(int j) const {
    switch (type) {
      case GgufType::kQ40:
      case GgufType::kIq4Nl:
        return Field(2, 16, 4, j);
      case GgufType::kQ41:
        return Field(4, 16, 4, j);
      case GgufType::kQ50:
        return Field(6, 16, 4, j) | Field(2, 1, 1, j) << 4;
      case GgufType::kQ51:
        return Field(8, 16, 4, j) | Field(4, 1, 1, j) << 4;
      case GgufType::kQ80:
        return bytes[2 + j];
      case GgufType::kQ2K:
        return Field(16, 32, 2, j);
      case GgufType::kQ3K:
        return Field(32, 32, 2, j) | Field(0, 32, 1, j) << 2;
      case GgufType::kQ4K:
        return Field(16, 32, 4, j);
      case GgufType::kQ5K:
        return Field(48, 32, 4, j) | Field(16, 32, 1, j) << 4;
      case GgufType::kQ6K:
        return Field(0, 64, 4, j) | Field(128, 32, 2, j) << 4;
      case GgufType::kQ8K:
        return bytes[4 + j];
      case GgufType::kIq4Xs:
        return Field(8, 16, 4, j);
      case GgufType::kMxfp4:
        return Field(1, 16, 4, j);
      case GgufType::kNvfp4:
        break;
    }
    return Field(4, 8, 4, j);
  }

  // The bits that the piece from weight j on adds to its record.
  KS_HOST_DEVICE uint32_t ScalesAt(int j) const {
    const int i = j / 16;
    switch (type) {
      case GgufType::kQ41:
      case GgufType::kQ51:
      case GgufType::kQ8K:
        return Word(0);
      case GgufType::kQ2K:
        return Half(i);
      case GgufType::kQ3K:
        return Q3Scale(i) | Q3Scale(i + 1) << 8;
      case GgufType::kQ4K:
      case GgufType::kQ5K:
        return ScaleAndMinimum(j / 32);
      case GgufType::kQ6K:
        return Half(192 + i);
      case GgufType::kIq4Xs:
        return ((Field(4, 1, 4, j / 32) | Field(2, 1, 2, j / 32) << 4) - 32) & 255;
      case GgufType::kMxfp4:
        return bytes[0];
      case GgufType::kNvfp4:
        return UnsignedFloat8(i) | UnsignedFloat8(i + 1) << 8;
      default:
        return Half(0);
    }
  }

  // For the types that have one.
  KS_HOST_DEVICE uint32_t Extra() const {
    if (type == GgufType::kQ3K || type == GgufType::kQ6K) return Half(TraitsOf(type).bytes - 2);
    if (type == GgufType::kNvfp4) return std::bit_cast<uint32_t>(1.0F);
    return type == GgufType::kIq4Xs ? Half(0) : Word(type == GgufType::kQ2K ? 80 : 0);
  }

 private:
  KS_HOST_DEVICE uint32_t Half(int start) const { return bytes[start] | bytes[start + 1] << 8; }
  KS_HOST_DEVICE uint32_t Word(int start) const { return Half(start) | Half(start + 2) << 16; }

  // Fields fill the lowest bits of `run` bytes, then their next bits, and then the next run.
  KS_HOST_DEVICE uint32_t Field(int start, int run, int bits, int j) const {
    const int in_run = run * 8 / bits;
    return bytes[start + j / in_run * run + j % run] >> j % in_run / run * bits & ((1 << bits) - 1);
  }

  KS_HOST_DEVICE uint32_t Q3Scale(int i) const {
    return ((Field(96, 8, 4, i) | Field(104, 4, 2, i) << 4) - 32) & 255;
  }

  // Of the i-th 32 weights: the scale in the low byte, and the minimum above it.
  KS_HOST_DEVICE uint32_t ScaleAndMinimum(int i) const {
    const uint8_t* s = bytes + 4 + i % 4;
    if (i < 4) return (s[0] & 63) | (s[4] & 63) << 8;
    return (s[8] & 15) | s[0] >> 6 << 4 | (s[8] >> 4 | s[4] >> 6 << 4) << 8;
  }

  // ggml ignores the sign, and reads NaN as 0.
  KS_HOST_DEVICE uint32_t UnsignedFloat8(int i) const { return (bytes[i] & 0x7F) % 0x7F; }
};

}  // namespace kernelserve
