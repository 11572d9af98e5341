#pragma once

// The one layout that every checkpoint format is packed into, and that every backend reads:
//
//   W[row, column] = (value of its code - zero) * scale - minimum
//
// Codes    Padded to blocks of 128 columns. Those of 2 to 6 bits lie in cells (see Plane), and the
//          others row by row.
// Records  One 32-bit word for each span of columns of each row, as [span][row]. Some kinds have a
//          second array, of extras. Together they give the scale, the zero and the minimum.
// Factors  For each row, a number, mostly a power of 2, by which dividing it makes best use of
// float16's range.
#include <array>
#include <bit>
#include <cstdint>

#include "kernels/common/numeric/any_element.h"
#include "kernels/common/workspace_allocator.h"

namespace kernelserve {

inline constexpr int kWeightBlock = 128;  // Columns of codes and rows of records are padded to it.
inline constexpr int kWholeRow = 30;      // As a shift.

enum class Code : uint8_t {
  kSign,
  kUInt2,
  kUInt3,
  kUInt4,
  kUInt5,
  kUInt6,
  kFloat4,
  kTable4,  // An index into 16 floats.
  kInt8,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat16,
  kBFloat16
};

// For a quantised or 16-bit dtype.
constexpr Code CodeOf(DType dtype) {
  if (dtype == DType::kInt8) return Code::kInt8;
  if (IsFloat8(dtype)) return dtype == DType::kFloat8E4M3 ? Code::kFloat8E4M3 : Code::kFloat8E5M2;
  return dtype == DType::kFloat16 ? Code::kFloat16 : Code::kBFloat16;
}

// For a code of 8 or 16 bits.
KS_HOST_DEVICE DType DTypeOf(Code code) {
  if (code == Code::kInt8) return DType::kInt8;
  if (code <= Code::kFloat8E5M2)
    return code == Code::kFloat8E4M3 ? DType::kFloat8E4M3 : DType::kFloat8E5M2;
  return code == Code::kFloat16 ? DType::kFloat16 : DType::kBFloat16;
}

enum class Record : uint8_t {
  kScale,             // A float.
  kScaleAndZero,      // The top 24 bits of a float, and an int8.
  kScaleThenZero,     // A float, with the zero as an extra.
  kHalvesWithOffset,  // Two float16: the scale, and the minimum negated.
  kHalves,            // Two float16 scales, each for 32 columns.
  kExponents,         // Four biased powers of 2, each for 32 columns.
  kFloat8Scales,      // Four e4m3, each for 16 columns, times the row's one extra, a float.

  // The rest are whole numbers of the two float16 units in an extra, which spans 256 columns.
  kByteScales,  // An int8 scale for each 16 columns.
  kBytePairs,   // An int8 scale and a uint8 minimum for each 32.
  kNibblePairs  // A scale and a minimum of 4 bits for each 16.
};

enum class Columns : uint8_t {
  kPlain,
  kPermuted,  // Stored column j is input columns[j].
  kGrouped    // Column j uses record columns[j].
};

struct WeightLayout {
  int64_t experts = 0;  // 0 for a single matrix.
  int64_t n = 0, k = 0;
  int64_t spans = 1;  // Records for each row.
  Code code = Code::kUInt4;
  Record record = Record::kScale;
  Columns columns = Columns::kPlain;
  uint8_t span_shift = kWholeRow;
  int8_t zero = 0;        // Where records have none.
  bool unscaled = false;  // Every scale is 1.
  uint8_t row_shift = 0;  // Each 2^row_shift rows have the same records.

  bool operator==(const WeightLayout&) const = default;

  KS_HOST_DEVICE int bits() const {
    if (code <= Code::kUInt6) return static_cast<int>(code) + 1;
    return code <= Code::kTable4 ? 4 : code <= Code::kFloat8E5M2 ? 8 : 16;
  }
  KS_HOST_DEVICE bool in_cells() const { return code >= Code::kUInt2 && code <= Code::kTable4; }
  KS_HOST_DEVICE int64_t matrices() const { return experts == 0 ? 1 : experts; }
  KS_HOST_DEVICE int64_t padded_n() const { return RoundUp<int64_t>(n, kWeightBlock); }
  KS_HOST_DEVICE int64_t padded_k() const { return RoundUp<int64_t>(k, kWeightBlock); }
  KS_HOST_DEVICE int extra_shift() const {
    return record >= Record::kByteScales     ? 8
           : record == Record::kFloat8Scales ? kWholeRow
                                             : span_shift;
  }
  KS_HOST_DEVICE int64_t extras() const {
    if (record >= Record::kFloat8Scales) return record == Record::kFloat8Scales ? 1 : k >> 8;
    return record == Record::kScaleThenZero ? spans : 0;
  }

  // Whether each row is whole numbers times one scale.
  KS_HOST_DEVICE bool IsInteger() const {
    return (code == Code::kSign || code == Code::kUInt4 || code == Code::kInt8) &&
           record == Record::kScale && spans == 1;
  }
};

struct Group {
  float scale = 1, zero = 0, minimum = 0;

  KS_HOST_DEVICE float Apply(float value) const { return fmaf(value - zero, scale, -minimum); }
};

KS_HOST_DEVICE float ScaleOfExponent(uint32_t exponent) {
  if (exponent == 0) return 0x1p-127F;
  return std::bit_cast<float>(exponent << 23 | (exponent == 255 ? 1U << 22 : 0));
}

// `fixed_zero` is the layout's.
KS_HOST_DEVICE Group DecodeGroup(Record kind, int fixed_zero, uint32_t record, uint32_t extra,
                                 int column) {
  const auto zero = static_cast<float>(fixed_zero);
  const auto in_units = [&](int scale, uint32_t minimum) {
    return Group{HalfFromBits(extra) * static_cast<float>(scale), zero,
                 HalfFromBits(extra >> 16) * static_cast<float>(minimum)};
  };
  const uint32_t of_16 = record >> (column & 48) / 2, of_32 = record >> (column & 32) / 2;
  switch (kind) {
    case Record::kScale:
      break;
    case Record::kScaleAndZero:
      return {std::bit_cast<float>(record & ~0xFFU),
              static_cast<float>(static_cast<int8_t>(record))};
    case Record::kScaleThenZero:
      return {std::bit_cast<float>(record), std::bit_cast<float>(extra)};
    case Record::kHalvesWithOffset:
      return {HalfFromBits(record), zero, -HalfFromBits(record >> 16)};
    case Record::kHalves:
      return {HalfFromBits(of_32), zero};
    case Record::kExponents:
      return {ScaleOfExponent(record >> (column & 96) / 4 & 255)};
    case Record::kFloat8Scales:
      return {Float8E4M3::ToFloat(static_cast<uint8_t>(of_16)) * std::bit_cast<float>(extra)};
    case Record::kByteScales:
      return {HalfFromBits(extra) * static_cast<float>(static_cast<int8_t>(of_16)), zero};
    case Record::kBytePairs:
      return in_units(static_cast<int8_t>(of_32), of_32 >> 8 & 255);
    case Record::kNibblePairs:
      return in_units(static_cast<int>(of_16 & 15), of_16 >> 4 & 15);
  }
  return {std::bit_cast<float>(record), zero};
}

// A cell holds the codes of a band of 8 rows in one block, and a band's cells follow one another.
// It has a plane of each code's low 2 or 4 bits, and then one of the 0 to 2 bits that are left.
//
// A plane has `bits` words for each piece, which is 32 columns of a row. A piece has four shares,
// one for each lane of a quad on the tensor cores: nibbles j and j + 4 of share s belong to columns
// 8 j + 2 s and the next. In a plane of under 4 bits, several shares interleave in one word.
inline constexpr int kBandRows = 8, kPieceColumns = 32;

struct Plane {
  int bits;
  int lowest_bit;  // Of a code.

  static KS_HOST_DEVICE Plane Low(int code_bits) { return {code_bits < 4 ? 2 : 4, 0}; }
  static KS_HOST_DEVICE Plane High(int code_bits) {
    return {code_bits - Low(code_bits).bits, Low(code_bits).bits};
  }

  // Where a piece lies among a plane's 32. Whether a warp reads along the rows or down them, it
  // meets each bank of shared memory once.
  static KS_HOST_DEVICE int SlotOf(int row, int piece) { return 4 * row + (piece ^ row / 2); }

  // In a cell.
  KS_HOST_DEVICE int WordOf(int slot, int share) const {
    return 32 * lowest_bit + slot * bits + share * bits / 4;
  }
  KS_HOST_DEVICE int ShiftOf(int share) const { return share * bits % 4; }
  KS_HOST_DEVICE uint32_t mask() const { return (1U << bits) - 1; }
};

struct PackedView {
  WeightLayout layout;
  uint8_t* codes = nullptr;
  int64_t row_bytes = 0, matrix_bytes = 0;
  uint32_t *records = nullptr, *extras = nullptr;  // [matrices, spans or extras, padded_n]
  float* factors = nullptr;                        // [matrices, padded_n]
  float* table = nullptr;                          // [16]
  int32_t* columns = nullptr;                      // [matrices, padded_k]

  KS_HOST_DEVICE bool present() const { return layout.n != 0; }

  // The view of one expert's matrix. The methods below read the first.
  KS_HOST_DEVICE PackedView Expert(int64_t expert) const {
    PackedView view = *this;
    view.codes += expert * matrix_bytes;
    view.records += expert * layout.spans * layout.padded_n();
    view.extras += expert * layout.extras() * layout.padded_n();
    view.factors += expert * layout.padded_n();
    if (layout.columns != Columns::kPlain) view.columns += expert * layout.padded_k();
    return view;
  }

  KS_HOST_DEVICE int64_t InputOf(int64_t column) const {
    return layout.columns == Columns::kPermuted ? columns[column] : column;
  }

  KS_HOST_DEVICE Group GroupAt(int64_t row, int64_t column) const {
    const bool grouped = layout.columns == Columns::kGrouped;
    const int64_t span = grouped ? columns[column] : column >> layout.span_shift;
    const int64_t extra = grouped ? span : column >> layout.extra_shift();
    return DecodeGroup(layout.record, layout.zero, records[span * layout.padded_n() + row],
                       layout.extras() > 0 ? extras[extra * layout.padded_n() + row] : 0,
                       static_cast<int>(column));
  }

  KS_HOST_DEVICE const uint8_t* CellAt(int64_t row, int64_t column) const {
    return codes + row / kBandRows * kBandRows * row_bytes +
           column / kWeightBlock * kWeightBlock * layout.bits();
  }

  // The codes of an even column and the next, in the halves of a word. For codes in cells.
  KS_HOST_DEVICE uint32_t PairAt(int64_t row, int64_t column) const {
    const auto* const cell = reinterpret_cast<const uint32_t*>(CellAt(row, column));
    const int inside = static_cast<int>(column & (kWeightBlock - 1)), share = inside / 2 % 4;
    const int slot = Plane::SlotOf(static_cast<int>(row % kBandRows), inside / kPieceColumns);
    const auto part = [&](Plane plane) -> uint32_t {
      if (plane.bits == 0) return 0;
      const uint32_t word = cell[plane.WordOf(slot, share)];
      return (word >> (plane.ShiftOf(share) + inside / 8 % 4 * 4) & plane.mask() * 0x10001)
             << plane.lowest_bit;
    };
    return part(Plane::Low(layout.bits())) | part(Plane::High(layout.bits()));
  }

  // For codes in cells.
  KS_HOST_DEVICE float ValueOf(uint32_t code) const {
    if (layout.code <= Code::kUInt6) return static_cast<float>(code);
    return layout.code == Code::kFloat4 ? Float4ToFloat(code) : table[code];
  }

  KS_HOST_DEVICE float ValueAt(int64_t row, int64_t column) const {
    if (layout.in_cells()) return ValueOf(PairAt(row, column & ~1) >> (column & 1) * 16 & 0xFFFF);
    const uint8_t* bytes = codes + row * row_bytes;
    if (layout.code == Code::kSign) return LoadFactor(DType::kBit, bytes, column);
    return LoadNumber(DTypeOf(layout.code), bytes, column);
  }

  KS_HOST_DEVICE float At(int64_t row, int64_t column) const {
    return GroupAt(row, column).Apply(ValueAt(row, column));
  }

  // The eight weights from `column`, a multiple of 8, on. Those past k are 0.
  KS_HOST_DEVICE std::array<float, 8> EightAt(int64_t row, int64_t column) const {
    std::array<float, 8> weights = {};
    if (layout.in_cells() && layout.span_shift >= 3 && column + 8 <= layout.k) {
      const Group group = GroupAt(row, column);
      for (int i = 0; i < 8; i += 2) {
        const uint32_t pair = PairAt(row, (column & ~7) + i);
        weights[i] = group.Apply(ValueOf(pair & 0xFFFF));
        weights[i + 1] = group.Apply(ValueOf(pair >> 16));
      }
      return weights;
    }
    for (int i = 0; i < 8; ++i) weights[i] = column + i < layout.k ? At(row, column + i) : 0;
    return weights;
  }
};

// Lays a packed weight out from `base`, which may be null to learn only `bytes`.
inline PackedView ViewPacked(const WeightLayout& layout, void* base, int64_t* bytes = nullptr) {
  WorkspaceAllocator allocator(base);
  const auto take = [&]<typename T>(T*& part, int64_t count) { part = allocator.Take<T>(count); };
  PackedView view{.layout = layout, .row_bytes = layout.padded_k() * layout.bits() / 8};
  view.matrix_bytes =
      RoundUp<int64_t>(layout.n, layout.in_cells() ? kBandRows : 1) * view.row_bytes;
  const int64_t rows = layout.matrices() * layout.padded_n();
  take(view.codes, layout.matrices() * view.matrix_bytes);
  take(view.records, rows * layout.spans);
  take(view.extras, rows * layout.extras());
  take(view.factors, rows);
  take(view.table, 16);
  take(view.columns, layout.columns == Columns::kPlain ? 0 : layout.matrices() * layout.padded_k());
  if (bytes != nullptr) *bytes = allocator.bytes();
  return view;
}

inline int64_t PackedBytes(const WeightLayout& layout) {
  int64_t bytes = 0;
  ViewPacked(layout, nullptr, &bytes);
  return bytes;
}

}  // namespace kernelserve
