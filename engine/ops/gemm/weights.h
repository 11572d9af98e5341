#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/formula.h"
#include "engine/ops/op.h"
#include "kernels/common/quant/packing.h"

namespace kernelserve {

// Turns a checkpoint's tensors into a packed weight. The proto's PackWeightOp lists each format's.
struct PackWeight {
  static constexpr absl::string_view kName = "pack_weight";

  WeightFormat format = WeightFormat::kUnset;
  GgufType gguf = GgufType::kQ40;
  Dims shape;  // [n, k] or [experts, n, k]

  Tensor qweight, qzeros, scales, g_idx;
  Tensor weight, absmax, quant_map, nested_absmax, nested_quant_map;
  Tensor blocks, data, weight_scale, weight_scale_inv, weight_packed, compressed, bitmask;
  Tensor weight_zero_point, weight_global_scale, weight_scale_2;
  Tensor packed;  // Output: bytes.

  std::optional<int64_t> bits, group_size, blocksize, nested_blocksize;
  std::optional<float> nested_offset;
  std::optional<bool> gptq_v2;

  // What g_idx is taken to be. If its values say otherwise, the op ends with FAILED_PRECONDITION,
  // and the next of these is worth trying.
  Columns columns = Columns::kPlain;

  absl::StatusOr<OutputSpecs> Describe() const;
  absl::StatusOr<Checkpoint> Read() const;

  // These need a valid op.
  double Flops() const;
  PackParams Params() const;
};

void ComputeReference(const PackWeight& op, ErrorRecord& errors);
absl::Status VerifyResults(const PackWeight& op, const VerifyScope& scope);
void MakePlausible(const PackWeight& op);

// A packed weight as the matrix that it stands for.
struct UnpackWeight {
  static constexpr absl::string_view kName = "unpack_weight";

  Tensor weight;
  Tensor out;  // [n, k] or [experts, n, k]
  std::optional<WeightLayout> packed;
  DType out_dtype = DType::kNone;  // float32 if unset.

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 20 * static_cast<double>(out.elements()); }
  UnpackParams Params() const;
  WeightSlot weight_slot() { return {&weight, &packed}; }
};

// A piece is one row.
int64_t PieceCount(const UnpackWeight& op);
Piece ComputePiece(const UnpackWeight& op, int64_t piece, Precision precision);
void MakePlausible(const UnpackWeight& op);

Dims ShapeOf(const WeightLayout& layout);

// Turns random bytes into a sound weight, if there is a layout.
void FillWeight(const std::optional<WeightLayout>& packed, const Tensor& bytes);

}  // namespace kernelserve
