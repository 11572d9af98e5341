#include "tests/engine/test_ops.h"

namespace kernelserve {

Attention SmallAttention() {
  return {.q = Floats({2, 5, 4, 8}), .k = Floats({2, 7, 2, 8}), .v = Floats({2, 7, 2, 6})};
}
Gemm SmallGemm() { return {.a = Floats({3, 4}), .b = Floats({4, 5})}; }
Sample SmallSample() { return {.logits = Floats({3, 10})}; }

Op WithOutputs(const Op& op) { return ScratchOp::Plan(op).value().op(); }

ScratchOp WithData(const Op& op) {
  ScratchOp scratch = ScratchOp::Plan(op).value();
  EXPECT_EQ(scratch.Fill(int64_t{1} << 30), absl::OkStatus());
  return scratch;
}

}  // namespace kernelserve
