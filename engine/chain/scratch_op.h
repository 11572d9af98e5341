#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/memory.h"
#include "engine/ops/op.h"

namespace kernelserve {

// An op with another's shapes and options, on host memory of its own.
class ScratchOp {
 public:
  // Lays out the tensors, without data. `like` needs valid inputs; its outputs are ignored.
  static absl::StatusOr<ScratchOp> Plan(const Op& like);

  // Gives the inputs random values, and the outputs values that no check would pass.
  // RESOURCE_EXHAUSTED if that takes more than `max_bytes`.
  absl::Status Fill(int64_t max_bytes, uint64_t seed = 1);

  const Op& op() const { return op_; }

 private:
  explicit ScratchOp(Op op) : op_(std::move(op)) {}

  Op op_;
  std::vector<Memory> memory_;
};

}  // namespace kernelserve
