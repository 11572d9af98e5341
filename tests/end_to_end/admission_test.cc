// A server that is full: what it refuses, what it still does, and how places come free.
#include <csignal>
#include <future>

#include "tests/end_to_end/served.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

class Full : public Served {
 protected:
  // With the worker stopped, each admitted call keeps its place.
  void StopWorker() { kill(worker_ = WorkerPid(), SIGSTOP); }

  void Queue(const client::Client& caller, const v1::GemmOp& op = SmallGemm()) {
    calls_.push_back(std::async(std::launch::async, [caller, op] { return caller.Run(op); }));
    ASSERT_TRUE(Eventually([&] { return InFlight() == static_cast<double>(calls_.size()); }));
  }

  void ResumeWorker() {
    kill(worker_, SIGCONT);
    for (auto& call : calls_) EXPECT_EQ(call.get().status(), absl::OkStatus());
    calls_.clear();
  }

  double InFlight() { return Metric("kernelserve_calls_in_flight"); }

  // A request of a little over `kilobytes`.
  static v1::GemmOp GemmOf(int64_t kilobytes) {
    v1::GemmOp op = SmallGemm();
    *op.mutable_a() = Floats({kilobytes * 125, 2}, std::vector<float>(kilobytes * 250));
    return op;
  }

 private:
  pid_t worker_ = 0;
  std::vector<std::future<absl::StatusOr<v1::Result>>> calls_;
};

TEST_F(Full, ARefusalComesAtOnceWithARetryHint) {
  Start({"--max_calls=1"});
  StopWorker();
  Queue(client());
  EXPECT_EQ(Metric("kernelserve_queue_depth", {R"(device="cpu:0")"}), 1);
  const RawReply refusal = RawGemm({});
  const std::string hint = refusal.trailers.at("grpc-retry-pushback-ms");
  EXPECT_GT(std::stoi(hint), 0);
  EXPECT_THAT(refusal.status, Fails(StatusCode::kResourceExhausted, "--max_calls is 1"));
  EXPECT_THAT(std::string(refusal.status.message()), HasSubstr("retry in " + hint + " ms"));
  ResumeWorker();
  EXPECT_EQ(RawGemm({}).status, absl::OkStatus());
  EXPECT_EQ(Metric("kernelserve_queue_depth"), 0);
}

TEST_F(Full, LeasesHealthAndAdminStillWork) {
  Start({"--max_calls=1"});
  std::optional tensor = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {1}));
  StopWorker();
  Queue(client());
  EXPECT_THAT(tensor->Read().status(), Fails(StatusCode::kResourceExhausted));

  tensor.reset();
  EXPECT_EQ(Metric("kernelserve_resident_bytes"), 0);
  {
    const auto buffer = Must(Connect({.lease_ttl = std::chrono::seconds(4)}).CreateBuffer(1));
    EXPECT_TRUE(Eventually([&] { return Rpcs("RenewLease", "OK") > 0; }));
  }
  EXPECT_EQ(Rpcs("ReleaseLease", "OK"), 1);
  Must(client().ResetBreakers());
  EXPECT_TRUE(Serving());
  ResumeWorker();
}

TEST_F(Full, BytesAreBoundedForTheServerAndForEachCaller) {
  Start({"--max_queued_bytes=30000", "--max_queued_bytes_per_lease=18000"});
  Must(client().Run(GemmOf(100)));  // Alone, it fits.
  StopWorker();
  Queue(client(), GemmOf(10));
  EXPECT_THAT(client().Run(GemmOf(10)).status(),
              Fails(StatusCode::kResourceExhausted, "--max_queued_bytes_per_lease is 18000"));
  Queue(Connect(), GemmOf(10));
  constexpr int kAllowanceForParsing = 2560;
  EXPECT_NEAR(Metric("kernelserve_queued_bytes"), 20100 + 2 * kAllowanceForParsing, 100);
  EXPECT_THAT(Connect().Run(GemmOf(10)).status(),
              Fails(StatusCode::kResourceExhausted, "--max_queued_bytes is 30000"));
  Queue(client(), GemmOf(1));
  ResumeWorker();
  EXPECT_EQ(Metric("kernelserve_queued_bytes"), 0);
}

TEST_F(Full, OneLeasesFloodLeavesRoomForOthers) {
  Start({"--max_calls_per_lease=2"});
  const client::Client other = Connect();
  const auto own_weight = Must(client().Upload(SmallGemm().b()));
  const auto other_weight = Must(other.Upload(SmallGemm().b()));
  v1::GemmOp op = SmallGemm();
  *op.mutable_b() = own_weight.tensor();
  StopWorker();
  Queue(client(), op);
  Queue(client(), op);
  EXPECT_THAT(client().Run(op).status(),
              Fails(StatusCode::kResourceExhausted, "--max_calls_per_lease is 2"));
  Queue(client());  // With no lease, it counts against the connection.
  *op.mutable_b() = other_weight.tensor();
  Queue(other, op);
  ResumeWorker();
}

TEST_F(Full, AMadeUpLeaseBuysNoRoomAndACancelledCallGivesItsBack) {
  Start({"--max_calls_per_lease=1"});
  StopWorker();
  grpc::ClientContext context;
  auto call = std::async(std::launch::async, [&] { return RawGemm({}, &context); });
  ASSERT_TRUE(Eventually([&] { return InFlight() == 1; }));
  EXPECT_THAT(RawGemm({{"kernelserve-lease", "made-up"}}).status,
              Fails(StatusCode::kResourceExhausted, "--max_calls_per_lease"));

  context.TryCancel();
  EXPECT_THAT(call.get().status, Fails(StatusCode::kCancelled));
  EXPECT_TRUE(Eventually([&] { return Rpcs("Gemm", "CANCELLED") == 1; }));
  ResumeWorker();
  EXPECT_TRUE(Eventually([&] { return InFlight() == 0; }));
  EXPECT_EQ(Metric("kernelserve_backend_calls_total"), 0);
  EXPECT_EQ(RawGemm({}).status, absl::OkStatus());
}

TEST_F(Full, AClientWaitsOutTheHintEvenUnderALease) {
  Start({"--max_calls=1"});
  const auto tensor = Must(Connect({.retries = 100000}).Upload(Floats({1}, {7})));
  StopWorker();
  Queue(client());

  const auto start = std::chrono::steady_clock::now();
  EXPECT_THAT(Connect({.retries = 3}).Run(SmallGemm()).status(),
              Fails(StatusCode::kResourceExhausted, "retry in"));
  EXPECT_EQ(Rpcs("Gemm", "RESOURCE_EXHAUSTED"), 4);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 3 * std::chrono::milliseconds(10));

  auto read = std::async(std::launch::async, [&] { return tensor.Read(); });
  EXPECT_TRUE(Eventually([&] { return Rpcs("ReadTensor", "RESOURCE_EXHAUSTED") > 0; }));
  ResumeWorker();
  EXPECT_THAT(FloatsOf(Must(read.get())), testing::ElementsAre(7));
}

TEST_F(Full, ARefusalWithNoHintIsNotRetried) {
  Start({"--max_resident_bytes=1"});
  EXPECT_THAT(Connect({.retries = 3}).CreateTensor(v1::DTYPE_FLOAT32, {1}).status(),
              Fails(StatusCode::kResourceExhausted, "--max_resident_bytes"));
  EXPECT_EQ(Rpcs("CreateTensor", "RESOURCE_EXHAUSTED"), 1);
}

TEST_F(Full, APriorityIsOneOfThree) {
  Start();
  for (const auto priority :
       {client::Priority::kLow, client::Priority::kNormal, client::Priority::kHigh}) {
    Must(Connect({.priority = priority}).Run(SmallGemm()));
  }
  EXPECT_THAT(RawGemm({{"kernelserve-priority", "urgent"}}).status,
              Fails(StatusCode::kInvalidArgument, "kernelserve-priority is \"urgent\""));
}

}  // namespace
}  // namespace kernelserve
