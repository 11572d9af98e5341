#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "kernels/common/numeric/dtype.h"
#include "kernels/common/params/value_error.h"

// Checks a tensor's values against one of a host op's rules.
namespace kernelserve::tensor_ops {

// In device memory, where the op's kernels can read it quickly.
struct Refusal {
  int refused;
  unsigned long long gravest;  // The complement of the lowest report so far.
};

struct CheckedTensor {
  const void* data = nullptr;
  DType dtype = DType::kNone;
  int rank = 0;
  std::array<int64_t, kMaxRank> shape = {}, strides = {};
};

struct ValueCheck {
  CheckedTensor values;
  CheckedTensor lengths;         // Optional: how much of each row counts.
  int64_t rows = 0, length = 0;  // Rows run along the last dimension.
  bool is_dense = false;

  double least = 0, most = 0;
  bool has_exempt = false;
  int64_t exempt = 0;

  // What each row must be.
  bool is_distinct = false, rises = false, starts_at_zero = false, ends_at_most = false;
  bool has_bounded_sum = false;
  double least_sum = 0;  // The largest is `most`.

  int place = 0;          // Of the rule, among the op's.
  bool is_first = false;  // The first check of an op clears the refusal.
  Refusal* refusal = nullptr;
  ErrorRecord* errors = nullptr;
};

[[nodiscard]] cudaError_t LaunchValueCheck(const ValueCheck& check, cudaStream_t stream);

}  // namespace kernelserve::tensor_ops
