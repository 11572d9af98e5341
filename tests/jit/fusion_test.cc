// Which elementwise ops become one, and that the one means what they do. No GPU is needed.
#include <gtest/gtest.h>

#include <deque>

#include "engine/cpu/cpu_platform.h"
#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/elementwise/fused.h"
#include "engine/ops/norm/normalize.h"
#include "engine/ops/reduction/reduction.h"
#include "engine/ops/reference.h"
#include "engine/program/elementwise_fusion.h"
#include "tests/jit/drawn_program.h"

namespace kernelserve {
namespace {

class StepByStep final : public Backend<FusedElementwise> {
 public:
  absl::string_view name() const override { return "steps"; }
  Place place() const override { return Place::kHost; }

 private:
  absl::Status RunOp(const FusedElementwise& op, const RunContext& context) override {
    RunReference(op, *context.errors);
    return absl::OkStatus();
  }
};

TEST(ElementwiseFusionOnTheHost, EqualsItsParts) {
  Platform platform = OpenCpuPlatform(0, 1);
  platform.backends.push_back(std::make_unique<StepByStep>());
  const auto table = std::make_unique<DeviceTable>();
  const auto engine = Engine::Create(std::move(platform), *table).value();
  EXPECT_GT(ExpectProgramsToEqualTheirParts(*engine, "steps", "cpu", 600, 600), 0.7);
}

class ElementwiseFusion : public testing::Test {
 protected:
  Tensor New(const Dims& shape, DType dtype = DType::kFloat32) {
    const Tensor& tensor = memory_.emplace_back(dtype, shape).view();
    FillRandom(tensor, memory_.size());
    return tensor;
  }

  // Its output is last used `lifetime` ops later.
  Tensor Add(Op op, size_t lifetime = 1) {
    const OutputSpec spec = Describe(op)->front();
    Tensor& out = *FindOperand(op, "out");
    if (!out.present()) out = New(spec.shape, spec.dtype);
    ops_.push_back({.op = op, .lifetime = lifetime});
    return out;
  }
  Tensor Add(absl::string_view name, std::initializer_list<Tensor> inputs, size_t lifetime = 1) {
    return Add(Elementwise::Named(name, inputs), lifetime);
  }
  Tensor Mean(const Tensor& x, int64_t dim, size_t lifetime = 1) {
    return Add(Reduction{.kind = Reduction::kMean, .input = x, .dim = {dim}, .keepdim = true},
               lifetime);
  }

  size_t Fused() {
    fusions_ = FuseElementwise(ops_);
    return fusions_.empty() ? 0 : fusions_[0].count;
  }
  FusedElementwise& fused() { return Get<FusedElementwise>(fusions_.at(0).op); }

  std::deque<HostTensor> memory_;
  std::vector<ProgramOp> ops_;
  std::vector<Fusion> fusions_;
};

TEST_F(ElementwiseFusion, ALayerNormInPartsIsOneOpThatWritesOnlyWhatIsReadLater) {
  const Tensor x =
      Add(Cast{.x = New({4, 6, 32}, DType::kBFloat16), .out_dtype = DType::kFloat32}, 2);
  const Tensor mean = Mean(x, -1, ProgramOp::kOutlastsProgram);
  const Tensor centred = Add("subtract", {x, mean}, 4);
  const Tensor factor = Add("rsqrt", {Mean(Add("square", {centred}), -1)});
  const Tensor normed = Add("multiply", {centred, factor}, 2);
  const Tensor weight = Add(Cast{.x = New({32}, DType::kBFloat16), .out_dtype = DType::kFloat32});
  Add("multiply", {Tensor::Dense(normed.dtype, {24, 32}, normed.data), weight});
  ASSERT_EQ(Fused(), ops_.size());
  EXPECT_EQ(fused().shape(), (Dims{24, 32}));
  EXPECT_EQ(fused().inputs.size(), 2);
  EXPECT_EQ(fused().results.size(), 2);
  EXPECT_EQ(fused().Analyze().passes, 3);
}

TEST_F(ElementwiseFusion, AnUnrelatedSmallOpRunsAfterItUnlessItsInputIsReused) {
  const Tensor x = Add("neg", {New({8, 8})}, 2);
  const Tensor memory = New({8, 8});
  Add("abs", {Tensor::Dense(memory.dtype, {5}, memory.data)}, ProgramOp::kOutlastsProgram);
  Add("neg", {Add("exp", {x})});
  ASSERT_EQ(Fused(), 4);
  EXPECT_EQ(fusions_[0].deferred, std::vector<size_t>{1});
  Get<Elementwise>(ops_[2].op).out = Get<Elementwise>(ops_[3].op).inputs[0].tensor = memory;
  EXPECT_EQ(Fused(), 0);
}

TEST_F(ElementwiseFusion, ItEndsAtAReadOfAnotherThreadsResult) {
  const Tensor y = Add("exp", {Add("neg", {New({8, 8})})});
  Tensor transposed = y;
  std::swap(transposed.strides[0], transposed.strides[1]);
  Add("add", {y, transposed});
  EXPECT_EQ(Fused(), 2);
}

TEST_F(ElementwiseFusion, ItEndsBeforeAnOutputThatTakesAnInputsMemory) {
  const Tensor x = New({8, 8});
  Add(Elementwise::Named("abs", {Add("exp", {Add("neg", {x})})}, x));
  EXPECT_EQ(Fused(), 2);
}

TEST_F(ElementwiseFusion, ItEndsAtAReductionOverOtherDimensions) {
  const Tensor x = Add("neg", {New({8, 16})}, 2);
  Mean(x, 0, ProgramOp::kOutlastsProgram);
  Mean(x, 1);
  EXPECT_EQ(Fused(), 2);
}

TEST_F(ElementwiseFusion, NoPassFollowsAReductionThatOneBlockCouldNotDoQuickly) {
  const Tensor x = Add("neg", {New({1 << 18})}, 2);
  Add("subtract", {x, Mean(x, 0)});
  EXPECT_EQ(Fused(), 2);
}

TEST_F(ElementwiseFusion, IntegerDivisionByATensorIsLeftToReportItsZeros) {
  const Tensor x = Add("neg", {Add("abs", {New({8}, DType::kInt32)})});
  Add("floor_divide", {x, x});
  EXPECT_EQ(Fused(), 2);
}

TEST_F(ElementwiseFusion, ItsSelfTestTellsRightFromWrong) {
  Add(Normalize{.kind = RowKind::kSoftmax, .x = Add("gelu", {New({4, 64})})});
  ASSERT_EQ(Fused(), 2);
  for (const ProgramOp& part : ops_) {
    ErrorRecord errors;
    RunReference(part.op, errors);
  }
  EXPECT_EQ(Verify(fusions_[0].op), absl::OkStatus());
  fused().outs[0].Store(70, fused().outs[0].Load(70) + 1e-3);
  EXPECT_NE(Verify(fusions_[0].op), absl::OkStatus());
}

}  // namespace
}  // namespace kernelserve
