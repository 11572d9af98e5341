// A ring takes a stream's next run while the last is with the worker, and holds it back until then.
#include <csignal>
#include <future>

#include "tests/end_to_end/any_device.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using client::Named;
using client::Varying;

class HeldRuns : public Served, public testing::WithParamInterface<bool> {
 protected:
  // A run adds the entries of [1, 10, 100] that it picks to the total, and returns that. Afterwards
  // the worker is stopped, so a first run stays with it.
  void StartWith(std::vector<std::string> flags = {}) {
    flags.insert(flags.end(), {GetParam() ? "--spin" : "--nospin", "--watchdog=1h"});
    Start(flags);
    total_ = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {}));
    const client::ResidentTensor table = Must(client().Upload(Floats({3}, {1, 10, 100})));
    std::vector<v1::Op> ops(4);
    v1::GatherOp& gather = *ops[0].mutable_gather();
    *gather.mutable_x() = table.tensor();
    *gather.mutable_indices() = Named("picks");
    *gather.mutable_out() = Named("picked");
    *ops[1].mutable_sum()->mutable_input() = Named("picked");
    *ops[1].mutable_sum()->mutable_out() = Named("sum");
    v1::ArithmeticOp& add = *ops[2].mutable_add();
    *add.mutable_a() = *add.mutable_out() = total_->tensor();
    *add.mutable_b() = Named("sum");
    v1::ScaleOp& copy = *ops[3].mutable_scale();
    *copy.mutable_x() = total_->tensor();
    copy.set_alpha(1);
    *copy.mutable_out() = Named("total");
    const v1::Tensor picks = Varying(client::TensorSpec(v1::DTYPE_INT32, {}), {"count"});
    stream_ = Must(client().CreateProgram(ops, {{"picks", picks}}, {"total"}, {{"count", 8}}))
                  .OpenStream();
    Send({});
    ASSERT_EQ(NextTotal(), 0);
    worker_ = WorkerPid();
    kill(worker_, SIGSTOP);
  }

  static client::TensorsByName Picks(const std::vector<int32_t>& picks) {
    return {{"picks", Ints({std::ssize(picks)}, picks)}};
  }
  void Send(const std::vector<int32_t>& picks) { Must(stream_.value().Send(Picks(picks))); }
  absl::Status NextStatus() { return stream_.value().Receive().status(); }
  float NextTotal() { return FloatsOf(Must(stream_.value().Receive()).outputs().at("total"))[0]; }
  float Total() { return FloatsOf(Must(total_.value().Read()))[0]; }

  bool CallsComeTo(double count) {
    return Eventually([&] { return Metric("kernelserve_calls_in_flight") == count; });
  }
  void Resume() const { kill(worker_, SIGCONT); }

  std::optional<client::ResidentTensor> total_;
  std::optional<client::Program::Stream> stream_;
  pid_t worker_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, HeldRuns, testing::Bool(),
                         [](const auto& info) { return info.param ? "spin" : "nospin"; });

TEST_P(HeldRuns, EachRunsOnceAndInOrderWhetherTheWorkerGoesOnOrDies) {
  StartWith();
  float total = 0;
  for (const int signal : {SIGCONT, SIGKILL}) {
    kill(worker_, SIGSTOP);
    const std::vector<int32_t> tens(signal == SIGCONT ? 2 : 3, 1);  // A size that is new.
    for (const std::vector<int32_t>& picks : {{0}, tens, {2}}) Send(picks);
    ASSERT_TRUE(CallsComeTo(2));
    EXPECT_EQ(Must(client().ListJobs()).size(), 1);
    kill(worker_, signal);
    for (const int64_t added : {int64_t{1}, 10 * std::ssize(tens), int64_t{100}})
      EXPECT_EQ(NextTotal(), total += static_cast<float>(added));
  }
  EXPECT_EQ(Rpcs("ExecuteStream", "OK"), 7);
}

TEST_P(HeldRuns, OneBehindAFailureIsDroppedAndKeepsNoClaim) {
  StartWith();
  Send({3});
  Send({0});
  ASSERT_TRUE(CallsComeTo(2));
  Resume();
  EXPECT_THAT(NextStatus(), Fails(StatusCode::kInvalidArgument, "ops[0]"));
  EXPECT_EQ(Metric("kernelserve_calls_in_flight"), 0);
  EXPECT_EQ(Total(), 0);
}

TEST_P(HeldRuns, OneBehindAnOperatorsCancelIsDropped) {
  StartWith();
  Send({0});
  Send({1});
  ASSERT_TRUE(CallsComeTo(2));
  Must(client().CancelJob(Must(client().ListJobs()).at(0).id()));
  EXPECT_THAT(NextStatus(), Fails(StatusCode::kCancelled, "operator"));
  EXPECT_EQ(Metric("kernelserve_calls_in_flight"), 1) << "the worker has yet to let go of one";
  Resume();
  EXPECT_TRUE(CallsComeTo(0));
  EXPECT_EQ(Total(), 0);
}

TEST_P(HeldRuns, ABadOneFailsInItsTurn) {
  StartWith();
  Send({0});
  Send(std::vector<int32_t>(9, 0));
  ASSERT_TRUE(CallsComeTo(1));
  Resume();
  EXPECT_EQ(NextTotal(), 1);
  EXPECT_THAT(NextStatus(), Fails(StatusCode::kInvalidArgument, "count"));
  EXPECT_EQ(Rpcs("ExecuteStream", "INVALID_ARGUMENT"), 1);
}

TEST_P(HeldRuns, TakesNoPlaceThatAnotherCallerNeeds) {
  StartWith({"--max_calls=2"});
  for (const int32_t pick : {0, 1, 2}) Send({pick});
  ASSERT_TRUE(CallsComeTo(1));
  auto other = std::async(std::launch::async, [&] { return Connect().Run(SmallGemm()).status(); });
  ASSERT_TRUE(Eventually([&] { return Must(client().ListJobs()).size() == 2; }));
  Resume();
  EXPECT_EQ(other.get(), absl::OkStatus());
  for (const float total : {1.0F, 11.0F, 111.0F}) EXPECT_EQ(NextTotal(), total);
}

TEST_P(HeldRuns, AStoppingServerAnswersBoth) {
  StartWith({"--shutdown_grace=1h"});
  Send({0});
  Send({1});
  ASSERT_TRUE(CallsComeTo(2));
  auto exit_status = std::async(std::launch::async, [&] { return server().Stop(SIGTERM); });
  ASSERT_TRUE(Eventually([&] { return !Serving(); }));
  Resume();
  EXPECT_EQ(NextTotal(), 1);
  EXPECT_EQ(NextTotal(), 11);
  EXPECT_EQ(exit_status.get(), 0);
}

}  // namespace
}  // namespace kernelserve
