// The backward reference judges every backend, so it is itself held to the forward one's slopes.
#include <gtest/gtest.h>

#include <cmath>

#include "engine/ops/attention/reference_head.h"
#include "engine/ops/reference.h"
#include "tests/conformance/attention_spec.h"

namespace kernelserve {
namespace {

// The sum of out * dout over the used rows, whose gradient with respect to out is dout.
double Loss(const AttentionBackward& op) {
  ErrorRecord errors;
  RunReference(op.forward, errors);
  double loss = 0;
  ForEachElement(op.dout, [&](const Dims& index, int64_t offset) {
    const double weight = op.dout.Load(offset);
    if (!std::isnan(weight)) loss += weight * ValueAt(op.forward.out, index);
  });
  return loss;
}

void ExpectSlopes(const AttentionBackward& op, const char* name, const Tensor& input,
                  const Tensor& gradient) {
  // A central difference is off by about the step squared, plus float32's rounding over the step.
  constexpr double kStep = 1.0 / 256;
  constexpr double kTolerance = 5e-4;
  ForEachElement(input, [&](const Dims& index, int64_t offset) {
    const double value = input.Load(offset);
    input.Store(offset, value + kStep);
    const double above = Loss(op);
    input.Store(offset, value - kStep);
    const double below = Loss(op);
    input.Store(offset, value);
    EXPECT_NEAR(ValueAt(gradient, index), (above - below) / (2 * kStep), kTolerance)
        << name << ToString(index);
  });
}

TEST(BackwardReferenceTest, MatchesFiniteDifferences) {
  const AttentionSpecs specs = {
      {.why = "dense", .batch = 2},
      {.why = "grouped heads in a window",
       .heads = 4,
       .kv_heads = 2,
       .layout = Layout::kBhsd,
       .window = {2, 1},
       .scale = -0.7F},
      {.why = "packed",
       .layout = Layout::kThd,
       .causal = true,
       .sequences = {{5, 3}, {0, 2}, {2, 0}, {3, 6}},
       .padding = {1, 1},
       .trailing_rows = 1,
       .sinks = true},
      {.why = "score options",
       .causal = true,
       .prefix_lens = {4},
       .softcap = 1.5,
       .alibi = "h",
       .bias = "hqk"},
      {.why = "chunks after left padding", .batch = 2, .kv_start = {0, 2}, .chunk = 3, .bias = "k"},
      {.why = "masks and dropout",
       .kv_heads = 1,
       .sinks = true,
       .mask = "qk",
       .block_mask = "hqk",
       .block_size = {2, 3},
       .dropout = 0.4F},
  };
  for (AttentionSpec spec : specs) {
    spec.q_len = 6;
    spec.kv_len = 7;
    spec.head_dim = 4;
    spec.value_dim = 3;
    const Case test = BuildBackward(spec, DType::kFloat32);
    SCOPED_TRACE(ToString(test));
    ASSERT_EQ(Validate(test.op), absl::OkStatus());
    ErrorRecord errors;
    RunReference(test.op, errors);
    const auto& op = Get<AttentionBackward>(test.op);
    ExpectSlopes(op, "dq", op.forward.q, op.dq);
    ExpectSlopes(op, "dk", op.forward.k, op.dk);
    ExpectSlopes(op, "dv", op.forward.v, op.dv);
    if (spec.sinks) ExpectSlopes(op, "dsinks", op.forward.sinks, op.dsinks);
    if (op.return_dbias) ExpectSlopes(op, "dbias", op.forward.bias, op.dbias);
  }
}

}  // namespace
}  // namespace kernelserve
