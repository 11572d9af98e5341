#include "engine/execution/merger.h"

#include "engine/cpu/cpu_platform.h"
#include "engine/ops/reference.h"
#include "tests/engine/test_ops.h"

namespace kernelserve {
namespace {

Gemm GemmOf(const Dims& a) { return {.a = Floats(a), .b = Floats({4, 5})}; }

TEST(Merger, TakesOnlyFewRowsWithNothingElseOfTheirOwn) {
  EXPECT_EQ(Merger::RowsOf(WithData(GemmOf({2, 3, 4})).op()), 6);
  EXPECT_EQ(Merger::RowsOf(WithData(GemmOf({65, 4})).op()), 0);
  Gemm with_c = GemmOf({3, 4});
  with_c.c = Floats({3, 5});
  EXPECT_EQ(Merger::RowsOf(WithData(with_c).op()), 0);
  Gemm transposed = GemmOf({4, 3});
  transposed.trans_a = true;
  EXPECT_EQ(Merger::RowsOf(WithData(transposed).op()), 0);
  EXPECT_EQ(Merger::RowsOf(WithData(SmallAttention()).op()), 0) << "it has no pages";
}

TEST(Merger, AttentionSharesChunksButNoScalesBySequence) {
  const Tensor pool = Tensor::Dense(DType::kInt8, {4, 16, 2, 8});
  const Tensor lengths = Tensor::Dense(DType::kInt32, {1});
  const ScratchOp first = WithData(Attention{.q = Floats({1, 1, 2, 8}),
                                             .k = pool,
                                             .v = pool,
                                             .seqused_kv = lengths,
                                             .block_table = Tensor::Dense(DType::kInt32, {1, 2}),
                                             .k_scale = Floats({2}),
                                             .kv_start = lengths});
  EXPECT_EQ(Merger::RowsOf(first.op()), 1);
  Attention other = Get<Attention>(first.op());
  EXPECT_TRUE(Merger::Alike(first.op(), other));
  other.chunk = 8;
  EXPECT_FALSE(Merger::Alike(first.op(), other));
  other.k_scale.shape = {1, 2};
  other.k_scale.strides = {2, 1};
  EXPECT_EQ(Merger::RowsOf(other), 0);
}

TEST(Merger, GemmsAreAlikeOnlyOnOneWeightWithTheSameOptions) {
  const ScratchOp first = WithData(GemmOf({3, 4}));
  const ScratchOp second = WithData(GemmOf({1, 4}));
  EXPECT_FALSE(Merger::Alike(first.op(), second.op()));
  Gemm alike = Get<Gemm>(second.op());
  alike.b = Get<Gemm>(first.op()).b;
  EXPECT_TRUE(Merger::Alike(first.op(), alike));
  for (void (*change)(Gemm&) : std::initializer_list<void (*)(Gemm&)>{
           [](Gemm& op) { op.alpha = 2; }, [](Gemm& op) { op.activation = Activation::kRelu; },
           [](Gemm& op) { op.bias = Floats({5}); },
           [](Gemm& op) { op.out.dtype = op.out_dtype = DType::kFloat16; }}) {
    Gemm other = alike;
    change(other);
    EXPECT_FALSE(Merger::Alike(first.op(), other));
  }
}

TEST(Merger, EachOpGetsItsOwnRowsWhateverItsStrides) {
  const auto table = std::make_unique<DeviceTable>();
  const auto engine = Engine::Create(OpenCpuPlatform(0, 1), *table).value();
  const ScratchOp first = WithData(GemmOf({3, 4}));
  const ScratchOp second = WithData(GemmOf({2, 4}));
  Op strided = second.op();
  Gemm& gemm = Get<Gemm>(strided);
  gemm.b = Get<Gemm>(first.op()).b;
  gemm.a.strides = gemm.out.strides = {1, 2};
  const std::vector<const Op*> ops = {&first.op(), &strided};
  EXPECT_EQ(Merger(*engine).Run(ops, {}).status, absl::OkStatus());
  EXPECT_EQ(Verify(first.op()), absl::OkStatus());
  EXPECT_EQ(Verify(strided), absl::OkStatus());
  EXPECT_EQ(table->Find("gemm", "cpu")->stats[Outcome::kSuccess].total(), 2);
}

}  // namespace
}  // namespace kernelserve
