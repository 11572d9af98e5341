#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "engine/core/tensor.h"

// What every op is made of. An op is a plain struct of tensors and options with:
//
//   kName        its name in metrics and messages
//   Operands()   each tensor field, absent ones included, under its name on the wire
//   Describe()   validates the inputs and options, and says which outputs result
//   Flops()      the arithmetic that a valid op needs
namespace kernelserve {

enum class Role : uint8_t { kInput, kOutput };

struct Operand {
  absl::string_view name;
  Role role;
  Tensor* tensor;
};
using OperandList = absl::InlinedVector<Operand, 8>;

struct OutputSpec {
  absl::string_view name;
  DType dtype;
  Dims shape;
};
using OutputSpecs = std::vector<OutputSpec>;

// Checks shared by the ops' Describe().
absl::Status RequireFloat(absl::string_view name, const Tensor& tensor);
absl::Status RequireRank(absl::string_view name, const Tensor& tensor, int rank);
absl::Status RequireSameDType(absl::string_view name, const Tensor& tensor,
                              absl::string_view other_name, const Tensor& other);
absl::Status RequireSize(absl::string_view name, const Tensor& tensor, int dim, int64_t least,
                         int64_t most);
absl::Status RequireFinite(absl::string_view name, float value);

// `out_dtype` if it is set and a float dtype; `fallback` if it is unset.
absl::StatusOr<DType> FloatOutputDType(DType out_dtype, DType fallback);

}  // namespace kernelserve
