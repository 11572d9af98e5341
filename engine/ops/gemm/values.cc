// The values of the GEMM family's indices and weights: which are bad, and made-up ones that are
// not.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/gemm/moe.h"
#include "engine/ops/gemm/weights.h"

namespace kernelserve {

// Random codes are sound, once those of floats are kept from the largest exponents.
void FillWeight(const std::optional<WeightLayout>& packed, const Tensor& bytes) {
  if (!packed) return;
  const WeightLayout& layout = *packed;
  const PackParams p{.to = ViewPacked(layout, bytes.data)};
  const PackedView& weight = p.to;
  for (int64_t i = 0; layout.code > Code::kInt8 && i < layout.matrices() * weight.matrix_bytes; ++i)
    weight.codes[i] &= 0xBF;
  const auto half = [](float value) { return uint32_t{FloatToFloat16(value)}; };
  for (int64_t i = 0; i < layout.matrices() * layout.spans * layout.padded_n(); ++i) {
    const uint32_t pick = (i >> layout.row_shift) % 7;
    const float scale = layout.unscaled ? 1 : static_cast<float>(pick + 4) / 64;
    const std::array records = {std::bit_cast<uint32_t>(scale),
                                std::bit_cast<uint32_t>(scale) | (pick + 4),
                                std::bit_cast<uint32_t>(scale),
                                half(scale) | half(-scale * 8) << 16,
                                half(scale) | half(scale * 3) << 16,
                                0x797A7B79 + pick,
                                0x38313A29 + pick,
                                0x0B03FC02 + pick,
                                0x0B030C02 + pick,
                                0x4B736C52 + pick};
    weight.records[i] = records[static_cast<size_t>(layout.record)];
  }
  std::fill_n(weight.extras, layout.matrices() * layout.extras() * layout.padded_n(),
              layout.record >= Record::kByteScales
                  ? half(0x1p-6F) | half(layout.code == Code::kTable4 ? 0 : 0x1p-5F) << 16
                  : std::bit_cast<uint32_t>(7.0F));
  for (int code = 0; code < 16; ++code) weight.table[code] = p.from.TableAt(code);
  for (int64_t i = 0; layout.columns != Columns::kPlain && i < p.Items(PackParams::kTables); ++i) {
    const int64_t column = std::min(i % layout.padded_k(), layout.k - 1);
    weight.columns[i] = static_cast<int32_t>(
        layout.columns == Columns::kPermuted ? layout.k - 1 - column : column % layout.spans);
  }
  ErrorRecord none;
  for (int64_t row = 0; row < p.Items(PackParams::kFactors); ++row)
    p.Do(PackParams::kFactors, row, none);
}

void CheckValues(const GroupedGemm& op, ErrorRecord& errors) {
  std::vector<int> rows(op.rows());
  op.Params().CheckInTurn(rows.data(), errors);
}

void CheckValues(const MoeRoute& op, ErrorRecord& errors) {
  for (int64_t token = 0; token < op.logits.shape[0]; ++token) {
    bool sound = true;
    bool any_finite = false;
    for (int64_t expert = 0; expert < op.logits.shape[1]; ++expert) {
      sound &= ValueAt(op.logits, {token, expert}) < kInf;
      any_finite |= std::isfinite(ValueAt(op.logits, {token, expert}));
    }
    if (!sound || !any_finite) errors.Report(ValueError::kExpertLogit, token);
  }
  for (int64_t expert = 0; op.bias.present() && expert < op.bias.shape[0]; ++expert) {
    if (op.logits.shape[0] > 0 && !std::isfinite(ValueAt(op.bias, {expert})))
      errors.Report(ValueError::kExpertLogit, expert, /*value=*/1);
  }
}

void MakePlausible(const Gemm& op) { FillWeight(op.packed, op.b); }
void MakePlausible(const FusedGemm& op) { MakePlausible(op.gemm); }
void MakePlausible(const UnpackWeight& op) { FillWeight(op.packed, op.weight); }

void MakePlausible(const GroupedGemm& op) {
  MakePlausible(op.gemm);
  FillEach(op.offsets, [&](int64_t expert) { return expert * op.rows() / op.experts(); });
  FillEach(op.order, [&](int64_t row) { return op.rows() - 1 - row; });
}

void MakePlausible(const PackWeight& op) {
  // No scale among these bytes may be NaN, whose bits differ by device.
  for (const Tensor* bytes : {&op.data, &op.scales, &op.weight_scale}) {
    for (int64_t i = 0;
         (bytes->dtype == DType::kUInt8 || IsFloat8(bytes->dtype)) && i < bytes->elements(); ++i)
      static_cast<uint8_t*>(bytes->data)[i] &= 0xBF;
  }
  FillIfPresent(op.bitmask, 0xC5);
  FillEach(op.g_idx,
           [from = op.Params().from](int64_t i) { return i % from.layout.k / from.group_size; });
}

}  // namespace kernelserve
