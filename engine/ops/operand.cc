#include "engine/ops/operand.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "engine/core/status.h"

namespace kernelserve {

MatrixView MatrixViewOf(const Tensor& tensor) {
  if (!tensor.present()) return {};
  return {tensor.data, tensor.dtype, {}, tensor.strides[tensor.rank() - 2], tensor.strides.back()};
}

absl::Status RequireFloat(absl::string_view name, const Tensor& tensor) {
  if (!tensor.present()) return Invalid(name, " is required");
  if (IsFloat(tensor.dtype)) return absl::OkStatus();
  return Invalid(name, ".dtype is ", Name(tensor.dtype), "; send float32, float16 or bfloat16");
}

absl::Status RequireFloatOrQuantized(absl::string_view name, const Tensor& tensor) {
  if (!tensor.present()) return Invalid(name, " is required");
  if (IsFloat(tensor.dtype) || IsQuantized(tensor.dtype)) return absl::OkStatus();
  return Invalid(name, ".dtype is ", Name(tensor.dtype), "; send a float dtype or int8");
}

absl::Status RequireDType(absl::string_view name, const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return absl::OkStatus();
  return Invalid(name, ".dtype is ", Name(tensor.dtype), "; send ", Name(dtype));
}

absl::Status RequireRank(absl::string_view name, const Tensor& tensor, int rank) {
  if (tensor.rank() == rank) return absl::OkStatus();
  return Invalid(name, ".shape is ", ToString(tensor.shape), "; it must have ", rank,
                 rank == 1 ? " dimension" : " dimensions");
}

absl::Status RequireSameDType(absl::string_view name, const Tensor& tensor,
                              absl::string_view other_name, const Tensor& other) {
  if (tensor.dtype == other.dtype) return absl::OkStatus();
  return Invalid(name, ".dtype is ", Name(tensor.dtype), " but ", other_name, ".dtype is ",
                 Name(other.dtype), "; they must match");
}

absl::Status RequireSize(absl::string_view name, const Tensor& tensor, int dim, int64_t least,
                         int64_t most) {
  if (tensor.shape[dim] >= least && tensor.shape[dim] <= most) return absl::OkStatus();
  return Invalid(name, ".shape[", dim, "] is ", tensor.shape[dim], "; it must be from ", least,
                 " to ", most);
}

absl::Status RequireSameSize(absl::string_view name, const Tensor& tensor, int dim,
                             absl::string_view other_name, const Tensor& other, int other_dim,
                             absl::string_view meaning) {
  if (tensor.shape[dim] == other.shape[other_dim]) return absl::OkStatus();
  return Invalid(name, ".shape[", dim, "] is ", tensor.shape[dim], " but ", other_name, ".shape[",
                 other_dim, "] is ", other.shape[other_dim], "; they must have the same ", meaning);
}

absl::Status RequireTable(absl::string_view name, const Tensor& tensor, DType dtype,
                          std::initializer_list<Dims> shapes) {
  if (!tensor.present()) return absl::OkStatus();
  KS_RETURN_IF_ERROR(RequireDType(name, tensor, dtype));
  if (std::ranges::find(shapes, tensor.shape) != shapes.end()) return absl::OkStatus();
  return Invalid(name, ".shape is ", ToString(tensor.shape), "; send ",
                 absl::StrJoin(shapes, " or ", [](std::string* text, const Dims& shape) {
                   text->append(ToString(shape));
                 }));
}

absl::Status RequireFinite(absl::string_view name, float value) {
  if (std::isfinite(value)) return absl::OkStatus();
  return Invalid(name, " is ", value, "; it must be finite");
}

absl::StatusOr<DType> FloatOutputDType(DType out_dtype, DType fallback) {
  if (out_dtype == DType::kNone) return fallback;
  if (IsFloat(out_dtype)) return out_dtype;
  return Invalid("out_dtype is ", Name(out_dtype), "; ask for float32, float16 or bfloat16");
}

}  // namespace kernelserve
