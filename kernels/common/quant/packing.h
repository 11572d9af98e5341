#pragma once

// Packing and unpacking weights, as independent items that any device can share out.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/common/params/gemm_params.h"
#include "kernels/common/quant/checkpoint.h"

namespace kernelserve {

// A phase's items may run in any order, once the phases before it are done.
struct PackParams {
  enum Phase : uint8_t { kTables, kSort, kCodes, kRecords, kFactors, kPhases };

  Checkpoint from;
  PackedView to;  // All zeros at the start.

  KS_HOST_DEVICE int64_t Items(int phase) const {
    const WeightLayout& layout = to.layout;
    const int64_t rows = layout.matrices() * layout.padded_n();
    if (phase == kTables) return layout.matrices() * layout.padded_k();
    if (phase == kSort)
      return layout.columns == Columns::kPermuted ? layout.matrices() * Groups() : 0;
    if (phase == kCodes) return layout.matrices() * to.matrix_bytes / 4;
    return phase == kRecords ? rows * layout.spans : rows;
  }

  KS_HOST_DEVICE void Do(int phase, int64_t item, ErrorRecord& errors) const {
    if (phase == kTables) FillTables(item, errors);
    if (phase == kSort) SortGroup(item, errors);
    if (phase == kCodes) {
      reinterpret_cast<uint32_t*>(to.codes)[item] =
          to.layout.in_cells() ? WordOfCell(item, errors) : WordOfRow(item, errors);
    }
    if (phase == kRecords) PackRecord(item);
    if (phase == kFactors) to.factors[item] = Factor(item);
  }

 private:
  KS_HOST_DEVICE int64_t Groups() const { return CeilDiv(to.layout.k, from.group_size); }

  KS_HOST_DEVICE void FillTables(int64_t item, ErrorRecord& errors) const {
    if (item < 16) to.table[item] = from.TableAt(item);
    const int64_t column = item % to.layout.padded_k();
    if (from.groups == nullptr || column >= to.layout.k) return;
    const int64_t entry = item / to.layout.padded_k() * to.layout.k + column;
    const int32_t group = from.groups[entry];
    if (group < 0 || group >= Groups()) {
      errors.Report(ValueError::kGroupIndex, entry, group);
    } else if (to.layout.columns == Columns::kGrouped) {
      to.columns[item] = group;
    } else if (to.layout.columns == Columns::kPlain && group != column / from.group_size) {
      errors.Report(ValueError::kGroupOrder, entry, group);
    }
  }

  KS_HOST_DEVICE void SortGroup(int64_t item, ErrorRecord& errors) const {
    const int64_t expert = item / Groups(), group = item % Groups();
    int64_t next = group * from.group_size;
    const int64_t end = std::min(next + from.group_size, +to.layout.k);
    for (int64_t input = 0; input < to.layout.k; ++input) {
      const int64_t entry = expert * to.layout.k + input;
      if (from.groups[entry] != group) continue;
      if (next == end) return errors.Report(ValueError::kGroupOrder, entry, from.groups[entry]);
      to.columns[expert * to.layout.padded_k() + next++] = static_cast<int32_t>(input);
    }
  }

  // 0 in the padding.
  KS_HOST_DEVICE uint32_t CodeAt(int64_t expert, int64_t row, int64_t column,
                                 ErrorRecord& errors) const {
    const WeightLayout& layout = to.layout;
    if (row >= layout.n || column >= layout.k) return 0;
    const bool permuted = layout.columns == Columns::kPermuted;
    return from.CodeAt(expert * layout.n + row,
                       permuted ? to.columns[expert * layout.padded_k() + column] : column, errors);
  }

  KS_HOST_DEVICE uint32_t WordOfRow(int64_t word, ErrorRecord& errors) const {
    const int bits = to.layout.bits();
    const int64_t row = word / (to.row_bytes / 4), first = word % (to.row_bytes / 4) * (32 / bits);
    const int64_t expert = row / to.layout.n;
    uint32_t packed = 0;
    for (int field = 0; field < 32 / bits; ++field)
      packed |= CodeAt(expert, row - expert * to.layout.n, first + field, errors) << field * bits;
    return packed;
  }

  KS_HOST_DEVICE uint32_t WordOfCell(int64_t word, ErrorRecord& errors) const {
    const int bits = to.layout.bits(), cell_words = 32 * bits;
    const int64_t expert = word / (to.matrix_bytes / 4),
                  blocks = to.layout.padded_k() / kWeightBlock;
    const int64_t cell = word % (to.matrix_bytes / 4) / cell_words;
    const int inside = static_cast<int>(word % cell_words);
    const Plane plane = inside < 32 * Plane::Low(bits).bits ? Plane::Low(bits) : Plane::High(bits);
    const int in_plane = inside - plane.WordOf(0, 0), slot = in_plane / plane.bits;
    const int row = slot / 4, piece = Plane::SlotOf(row, slot % 4) % 4;
    uint32_t packed = 0;
    for (int bit = 0; bit < 32; bit += plane.bits) {
      const int share = (in_plane % plane.bits * 4 + bit % 4) / plane.bits;
      const int column = piece * kPieceColumns + bit / 4 % 4 * 8 + 2 * share + bit / 16;
      const uint32_t code = CodeAt(expert, cell / blocks * kBandRows + row,
                                   cell % blocks * kWeightBlock + column, errors);
      packed |= (code >> plane.lowest_bit & plane.mask()) << bit;
    }
    return packed;
  }

  KS_HOST_DEVICE void PackRecord(int64_t item) const {
    const WeightLayout& layout = to.layout;
    const int64_t row = item % layout.padded_n(), span = item / layout.padded_n() % layout.spans;
    const int64_t expert = item / layout.padded_n() / layout.spans;
    if (row >= layout.n) return;
    const Checkpoint::Words words = from.RecordAt(expert * layout.n + row, span);
    to.records[item] = words.record;
    const int spans_shift = layout.extra_shift() - layout.span_shift;
    if (layout.extras() > 0 && span % (1 << spans_shift) == 0)
      to.Expert(expert).extras[(span >> spans_shift) * layout.padded_n() + row] = words.extra;
  }

  KS_HOST_DEVICE float LargestValue() const {
    float largest = 1;
    for (int code = 0; to.layout.in_cells() && code < 1 << to.layout.bits(); ++code)
      largest = fmaxf(largest, fabsf(to.ValueOf(code)));
    if (to.layout.code == Code::kFloat8E4M3) return 448;
    if (to.layout.code == Code::kInt8) return 128;
    return to.layout.bits() >= 8 ? 0x1p16F : largest;
  }

  // Brings the largest weight that the row's records allow to between 2^14 and 2^15.
  KS_HOST_DEVICE float Factor(int64_t item) const {
    const WeightLayout& layout = to.layout;
    const PackedView matrix = to.Expert(item / layout.padded_n());
    if (layout.record == Record::kFloat8Scales) {
      // What this leaves of a weight has so few bits that 16-bit floats hold it exactly.
      const float factor = fabsf(std::bit_cast<float>(to.extras[item])) / 8;
      return factor >= 0x1p-126F ? factor : 0x1p-126F;
    }
    const float value = LargestValue();
    const int64_t step = layout.record >= Record::kHalves ? 16 : int64_t{1} << layout.span_shift;
    float largest = 0;
    for (int64_t column = 0; column < layout.k; column += step) {
      const Group group = matrix.GroupAt(item % layout.padded_n(), column);
      largest =
          fmaxf(largest, fmaf(value + fabsf(group.zero), fabsf(group.scale), fabsf(group.minimum)));
    }
    if (layout.code == Code::kFloat16 || largest == 0) return 1;
    const auto exponent = static_cast<int>(std::bit_cast<uint32_t>(largest) >> 23);
    return ScaleOfExponent(std::max(exponent - 14, 1));
  }
};

// An item is eight weights of one row.
struct UnpackParams {
  PackedView from;
  MatrixView to;  // [experts, n, k]

  KS_HOST_DEVICE int64_t Items() const {
    return from.layout.matrices() * from.layout.n * CeilDiv<int64_t>(from.layout.k, 8);
  }

  KS_HOST_DEVICE void Do(int64_t item) const {
    const int64_t runs = CeilDiv<int64_t>(from.layout.k, 8), first = item % runs * 8;
    const int64_t row = item / runs % from.layout.n, expert = item / runs / from.layout.n;
    const PackedView matrix = from.Expert(expert);
    const std::array<float, 8> weights = matrix.EightAt(row, first);
    for (int i = 0; i < 8; ++i) {
      if (first + i >= from.layout.k) return;
      StoreFloat(to.dtype, to.data,
                 expert * to.batch_strides[0] + row * to.row_stride +
                     matrix.InputOf(first + i) * to.column_stride,
                 weights[i]);
    }
  }
};

}  // namespace kernelserve
