#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ops/operand.h"
#include "kernels/common/sample_params.h"

namespace kernelserve {

// Draws one token from each row of logits.
struct Sample {
  static constexpr absl::string_view kName = "sample";

  Tensor logits;  // [B, V]
  Tensor tokens;  // [B], int32

  // Each is empty for SampleRow's default, or holds one value for all rows, or one for each row.
  std::vector<float> temperature;
  std::vector<int64_t> top_k;
  std::vector<float> top_p;
  std::vector<float> min_p;
  std::vector<uint64_t> seed;
  std::vector<uint64_t> offset;

  OperandList Operands();
  absl::StatusOr<OutputSpecs> Describe() const;

  // The rest need a valid op.
  double Flops() const;
  SampleRow Row(int64_t row) const;
  std::vector<SampleRow> Rows() const;

  // `rows` is a copy of Rows() that the kernel can read.
  SampleParams Params(const SampleRow* rows, ErrorRecord* errors) const;
};

}  // namespace kernelserve
