// The threads that take calls: none holds up another's caller, and few stay.
#include <grpc/health/v1/health.grpc.pb.h>
#include <grpcpp/generic/generic_stub.h>

#include <csignal>
#include <future>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "tests/end_to_end/served.h"
#include "tests/support/process_facts.h"
#include "tests/support/wire_bytes.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// gRPC starts and ends a few threads of its own.
constexpr int64_t kThreadsThatComeAndGo = 8;
constexpr int kCrowd = 40;

constexpr char kCheck[] = "/grpc.health.v1.Health/Check";
constexpr char kWatch[] = "/grpc.health.v1.Health/Watch";
constexpr char kGemm[] = "/kernelserve.v1.Kernels/Gemm";

// So that a server that has stalled fails the test.
struct Context : grpc::ClientContext {
  Context() { set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1)); }
};

class Threads : public Served, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { Start({"--" + GetParam(), "--watchdog=1h", "--max_streams=1"}); }

  std::vector<float> Product() {
    return FloatsOf(Must(client().Run(SmallGemm())).outputs().at("out"));
  }

  // Opens a call, sends the request if there is one, and ends its side.
  absl::Status Send(const std::string& path, const std::optional<std::string>& request,
                    grpc_compression_algorithm compression = GRPC_COMPRESS_NONE) {
    Context context;
    context.set_compression_algorithm(compression);
    grpc::CompletionQueue queue;
    const auto await = [&] {
      void* tag = nullptr;
      bool ok = false;
      queue.Next(&tag, &ok);
    };
    const auto call = grpc::GenericStub(Channel()).PrepareCall(&context, path, &queue);
    call->StartCall(&queue);
    await();
    if (request) {
      const grpc::Slice bytes(*request);
      call->Write(grpc::ByteBuffer(&bytes, 1), &queue);
      await();
    }
    call->WritesDone(&queue);
    await();
    grpc::ByteBuffer reply;
    call->Read(&reply, &queue);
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
  kill(worker, SIGSTOP);
  auto stuck = std::async(std::launch::async, [&] { return Product(); });
  EXPECT_TRUE(Eventually([&] { return Metric("kernelserve_calls_in_flight") == 1; }));
  EXPECT_THAT(Send("/kernelserve.v1.Admin/GetInfo", ""), Fails(StatusCode::kOk));
  EXPECT_THAT(Send(kCheck, ""), Fails(StatusCode::kOk));
  kill(worker, SIGCONT);
  EXPECT_EQ(stuck.get(), kProduct);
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

TEST_P(Threads, TheMemoryThatACrowdUsedGoesBackToTheSystem) {
  if (!kMemoryIsMeasurable) GTEST_SKIP() << "a sanitizer keeps freed memory";
  constexpr int64_t kDepth = 1 << 18;
  v1::GemmOp op;
  *op.mutable_a() = Floats({1, kDepth}, std::vector<float>(kDepth, 1));
  *op.mutable_b() = Floats({kDepth, 1}, std::vector<float>(kDepth, 1));
  const int64_t before = ResidentBytes(server().pid());
  std::vector<std::future<void>> callers(kCrowd);
  for (auto& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      for (int i = 0; i < 5; ++i) Must(client().Run(op));
    });
  }
  for (auto& caller : callers) caller.get();
  const int64_t peak_growth = PeakResidentBytes(server().pid()) - before;
  ASSERT_GT(peak_growth, 60 << 20);
  EXPECT_TRUE(Eventually([&] { return ResidentBytes(server().pid()) - before < peak_growth / 3; }))
      << ResidentBytes(server().pid()) - before << " of " << peak_growth << " bytes are kept";
}

TEST_P(Threads, SoDoesTheMemoryOfRequestsThatWereRefused) {
  if (!kMemoryIsMeasurable) GTEST_SKIP() << "a sanitizer keeps freed memory";
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(std::string(4 << 20, 'x'));
  auto stub = Health::NewStub(NewChannel());
  const int64_t before = ResidentBytes(server().pid());
  std::vector<std::future<void>> callers(kCrowd);
  for (auto& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      Context context;
      HealthCheckResponse health;
      EXPECT_EQ(stub->Check(&context, request, &health).error_code(), grpc::INVALID_ARGUMENT);
    });
  }
  for (auto& caller : callers) caller.get();
  stub.reset();  // An open connection can hold tens of megabytes after such a burst.
  const int64_t peak_growth = PeakResidentBytes(server().pid()) - before;
  EXPECT_TRUE(Eventually([&] { return ResidentBytes(server().pid()) - before < peak_growth / 3; }))
      << ResidentBytes(server().pid()) - before << " of " << peak_growth << " bytes are kept";
}

TEST_P(Threads, HealthWatchesTakeNoneAndEachHearsOfTheStop) {
  ASSERT_TRUE(Serving());
  const int64_t before = ThreadCount(server().pid());
  const auto stub = Health::NewStub(Channel());
  std::list<Context> contexts(kCrowd);
  std::vector<std::unique_ptr<grpc::ClientReader<HealthCheckResponse>>> watches;
  HealthCheckResponse health;
  for (Context& context : contexts) {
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
    Context context;
    request.set_service("kernelserve.v1." + name);
    Must(StatusOf(stub->Check(&context, request, &health)));
    EXPECT_EQ(health.status(), HealthCheckResponse::SERVING) << name;
  }
  request.set_service("kernelserve.v1.Other");
  Context checking;
  EXPECT_THAT(StatusOf(stub->Check(&checking, request, &health)), Fails(StatusCode::kNotFound));
  Context watching;
  ASSERT_TRUE(stub->Watch(&watching, request)->Read(&health));
  EXPECT_EQ(health.status(), HealthCheckResponse::SERVICE_UNKNOWN);
}

TEST_P(Threads, WhatWouldKeepTheWatcherBusyIsRefused) {
  for (const char* path : {kCheck, kWatch}) {
    for (const std::string& request : {Repeated(DelimitedField(2, ""), 513), std::string("\xff")})
      EXPECT_THAT(Send(path, request), Fails(StatusCode::kInvalidArgument, "1 KiB")) << path;
  }
  for (const auto compression : {GRPC_COMPRESS_GZIP, GRPC_COMPRESS_DEFLATE}) {
    EXPECT_THAT(Send(kGemm, std::string(size_t{64} << 20, '\0'), compression),
                Fails(StatusCode::kUnimplemented, "disabled"));
  }
  if (kMemoryIsMeasurable) {
    EXPECT_LT(PeakResidentBytes(server().pid()), 60 << 20) << "it was inflated";
  }
}

TEST_P(Threads, CallsWithNoRequestOrNoMethodUseNothingUp) {
  for (int i = 0; i < kCrowd; ++i) {
    for (const char* path : {kGemm, kWatch})
      ASSERT_THAT(Send(path, {}), Fails(StatusCode::kInternal)) << path;
    ASSERT_THAT(Send("/kernelserve.v1.Kernels/Other", {}), Fails(StatusCode::kUnimplemented));
    Must(Send("/kernelserve.v1.Kernels/ExecuteStream", {}));
  }
  EXPECT_EQ(Product(), kProduct);
  EXPECT_EQ(server().Stop(SIGTERM), 0);
}

}  // namespace
}  // namespace kernelserve
