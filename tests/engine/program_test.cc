#include "engine/program/program.h"

#include <cmath>
#include <deque>

#include "engine/core/host_tensor.h"
#include "engine/cpu/cpu_platform.h"
#include "engine/ops/reference.h"
#include "engine/program/gemm_fusion.h"
#include "tests/engine/test_ops.h"

namespace kernelserve {
namespace {

class FakeFusion final : public Backend<FusedGemm> {
 public:
  absl::string_view name() const override { return "fake"; }
  Place place() const override { return Place::kHost; }

  Verdict verdict;
  absl::Status status;
  int runs = 0;

 private:
  Verdict CheckOp(const FusedGemm& /*op*/, const CheckContext& /*context*/) const override {
    return verdict;
  }
  absl::Status RunOp(const FusedGemm& op, const RunContext& context) override {
    ++runs;
    if (status.ok()) RunReference(op, *context.errors);
    return status;
  }
};

// gate(gemm(rms_norm(x))), on the CPU with a backend that fuses it.
class GemmFusion : public testing::Test {
 protected:
  GemmFusion() {
    Platform platform = OpenCpuPlatform(0, 1);
    auto fusion = std::make_unique<FakeFusion>();
    fusion_ = fusion.get();
    platform.backends.push_back(std::move(fusion));
    engine_ = Engine::Create(std::move(platform), *table_).value();
    workspace_.emplace(engine_->device(), 1 << 26);
    undo_log_.emplace(*engine_, [](int /*fd*/, int64_t /*bytes*/) { return absl::OkStatus(); });
    const Normalize first{.x = Random({2, 8}), .weight = Random({8}), .out = Random({2, 8})};
    const Gemm second{
        .a = first.out, .b = Random({8, 6}), .bias = Random({6}), .out = Random({2, 6})};
    const GatedActivation third{.gate = second.out, .out = Random({2, 3})};
    ops_ = {{first, {}, true}, {second, {}, true}, {third}};
  }

  Tensor Random(const Dims& shape) {
    const Tensor& tensor = memory_.emplace_back(DType::kFloat32, shape).view();
    FillRandom(tensor, memory_.size());
    return tensor;
  }

  Normalize& norm() { return Get<Normalize>(ops_[0].op); }
  Gemm& gemm() { return Get<Gemm>(ops_[1].op); }
  GatedActivation& gate() { return Get<GatedActivation>(ops_[2].op); }
  Breaker& breaker() { return table_->Find(FusedGemm::kName, "fake")->breaker; }

  // Checks the answer against the parts', and says who ran the product.
  std::string Answerer(Program& program) {
    const Tensor& out = gate().out;
    std::vector<float> expected(out.elements());
    for (const ProgramOp& part : ops_) EXPECT_EQ(engine_->Run(part.op).status, absl::OkStatus());
    for (int64_t i = 0; i < out.elements(); ++i) expected[i] = static_cast<float>(out.Load(i));
    for (const Tensor& written : {norm().out, gemm().out, out}) Fill(written, NAN);
    EXPECT_EQ(program.RunAll(false, {}).status, absl::OkStatus());
    for (int64_t i = 0; i < out.elements(); ++i)
      EXPECT_NEAR(out.Load(i), expected[i], 1e-5 * (1 + std::abs(expected[i])));
    return program.reports()[1].backend;
  }

  Program MakeProgram() { return {*engine_, *workspace_, *undo_log_, ops_}; }

  std::unique_ptr<DeviceTable> table_ = std::make_unique<DeviceTable>();
  std::unique_ptr<Engine> engine_;
  std::optional<Scratchpad> workspace_;
  std::optional<UndoLog> undo_log_;
  FakeFusion* fusion_;
  std::deque<HostTensor> memory_;
  std::vector<ProgramOp> ops_;
};

TEST_F(GemmFusion, EqualsItsPartsAndWritesOnlyWhatOthersRead) {
  for (const auto& [with_norm, with_gate] : {std::pair{true, true}, {true, false}, {false, true}}) {
    ops_[0].feeds_only_next = with_norm;
    ops_[1].feeds_only_next = with_gate;
    Program program = MakeProgram();
    EXPECT_EQ(Answerer(program), "fake");
    EXPECT_EQ(std::isnan(norm().out.Load(0)), with_norm);
    EXPECT_EQ(std::isnan(gemm().out.Load(0)), with_gate);
  }
}

TEST_F(GemmFusion, LeavesWhatItCannotExpress) {
  const std::vector<ProgramOp> fusable = ops_;
  ASSERT_TRUE(FuseGemm(fusable));
  for (const auto& change : std::vector<std::function<void()>>{
           [&] { norm().kind = RowKind::kLayerNorm; }, [&] { norm().bias = norm().weight; },
           [&] { norm().residual = norm().x; }, [&] { gemm().a = norm().x; },
           [&] { gemm().b = norm().out; }, [&] { gemm().c = Random({2, 6}); },
           [&] { gate().up = gate().gate; }, [&] { gate().gate = Random({2, 6}); }}) {
    ops_ = fusable;
    change();
    EXPECT_FALSE(FuseGemm(ops_));
  }
}

TEST_F(GemmFusion, LeavesAPinnedOp) {
  ops_[1].options.backend = "cpu";
  Program program = MakeProgram();
  EXPECT_EQ(Answerer(program), "cpu");
}

TEST_F(GemmFusion, ItsPartsAnswerUntilItIsReadyAndAWarmUpWaits) {
  fusion_->verdict = NotReady("compiling");
  ops_[0].options.warm_up = true;
  Program program = MakeProgram();
  EXPECT_FALSE(program.Ready());
  EXPECT_EQ(Answerer(program), "cpu");
  fusion_->verdict = Accept();
  const Time deadline = Clock::now() + std::chrono::seconds(10);
  while (Answerer(program) != "fake") ASSERT_LT(Clock::now(), deadline);
}

TEST_F(GemmFusion, ItsPartsAnswerIfItDeclines) {
  fusion_->verdict = Decline("no");
  Program program = MakeProgram();
  EXPECT_EQ(Answerer(program), "cpu");
  EXPECT_EQ(fusion_->runs, 0);
}

TEST_F(GemmFusion, ItsPartsAnswerFromWhenItFailsUntilItsBreakerCloses) {
  Program program = MakeProgram();
  EXPECT_EQ(Answerer(program), "fake");
  fusion_->status = absl::InternalError("broken");
  EXPECT_EQ(Answerer(program), "cpu");
  EXPECT_EQ(breaker().state(), BreakerState::kOpen);
  fusion_->status = absl::OkStatus();
  EXPECT_EQ(Answerer(program), "cpu");
  breaker().Reset();
  EXPECT_EQ(Answerer(program), "fake");
}

TEST_F(GemmFusion, ItPassesItsOwnSelfTestOnceTheDelayIsOver) {
  breaker().Trip("broken", Clock::now() - std::chrono::hours(1), {});
  Program program = MakeProgram();
  EXPECT_EQ(Answerer(program), "fake");
  EXPECT_EQ(fusion_->runs, 2);
}

TEST_F(GemmFusion, AFailureAfterAnUpdateInPlaceRepeatsNoUpdate) {
  const Tensor total = Random({1});
  Fill(total, 1);
  ops_.insert(ops_.begin(), {Scale{.x = total, .out = total, .alpha = 2}});
  Program program = MakeProgram();
  fusion_->status = absl::InternalError("broken");
  EXPECT_EQ(program.RunAll(false, {}).status, absl::OkStatus());
  EXPECT_EQ(total.Load(0), 2);
  EXPECT_EQ(breaker().state(), BreakerState::kOpen);
}

TEST_F(GemmFusion, AProgramKeepsReportingABreakerThatStaysOpen) {
  const auto engine =
      Engine::Create(OpenCpuPlatform(0, 1), *table_, {.breaker = {.first_delay = {}}}).value();
  Program program(*engine, *workspace_, *undo_log_, ops_);
  EXPECT_TRUE(program.RunAll(false, {}).replanned);
  EXPECT_FALSE(program.RunAll(false, {}).replanned);
  table_->Find(Gemm::kName, "cpu")->breaker.Trip("broken", Clock::now(), {});
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(program.RunAll(false, {}).replanned);
}

TEST(Scratchpad, MovesOnlyToGrowAndKeepsWhatItHasPastItsLimit) {
  const Platform platform = OpenCpuPlatform(0, 1);
  Scratchpad scratch(*platform.device, 2 * kSlabGranule);
  ASSERT_EQ(scratch.Reserve(1), absl::OkStatus());
  const uint64_t first = scratch.generation();
  EXPECT_EQ(scratch.Reserve(kSlabGranule), absl::OkStatus());
  EXPECT_THAT(scratch.Reserve(3 * kSlabGranule),
              FailsWith(absl::StatusCode::kResourceExhausted, "--max_scratch_bytes"));
  EXPECT_EQ(scratch.generation(), first);
  EXPECT_EQ(scratch.Reserve(kSlabGranule + 1), absl::OkStatus());
  EXPECT_NE(scratch.generation(), first);
}

TEST(Scratchpad, GoesBackOnceLittleOfItIsUsed) {
  const Platform platform = OpenCpuPlatform(0, 1);
  Scratchpad scratch(*platform.device, 100 * kSlabGranule);
  for (const auto& [granules, spared, kept] :
       {std::tuple{100, 0, true}, {50, 0, true}, {0, 50, true}, {1, 0, false}}) {
    ASSERT_EQ(scratch.Reserve(granules * kSlabGranule), absl::OkStatus());
    scratch.Trim(spared * kSlabGranule);
    EXPECT_EQ(scratch.data() != nullptr, kept) << granules;
  }
}

}  // namespace
}  // namespace kernelserve
