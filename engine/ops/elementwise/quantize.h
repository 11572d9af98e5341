#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/element_formula.h"
#include "engine/ops/gemm/scales.h"
#include "engine/ops/operand.h"
#include "kernels/common/elementwise/params.h"

namespace kernelserve {

class OpTable;

// Which elements share a scale, where the scales' shape or a granularity does not say.
struct Grouping {
  std::optional<int64_t> axis, group_size;

  bool present() const { return axis || group_size; }
};

// out = cast(x / scale) + zero_point. Unless given, each scale takes the largest of its elements to
// the largest value of out's dtype. fake_quantize then dequantizes that.
struct Quantize {
  static constexpr absl::string_view kName = "quantize";
  enum class Granularity : uint8_t { kUnset, kTensor, kRow, kBlock, kTile };

  Tensor x, scale;
  Tensor out, out_scale;  // The second only if there is no `scale`.
  Granularity granularity = Granularity::kUnset;
  DType out_dtype = DType::kNone;  // What fake_quantize passes through.
  Tensor zero_point, out_zero_point;
  Grouping grouping;
  bool asymmetric = false;
  bool is_fake = false;

  absl::string_view name() const { return is_fake ? "fake_quantize" : kName; }
  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 8 * static_cast<double>(out.elements()); }
  QuantizeParams Params() const;

  float limit() const;
  bool finds_zero_points() const {
    return !scale.present() && (asymmetric || out_dtype == DType::kUInt8);
  }

  // Whether it is just cast(x / scale), with scales as a GEMM takes them.
  bool IsPlain() const {
    return !is_fake && !zero_point.present() && !finds_zero_points() && !grouping.present();
  }
};

// With given scales, a piece is one row or part of one. Otherwise it is one scale, and the elements
// under it.
int64_t PieceCount(const Quantize& op);
Piece ComputePiece(const Quantize& op, int64_t piece, Precision precision);

// out = (x - zero_point) * scale
struct Dequantize {
  static constexpr absl::string_view kName = "dequantize";

  Tensor x, scale, out;
  DType out_dtype = DType::kNone;  // float32 if unset.
  Tensor zero_point;
  Grouping grouping;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 8 * static_cast<double>(out.elements()); }
  ElementwiseParams Params() const;
};

ElementFormula ElementFormulaOf(const Dequantize& op);

void AddQuantizeOps(OpTable& table);

}  // namespace kernelserve
