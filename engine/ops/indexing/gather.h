#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/ops/element_formula.h"
#include "engine/ops/op.h"
#include "kernels/common/params/gather_params.h"

namespace kernelserve {

// The entries of x along one axis, by index. An embedding is that along axis 0.
struct Gather {
  enum Kind : uint8_t { kGather, kEmbedding };

  Kind kind = kGather;
  Tensor x, indices;  // An embedding calls them table and ids.
  Tensor out;         // x's shape, with that of the indices in place of the axis.
  int64_t axis = 0;   // If negative, from the end.

  std::optional<WeightLayout> packed;  // Then x holds the weight's bytes.
  DType out_dtype = DType::kNone;      // For a packed weight; float32 if unset.

  absl::string_view name() const { return kind == kGather ? "gather" : "embedding"; }
  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 4 * static_cast<double>(out.elements()); }
  GatherParams Params() const;

  WeightSlot weight_slot() { return {&x, &packed}; }
  Dims x_shape() const;
  int effective_axis() const {
    return static_cast<int>(axis < 0 ? axis + std::ssize(x_shape()) : axis);
  }
  int64_t entries() const { return x_shape()[effective_axis()]; }
};

ElementFormula ElementFormulaOf(const Gather& op);
void CheckValues(const Gather& op, ErrorRecord& errors);
void MakePlausible(const Gather& op);

}  // namespace kernelserve
