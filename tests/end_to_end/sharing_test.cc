// How callers share devices: merged launches, turns, and the choice of a device.
#include <cmath>

#include "tests/end_to_end/any_device.h"

namespace kernelserve {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using Queue = std::vector<std::pair<client::Client, v1::Op>>;

class Batching : public OnAnyDevice {
 protected:
  // The launches, and the ops in them.
  std::pair<int, int> Merged() {
    return {Metric("kernelserve_merged_launches_total"), Metric("kernelserve_merged_ops_total")};
  }

  // Call i has i + 1 rows of [i, 1], and the last has an option of its own.
  void RunGemmsOnOneWeight(int calls) {
    const auto weight = Must(client().Upload(SmallGemm().b()));
    Queue queue;
    std::vector<std::vector<float>> expected(calls);
    for (int i = 0; i < calls; ++i) {
      const auto x = static_cast<float>(i);
      const float alpha = i == calls - 1 ? 2 : 1;
      std::vector<float> rows;
      for (int row = 0; row <= i; ++row) {
        rows.insert(rows.end(), {x, 1});
        expected[i].insert(expected[i].end(), {alpha * (3 * x + 5), alpha * (4 * x + 6)});
      }
      v1::GemmOp op;
      *op.mutable_a() = Floats({i + 1, 2}, rows);
      *op.mutable_b() = weight.tensor();
      op.set_alpha(alpha);
      queue.emplace_back(client(), AsOp(op));
    }
    const std::vector<Answer> answers = RunQueued(queue);
    for (int i = 0; i < calls; ++i) EXPECT_EQ(OutOf(answers[i]), expected[i]) << i;
    EXPECT_EQ(Metric("kernelserve_backend_calls_total", {"op=\"gemm\"", "outcome=\"success\""}),
              calls);
  }

  // From callers with nothing in common, each with options of its own.
  Queue Samples() {
    Queue queue;
    for (int i = 0; i < 6; ++i) {
      std::vector<float> logits(1000);
      for (size_t id = 0; id < logits.size(); ++id)
        logits[id] = std::sin(static_cast<float>(id * (i + 1)));
      v1::SampleOp& op = *queue.emplace_back(Connect(), v1::Op()).second.mutable_sample();
      *op.mutable_logits() = Floats({2, 500}, logits);
      op.add_seed(i);
      op.add_offset(uint64_t{7} * i);
      op.add_temperature(0.5F * static_cast<float>(i));
      if (i % 2 == 1) op.add_top_k(int64_t{10} * i);
      if (i % 3 == 1) op.add_top_p(0.5);
      if (i == 2) op.add_min_p(0.9F);
    }
    return queue;
  }

  static std::string TokensOf(const Answer& answer) {
    return Must(answer).outputs().at("tokens").data();
  }
};

TEST_P(Batching, GemmsOnOneWeightShareALaunch) {
  RunGemmsOnOneWeight(6);
  EXPECT_EQ(Merged(), std::pair(1, 5));
}

TEST_P(Batching, MaxBatchBoundsALaunch) {
  StartOn(GetParam(), {"--max_batch=2"});
  RunGemmsOnOneWeight(6);
  EXPECT_EQ(Merged(), std::pair(2, 4));
  StartOn(GetParam(), {"--max_batch=1"});
  RunGemmsOnOneWeight(3);
  EXPECT_EQ(Merged(), std::pair(0, 0));
}

TEST_P(Batching, DecodesOnOneCacheShareALaunch) {
  constexpr int kPages = 4;
  constexpr int64_t kChannels = 64;
  std::vector<float> slots(kChannels * kPages * 16);  // Each holds its own number.
  for (size_t i = 0; i < slots.size(); ++i)
    slots[i] = std::floor(static_cast<float>(i) / kChannels);
  const auto keys = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {kPages, 16, 1, kChannels}));
  const auto values = Must(client().Upload(Floats({kPages, 16, 1, kChannels}, slots)));
  Queue queue;
  for (int page = 0; page < kPages; ++page) {
    v1::AttentionOp& op = *queue.emplace_back(client(), v1::Op()).second.mutable_attention();
    *op.mutable_q() = Floats({1, 1, 2, kChannels}, std::vector<float>(2 * kChannels, 1));
    *op.mutable_k() = keys.tensor();
    *op.mutable_v() = values.tensor();
    *op.mutable_block_table() = Ints({1, 1}, {page});
    *op.mutable_seqused_kv() = Ints({1}, {2 * page + 1});
    op.set_return_lse(true);
  }
  const std::vector<Answer> answers = RunQueued(queue);
  for (int page = 0; page < kPages; ++page) {
    const auto number = static_cast<float>(page);
    EXPECT_THAT(OutOf(answers[page]), Each(FloatNear(17 * number, 1e-4F)));
    EXPECT_THAT(FloatsOf(answers[page]->outputs().at("lse")),
                Each(FloatNear(std::log(2 * number + 1), 1e-5F)));
  }
  EXPECT_EQ(Merged(), std::pair(1, kPages));
}

TEST_P(Batching, SamplesShareALaunchAndDrawWhatTheyWouldAlone) {
  const Queue queue = Samples();
  const std::vector<Answer> answers = RunQueued(queue);
  for (size_t i = 0; i < queue.size(); ++i)
    EXPECT_EQ(TokensOf(answers[i]), TokensOf(client().Run(queue[i].second))) << i;
  EXPECT_EQ(Merged(), std::pair(1, 6));
}

TEST_P(Batching, ABadRowFailsOnlyItsOwnCallAndIsNamedByItsOwnIndex) {
  Queue queue = Samples();
  std::vector<float> logits(1000);
  logits.back() = NAN;
  *queue[3].second.mutable_sample()->mutable_logits() = Floats({2, 500}, logits);
  const std::vector<Answer> answers = RunQueued(queue);
  EXPECT_THAT(answers[3].status(), Fails(absl::StatusCode::kInvalidArgument, "row 1 "));
  for (const int i : {0, 1, 2, 4, 5})
    EXPECT_EQ(TokensOf(answers[i]), TokensOf(client().Run(queue[i].second))) << i;
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 0);
}

class Turns : public OnAnyDevice {
 protected:
  // Which callers' GEMMs are the first `count` to run. A fault marks them, so no clock is needed.
  std::vector<int> FirstToRun(const std::vector<client::Client>& callers, int count,
                              const v1::GemmOp& gemm = SmallGemm()) {
    Must(client().InjectFault(FirstFor(gemm), v1::FAULT_WRONG, count));
    Queue queue;
    for (const client::Client& caller : callers) queue.emplace_back(caller, AsOp(gemm));
    const std::vector<Answer> answers = RunQueued(queue);
    std::vector<int> marked;
    for (int i = 0; i < std::ssize(answers); ++i) {
      if (OutOf(answers[i]) != kProduct) marked.push_back(i);
    }
    return marked;
  }
};

TEST_P(Turns, ANewCallerDoesNotWaitBehindAFlood) {
  std::vector callers(8, client());
  callers.push_back(Connect());
  EXPECT_THAT(FirstToRun(callers, 2), ElementsAre(0, 8));
}

TEST_P(Turns, AHigherPriorityGoesFirst) {
  const std::vector callers = {Connect({.priority = client::Priority::kLow}), Connect(),
                               Connect({.priority = client::Priority::kHigh})};
  EXPECT_THAT(FirstToRun(callers, 1), ElementsAre(2));
  EXPECT_THAT(FirstToRun(callers, 2), ElementsAre(1, 2));
}

TEST_P(Turns, LargeInlineCallsDoNotHoldUpThoseBehindThem) {
  constexpr int64_t kDepth = 40'000;  // Each call is larger than the link's pipe.
  std::vector<float> row = {1, 2};
  std::vector<float> weight = {3, 4, 5, 6};
  row.resize(kDepth);
  weight.resize(2 * kDepth);
  v1::GemmOp padded;
  *padded.mutable_a() = Floats({1, kDepth}, row);
  *padded.mutable_b() = Floats({kDepth, 2}, weight);
  std::vector callers(3, Connect({.priority = client::Priority::kLow}));
  callers.push_back(Connect({.priority = client::Priority::kHigh}));
  EXPECT_THAT(FirstToRun(callers, 1, padded), ElementsAre(3));
}

using Overlap = OnAnyDevice;

TEST_P(Overlap, AGpuCopiesForWaitingCallsWhileItWorks) {
  constexpr int kCalls = 6;
  constexpr int64_t kRows = 1 << 17;
  client::SharedBuffer buffer = Must(client().CreateBuffer(kRows * 2 * sizeof(float) * 2 * kCalls));
  Queue queue;
  for (int i = 0; i < kCalls; ++i) {
    const std::vector values(2 * kRows, static_cast<float>(i));
    v1::GemmOp op;
    *op.mutable_a() = Must(buffer.Put(v1::DTYPE_FLOAT32, {kRows, 2}, client::AsBytes(values)));
    *op.mutable_b() = Floats({2, 2}, {1, 2, 2, 1});
    *op.mutable_out() = Must(buffer.Allocate(v1::DTYPE_FLOAT32, {kRows, 2}));
    queue.emplace_back(client(), AsOp(op));
  }
  const std::vector<Answer> answers = RunQueued(queue);
  for (int i = 0; i < kCalls; ++i) {
    const v1::Tensor out = Must(answers[i]).outputs().at("out");
    EXPECT_THAT(client::ToVector<float>(Must(buffer.Bytes(out))), Each(3.0F * i)) << i;
  }
  EXPECT_EQ(Metric("kernelserve_overlapped_ops_total") > 0, GetParam() == "cuda");
}

KS_ON_EACH_DEVICE(Batching);
KS_ON_EACH_DEVICE(Overlap);
KS_ON_EACH_DEVICE(Turns);

TEST_F(Served, WorkGoesToItsTensorsOrElseToTheLeastBusyDevice) {
  Start({"--devices=cpu:0,cpu:1,cpu:2", "--cpu_threads=1"});
  const auto weight = Must(client().Upload(SmallGemm().b(), "cpu:2"));
  v1::GemmOp on_weight = SmallGemm();
  *on_weight.mutable_b() = weight.tensor();
  EXPECT_EQ(Must(client().Run(on_weight)).device(), "cpu:2");
  EXPECT_EQ(Must(client().Run(SmallGemm())).device(), "cpu:0");

  // Each of these stays on its stopped worker.
  const v1::GetInfoResponse info = Must(client().GetInfo());
  for (const v1::DeviceInfo& device : info.devices()) kill(device.worker_pid(), SIGSTOP);
  std::vector<std::future<absl::StatusOr<v1::Result>>> pending;
  for (const v1::GemmOp& op : {SmallGemm(), on_weight, on_weight, SmallGemm(), SmallGemm()}) {
    pending.push_back(std::async(std::launch::async, [this, op] { return client().Run(op); }));
    EXPECT_TRUE(Eventually(
        [&] { return Metric("kernelserve_queue_depth") == static_cast<double>(pending.size()); }));
  }
  for (const v1::DeviceInfo& device : info.devices()) kill(device.worker_pid(), SIGCONT);
  std::vector<std::string> devices;
  for (auto& answer : pending) {
    const v1::Result result = Must(answer.get());
    EXPECT_EQ(OutOf(result), kProduct);
    devices.push_back(result.device());
  }
  EXPECT_THAT(devices, ElementsAre("cpu:0", "cpu:2", "cpu:2", "cpu:1", "cpu:0"));
}

}  // namespace
}  // namespace kernelserve
