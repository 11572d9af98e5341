// The threads that take calls: none holds up another's caller, and few stay.
#include <grpc/health/v1/health.grpc.pb.h>
#include <grpcpp/generic/generic_stub.h>

#include <csignal>
#include <future>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "tests/end_to_end/served.h"
#include "tests/support/process_facts.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// gRPC starts and ends a few threads of its own.
constexpr int kThreadsThatComeAndGo = 8;
constexpr int kCrowd = 40;

class Threads : public Served, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { Start({"--" + GetParam(), "--watchdog=1h"}); }

  std::vector<float> Product() {
    return FloatsOf(Must(client().Run(SmallGemm())).outputs().at("out"));
  }

  // Opens a call, and ends its side with no message.
  absl::Status CallWithNoRequest(const std::string& path) {
    grpc::ClientContext context;
    grpc::CompletionQueue queue;
    const auto await = [&] {
      void* tag = nullptr;
      bool ok = false;
      queue.Next(&tag, &ok);
    };
    const auto call = grpc::GenericStub(Channel()).PrepareCall(&context, path, &queue);
    call->StartCall(&queue);
    await();
    call->WritesDone(&queue);
    await();
    grpc::Status status;
    call->Finish(&status, &queue);
    await();
    return StatusOf(status);
  }
};

INSTANTIATE_TEST_SUITE_P(, Threads, testing::Values("spin", "nospin"),
                         [](const auto& info) { return info.param; });

TEST_P(Threads, ALoneCallThatWaitsHoldsUpNoOther) {
  const pid_t worker = WorkerPid();
  for (int round = 0; round < 10; ++round) {
    ASSERT_EQ(Product(), kProduct);
    kill(worker, SIGSTOP);
    auto stuck = std::async(std::launch::async, [&] { return Product(); });
    // The first round's other calls come at once, and the last round's once the first one sleeps.
    std::this_thread::sleep_for(std::chrono::microseconds(30 << round));
    EXPECT_TRUE(client().GetInfo().ok());
    EXPECT_TRUE(Serving());
    kill(worker, SIGCONT);
    EXPECT_EQ(stuck.get(), kProduct);
  }
}

TEST_P(Threads, ACrowdGetsItsOwnAndLeavesNoneBehind) {
  ASSERT_EQ(Product(), kProduct);
  const int64_t before = ThreadCount(server().pid());
  const pid_t worker = WorkerPid();
  kill(worker, SIGSTOP);
  std::vector<std::future<std::vector<float>>> calls(kCrowd);
  for (auto& call : calls) call = std::async(std::launch::async, [&] { return Product(); });
  EXPECT_TRUE(Eventually([&] { return Metric("kernelserve_calls_in_flight") == kCrowd; }));
  EXPECT_GT(ThreadCount(server().pid()), before + 2 * kThreadsThatComeAndGo);
  kill(worker, SIGCONT);
  for (auto& call : calls) EXPECT_EQ(call.get(), kProduct);

  EXPECT_TRUE(Eventually([&] {
    EXPECT_EQ(Product(), kProduct);
    return ThreadCount(server().pid()) <= before + kThreadsThatComeAndGo;
  }));
}

TEST_P(Threads, HealthWatchesTakeNoneAndEachHearsOfTheStop) {
  ASSERT_TRUE(Serving());
  const int64_t before = ThreadCount(server().pid());
  const auto stub = Health::NewStub(Channel());
  std::list<grpc::ClientContext> contexts(kCrowd);
  std::vector<std::unique_ptr<grpc::ClientReader<HealthCheckResponse>>> watches;
  HealthCheckResponse health;
  for (grpc::ClientContext& context : contexts) {
    ASSERT_TRUE(watches.emplace_back(stub->Watch(&context, {}))->Read(&health));
    EXPECT_EQ(health.status(), HealthCheckResponse::SERVING);
  }
  EXPECT_LE(ThreadCount(server().pid()), before + kThreadsThatComeAndGo);

  contexts.back().TryCancel();
  EXPECT_THAT(StatusOf(watches.back()->Finish()), Fails(StatusCode::kCancelled));
  watches.pop_back();
  auto exit_status = std::async(std::launch::async, [&] { return server().Stop(SIGTERM); });
  for (const auto& watch : watches) {
    ASSERT_TRUE(watch->Read(&health));
    EXPECT_EQ(health.status(), HealthCheckResponse::NOT_SERVING);
  }
  EXPECT_EQ(exit_status.get(), 0);
}

TEST_P(Threads, HealthKnowsOnlyTheServicesThatExist) {
  const auto stub = Health::NewStub(Channel());
  HealthCheckRequest request;
  HealthCheckResponse health;
  for (const std::string name : {"Kernels", "Memory", "Admin"}) {
    grpc::ClientContext context;
    request.set_service("kernelserve.v1." + name);
    Must(StatusOf(stub->Check(&context, request, &health)));
    EXPECT_EQ(health.status(), HealthCheckResponse::SERVING) << name;
  }
  request.set_service("kernelserve.v1.Other");
  grpc::ClientContext checking;
  EXPECT_THAT(StatusOf(stub->Check(&checking, request, &health)), Fails(StatusCode::kNotFound));
  grpc::ClientContext watching;
  ASSERT_TRUE(stub->Watch(&watching, request)->Read(&health));
  EXPECT_EQ(health.status(), HealthCheckResponse::SERVICE_UNKNOWN);
}

TEST_P(Threads, CallsWithNoRequestOrNoMethodUseNothingUp) {
  for (int i = 0; i < kCrowd; ++i) {
    for (const char* path : {"/kernelserve.v1.Kernels/Gemm", "/grpc.health.v1.Health/Watch"})
      ASSERT_THAT(CallWithNoRequest(path), Fails(StatusCode::kInternal)) << path;
    ASSERT_THAT(CallWithNoRequest("/kernelserve.v1.Kernels/Other"),
                Fails(StatusCode::kUnimplemented));
    Must(CallWithNoRequest("/kernelserve.v1.Kernels/ExecuteStream"));
  }
  EXPECT_EQ(Product(), kProduct);
  EXPECT_EQ(server().Stop(SIGTERM), 0);
}

}  // namespace
}  // namespace kernelserve
