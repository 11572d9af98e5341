#pragma once

#include <csignal>
#include <future>
#include <string>
#include <vector>

#include "tests/end_to_end/served.h"

namespace kernelserve {

// A test that runs on each kind of device, and asks the server which backends that has.
class OnAnyDevice : public Served, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { StartOn(GetParam(), Flags()); }
  virtual std::vector<std::string> Flags() const { return {}; }

  client::Filter FirstFor(v1::GemmOp op) {
    return {.op = "gemm", .backend = Must(client().Explain(AsOp(std::move(op)))).backend()};
  }

  v1::Breaker BreakerOf(const client::Filter& filter) {
    return Must(client().GetBreakers(filter)).at(0);
  }

  void KillWorker() {
    const pid_t worker = WorkerPid();
    ASSERT_EQ(kill(worker, SIGKILL), 0);
    ASSERT_TRUE(Eventually([&] { return WorkerPid() != worker; }));
  }

  // Holds the worker until all the calls have queued, in this order, so that it finds them at once.
  using Answer = absl::StatusOr<v1::Result>;
  std::vector<Answer> RunQueued(const std::vector<std::pair<client::Client, v1::Op>>& calls) {
    const pid_t worker = WorkerPid();
    kill(worker, SIGSTOP);
    std::vector<std::future<Answer>> pending;
    for (const auto& call : calls) {
      pending.push_back(
          std::async(std::launch::async, [&] { return call.first.Run(call.second); }));
      EXPECT_TRUE(Eventually([&] {
        return Metric("kernelserve_queue_depth") == static_cast<double>(pending.size());
      }));
    }
    kill(worker, SIGCONT);
    std::vector<Answer> answers;
    answers.reserve(pending.size());
    for (std::future<Answer>& answer : pending) answers.push_back(answer.get());
    return answers;
  }
};

#define KS_ON_EACH_DEVICE(suite)                                    \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("cpu", "cuda"), \
                           [](const auto& device) { return device.param; })

inline v1::Tensor Ints(client::Shape shape, const std::vector<int32_t>& values) {
  return client::InlineTensor(v1::DTYPE_INT32, shape, client::AsBytes(values));
}

inline std::vector<float> OutOf(const absl::StatusOr<v1::Result>& result) {
  return FloatsOf(Must(result).outputs().at("out"));
}

}  // namespace kernelserve
