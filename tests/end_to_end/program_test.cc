// Stored programs, from the C++ client.
#include <algorithm>

#include "kernelserve/v1/memory.grpc.pb.h"
#include "tests/bench/models/llama.h"
#include "tests/end_to_end/any_device.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using client::Named;
using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

constexpr int64_t kChannels = 64;

v1::Op Scale(const v1::Tensor& x, float alpha, const v1::Tensor& out) {
  v1::Op op;
  *op.mutable_scale()->mutable_x() = x;
  op.mutable_scale()->set_alpha(alpha);
  *op.mutable_scale()->mutable_out() = out;
  return op;
}

// Appends twice its input to a paged cache. The keys are 0, so attention gives the cache's mean.
class RunningMean {
 public:
  explicit RunningMean(const client::Client& client)
      : keys_(Must(client.CreateTensor(v1::DTYPE_FLOAT32, {2, 16, 1, kChannels}))),
        values_(Must(client.CreateTensor(v1::DTYPE_FLOAT32, {2, 16, 1, kChannels}))),
        program_(Must(client.CreateProgram(Ops(), Inputs(0), {"out"}))) {}

  // The input at position p is p, so the mean is p too.
  static client::TensorsByName Inputs(int32_t position, int32_t first_page = 1) {
    return {{"x", Floats({1, 1, 1, kChannels},
                         std::vector<float>(kChannels, static_cast<float>(position)))},
            {"zero", Floats({1, 1, 1, kChannels}, std::vector<float>(kChannels))},
            {"held", Ints({1}, {position})},
            {"length", Ints({1}, {position + 1})},
            {"pages", Ints({1, 2}, {first_page, 0})}};
  }

  void Step(int count = 1) {
    for (const int32_t end = position_ + count; position_ < end; ++position_) {
      EXPECT_THAT(OutOf(stream_.Run(Inputs(position_))),
                  Each(FloatNear(static_cast<float>(position_), 1e-4F)));
    }
  }

  const client::Program& program() const { return program_; }

 private:
  std::vector<v1::Op> Ops() const {
    std::vector<v1::Op> ops = {Scale(Named("x"), 2, Named("v"))};
    v1::AppendKvOp& append = *ops.emplace_back().mutable_append_kv();
    *append.mutable_k_cache() = keys_.tensor();
    *append.mutable_v_cache() = values_.tensor();
    *append.mutable_k() = Named("zero");
    *append.mutable_v() = Named("v");
    *append.mutable_seqused_kv() = Named("held");
    *append.mutable_block_table() = Named("pages");
    v1::AttentionOp& attention = *ops.emplace_back().mutable_attention();
    *attention.mutable_q() = Named("x");
    *attention.mutable_k() = keys_.tensor();
    *attention.mutable_v() = values_.tensor();
    *attention.mutable_seqused_kv() = Named("length");
    *attention.mutable_block_table() = Named("pages");
    *attention.mutable_out() = Named("mean");
    ops.push_back(Scale(Named("mean"), 1, Named("out")));  // Side by side, the scales would fuse.
    return ops;
  }

  client::ResidentTensor keys_, values_;
  client::Program program_;
  client::Program::Stream stream_ = program_.OpenStream();
  int32_t position_ = 0;
};

class StoredPrograms : public OnAnyDevice {
 protected:
  double Plans() { return Metric("kernelserve_program_plans_total"); }
  double Successes(const std::string& op) {
    return Metric("kernelserve_backend_calls_total", {"op=\"" + op + "\"", "outcome=\"success\""});
  }

  // Takes a step, and says who ran its scales.
  client::Filter ScalerOf(RunningMean& mean) {
    Must(client().ResetStats());
    mean.Step();
    const auto stats = Must(client().GetStats({.op = "scale"}));
    return {"scale", std::ranges::max(stats, {}, &v1::BackendStats::success).key().backend()};
  }

  client::Program Tripler() {
    return Must(client().CreateProgram({Scale(Named("x"), 3, Named("out"))},
                                       {{"x", Floats({1}, {0})}}, {"out"}));
  }

  absl::Status Release(const std::string& lease, const std::string& program) {
    grpc::ClientContext context;
    context.AddMetadata("kernelserve-lease", lease);
    v1::ReleaseProgramRequest request;
    request.set_program_id(program);
    v1::ReleaseProgramResponse response;
    return StatusOf(v1::Memory::NewStub(Channel())->ReleaseProgram(&context, request, &response));
  }
};

v1::ExecuteRequest RunOf(const client::Program& tripler) {
  v1::ExecuteRequest request;
  request.set_program_id(tripler.id());
  (*request.mutable_inputs())["x"] = Floats({1}, {2});
  return request;
}

TEST_P(StoredPrograms, NewInputsAndLengthsNeedNoNewPlanAndEachOpIsCounted) {
  RunningMean mean(client());
  mean.Step(20);
  EXPECT_EQ(Plans(), 1);
  EXPECT_EQ(Metric("kernelserve_program_runs_total"), 20);
  EXPECT_EQ(Metric("kernelserve_program_replays_total"), GetParam() == "cuda" ? 19 : 0);
  EXPECT_EQ(Successes("scale"), 40);
  EXPECT_EQ(Successes("append_kv"), 20);
  EXPECT_EQ(Successes("attention"), 20);
}

TEST_P(StoredPrograms, AMistakeNamesItsOpAndNothingRuns) {
  const auto kept = Must(client().Upload(Floats({1}, {7})));
  v1::GemmOp mismatched = SmallGemm();
  *mismatched.mutable_a() = Named("y");
  const std::vector ops = {Scale(Floats({1}, {1}), 1, kept.tensor()),
                           Scale(Floats({1, 3}, {1, 2, 3}), 1, Named("y")), AsOp(mismatched)};
  EXPECT_THAT(client().CreateProgram(ops, {}, {}).status(),
              Fails(StatusCode::kInvalidArgument, "ops[2]"));
  v1::ExecuteRequest once;
  once.mutable_ops()->Add(ops.begin(), ops.end());
  EXPECT_THAT(client().ExecuteProgram(once).status(),
              Fails(StatusCode::kInvalidArgument, "ops[2]"));
  EXPECT_THAT(FloatsOf(Must(kept.Read())), ElementsAre(7));
  EXPECT_EQ(Successes("scale"), 0);
}

TEST_P(StoredPrograms, ABadInputIsNamedAndTripsNothing) {
  RunningMean mean(client());
  mean.Step(3);
  EXPECT_THAT(mean.program().Run(RunningMean::Inputs(3, /*first_page=*/9)).status(),
              Fails(StatusCode::kInvalidArgument, "ops[1]"));
  client::TensorsByName inputs = RunningMean::Inputs(3);
  inputs["held"] = Ints({2}, {3, 3});
  EXPECT_THAT(mean.program().Run(inputs).status(), Fails(StatusCode::kInvalidArgument, "held"));
  inputs.erase("held");
  EXPECT_THAT(mean.program().Run(inputs).status(), Fails(StatusCode::kInvalidArgument, "held"));
  mean.Step();
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 0);
}

TEST_P(StoredPrograms, IntermediatesShareMemoryButNoneIsLostWhileItIsNeeded) {
  constexpr int64_t kElements = 1 << 18;
  constexpr int kOps = 64;  // Of 1 MiB each, against 16 MiB of scratch memory.
  StartOn(GetParam(), {"--max_scratch_bytes=16777216"});
  v1::Tensor ones = Floats({kElements}, {1});
  ones.add_strides(0);
  std::vector ops = {Scale(ones, 5, Named("v0"))};
  for (int i = 1; i <= kOps; ++i) {
    v1::ArithmeticOp& add = *ops.emplace_back().mutable_add();
    *add.mutable_a() = Named("v" + std::to_string(i - 1));
    *add.mutable_b() = Named("v0");
    *add.mutable_out() = Named(i == kOps ? "out" : "v" + std::to_string(i));
  }
  const client::Program program = Must(client().CreateProgram(ops, {}, {"out"}));
  for (int run = 0; run < 3; ++run)
    EXPECT_EQ(OutOf(program.Run({})), std::vector<float>(kElements, 5 * (kOps + 1)));
}

TEST_P(StoredPrograms, ProgramsTakeTurnsWithScratchMemoryThatGrows) {
  RunningMean mean(client());
  mean.Step(3);
  const v1::Tensor large = Floats({1 << 20}, std::vector<float>(1 << 20, 1));
  const client::Program other =
      Must(client().CreateProgram({Scale(Named("x"), 3, Named("out"))}, {{"x", large}}, {"out"}));
  for (int turn = 0; turn < 3; ++turn) {
    EXPECT_EQ(OutOf(other.Run({{"x", large}})), std::vector<float>(1 << 20, 3));
    mean.Step();
  }
}

TEST_P(StoredPrograms, ItIsPlannedAgainWhenABreakerOpensAndWhenItCloses) {
  for (const v1::Fault fault : {v1::FAULT_FAIL, v1::FAULT_CRASH}) {
    SCOPED_TRACE(v1::Fault_Name(fault));
    StartOn(GetParam(), {"--breaker_delay=200ms", "--breaker_max_delay=200ms"});
    RunningMean mean(client());
    mean.Step(3);
    const client::Filter first = ScalerOf(mean);
    Must(client().InjectFault(first, fault));
    mean.Step();
    EXPECT_NE(ScalerOf(mean).backend, first.backend);
    EXPECT_GE(BreakerOf(first).trips(), 1);
    Must(client().InjectFault(first, v1::FAULT_NONE));
    ASSERT_TRUE(Eventually([&] { return BreakerOf(first).state() == v1::BREAKER_STATE_CLOSED; }));
    EXPECT_EQ(ScalerOf(mean).backend, first.backend);
  }
}

TEST_P(StoredPrograms, KillingTheWorkerChangesNoToken) {
  constexpr int32_t kTokens = 20;
  const auto generate = [&](int32_t kill_at) {
    const step_bench::Llama model(client(), {2, 256, 4, 2, 64, 512, 1000, kTokens});
    client::Program::Stream stream = model.Store().OpenStream();
    std::vector<int32_t> tokens = {0};
    for (int32_t position = 0; position < kTokens; ++position) {
      if (position == kill_at) KillWorker();
      const v1::Result result = Must(stream.Run(model.Inputs(tokens.back(), position, position)));
      tokens.push_back(
          client::ToVector<int32_t>(client::AsBytes(result.outputs().at("next").data())).at(0));
    }
    return std::pair(tokens, model.Logits());
  };
  const auto undisturbed = generate(-1);
  EXPECT_EQ(generate(kTokens / 2), undisturbed);
  EXPECT_EQ(Metric("kernelserve_worker_restarts_total"), 1);
}

TEST_P(StoredPrograms, ItKeepsItsTensorsUntilItIsReleased) {
  std::optional weight = Must(client().Upload(Floats({1}, {2})));
  const std::vector ops = {Scale(weight->tensor(), 3, Named("out"))};
  std::optional program = Must(client().CreateProgram(ops, {}, {"out"}));
  weight.reset();
  const auto next = Must(client().Upload(Floats({1}, {100})));
  EXPECT_THAT(OutOf(program->Run({})), ElementsAre(6));
  EXPECT_THAT(client().CreateProgram(ops, {}, {"out"}).status(),
              Fails(StatusCode::kNotFound, "ops[0]"));

  const double held = Metric("kernelserve_resident_live_bytes");
  v1::ExecuteRequest request;
  request.set_program_id(program->id());
  program.reset();
  EXPECT_THAT(client().ExecuteProgram(request).status(),
              Fails(StatusCode::kNotFound, "program_id"));
  EXPECT_TRUE(Eventually([&] { return MetricOrZero("kernelserve_resident_live_bytes") < held; }));
}

TEST_P(StoredPrograms, OnlyItsOwnLeaseCanRunOrReleaseIt) {
  const client::Program program = Tripler();
  const client::Client stranger = Connect();
  const auto opens_a_lease = Must(stranger.CreateTensor(v1::DTYPE_FLOAT32, {1}));
  EXPECT_THAT(stranger.ExecuteProgram(RunOf(program)).status(),
              Fails(StatusCode::kNotFound, "program_id"));
  grpc::ClientContext context;
  v1::CreateLeaseResponse lease;
  Must(StatusOf(v1::Memory::NewStub(Channel())->CreateLease(&context, {}, &lease)));
  EXPECT_THAT(Release(lease.lease_id(), program.id()), Fails(StatusCode::kNotFound));

  v1::ExecuteRequest request = RunOf(program);
  request.set_return_results(true);
  const v1::ExecuteResponse response = Must(client().ExecuteProgram(request));
  EXPECT_THAT(OutOf(response.program()), ElementsAre(6));
  ASSERT_EQ(response.results_size(), 1);
  EXPECT_NE(response.results(0).backend(), "");
}

TEST_P(StoredPrograms, AnIdleStreamDoesNotHoldUpADrain) {
  StartOn(GetParam(), {"--shutdown_grace=1h"});
  client::Program::Stream stream = Tripler().OpenStream();
  const client::TensorsByName inputs = {{"x", Floats({1}, {2})}};
  EXPECT_THAT(OutOf(stream.Run(inputs)), ElementsAre(6));
  EXPECT_EQ(server().Stop(SIGTERM), 0);
  EXPECT_THAT(stream.Run(inputs).status(), Fails(StatusCode::kUnavailable));
}

KS_ON_EACH_DEVICE(StoredPrograms);

}  // namespace
}  // namespace kernelserve
