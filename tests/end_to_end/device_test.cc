// What must hold on every kind of device: batches, resident tensors and recovery from faults.
#include <cmath>
#include <csignal>
#include <future>
#include <numeric>

#include "tests/end_to_end/served.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;

struct DeviceUnderTest {
  const char* kind;
  const char* first_gemm;
  const char* second_gemm;
  const char* first_attention;
  const char* second_attention;
  const char* first_sample;
  int declining_gemms = 0;  // Backends between those two, which are for other operands.
};

class OnDevice : public Served, public testing::WithParamInterface<DeviceUnderTest> {
 protected:
  void SetUp() override { StartOn(GetParam().kind, Flags()); }
  virtual std::vector<std::string> Flags() const { return {}; }

  static client::Filter FirstGemm() { return {.op = "gemm", .backend = GetParam().first_gemm}; }

  double BreakerMetric(const std::string& name, const client::Filter& filter) {
    return Metric(name, {"op=\"" + filter.op + "\"", "backend=\"" + filter.backend + "\""});
  }
  double Restarts() { return Metric("kernelserve_worker_restarts_total"); }

  // Runs a GEMM that must give kProduct, and says who answered.
  std::string Answerer(const v1::GemmOp& op) {
    const v1::Result result = Must(client().Run(op));
    EXPECT_EQ(FloatsOf(result.outputs().at("out")), kProduct);
    return result.backend();
  }
};

TEST_P(OnDevice, OneBadItemOfEightFailsAloneAndTheCountersMatch) {
  client::SharedBuffer buffer = Must(client().CreateBuffer(1 << 16));
  std::vector<v1::GemmOp> items(8, SmallGemm());
  for (size_t i = 0; i < items.size(); ++i) {
    const std::vector<float> row = {static_cast<float>(i), 1};
    *items[i].mutable_a() = Must(buffer.Put(v1::DTYPE_FLOAT32, {1, 2}, client::AsBytes(row)));
    *items[i].mutable_out() = Must(buffer.Allocate(v1::DTYPE_FLOAT32, {1, 2}));
  }
  *items[5].mutable_b() = Floats({3, 2}, {0, 0, 0, 0, 0, 0});

  const std::vector<v1::Result> results = Must(client().Gemm(items));
  ASSERT_EQ(results.size(), 8);
  for (size_t i = 0; i < results.size(); ++i) {
    if (i == 5) continue;
    EXPECT_EQ(client::ToStatus(results[i]), absl::OkStatus());
    EXPECT_EQ(results[i].backend(), GetParam().first_gemm);
    EXPECT_GT(results[i].timing().queue_seconds(), 0);
    EXPECT_GT(results[i].timing().kernel_seconds(), 0);
    EXPECT_THAT(client::ToVector<float>(Must(buffer.Bytes(items[i].out()))),
                ElementsAre(3 * i + 5, 4 * i + 6));
  }
  EXPECT_THAT(client::ToStatus(results[5]),
              Fails(StatusCode::kInvalidArgument, "b.shape[0] is 3 but a.shape[1] is 2"));

  EXPECT_EQ(Calls("gemm", GetParam().first_gemm, "success"), 7);
  EXPECT_EQ(Metric("kernelserve_backend_calls_total"), 7);
  EXPECT_EQ(Metric("kernelserve_ops_total", {R"(code="OK")"}), 7);
  EXPECT_EQ(Metric("kernelserve_ops_total", {R"(code="INVALID_ARGUMENT")"}), 1);
  EXPECT_EQ(Metric("kernelserve_batch_items_sum", {R"(rpc="Gemm")"}), 8);
  EXPECT_EQ(Metric("kernelserve_flops_total"), 7 * 8);
  EXPECT_EQ(Metric("kernelserve_kernel_duration_seconds_count"), 7);
  EXPECT_EQ(Metric("kernelserve_tensor_bytes_total", {R"(transport="shm")"}), 7 * 16);
  EXPECT_EQ(Metric("kernelserve_tensor_bytes_total", {R"(transport="inline")"}), 7 * 16);
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 0);
}

TEST_P(OnDevice, ResidentTensorsStartAtZeroEvenInReusedMemory) {
  const auto keeps_the_slab = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {1}));
  Must(client().Upload(Floats({4}, {1, 2, 3, 4})));
  const auto reused = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {4}));
  EXPECT_THAT(FloatsOf(Must(reused.Read())), ElementsAre(0, 0, 0, 0));
}

TEST_P(OnDevice, ALeaseNeverSeesTheBytesOfOneThatHasEnded) {
  const auto keeps_the_slab = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {1}));
  for (const int64_t rows : {64, 8192}) {  // In a shared slab, and in one of its own.
    v1::GemmOp op;
    *op.mutable_a() = Floats({rows, 1}, std::vector<float>(rows, 3));
    *op.mutable_b() = Floats({1, 1024}, std::vector<float>(1024, 5));
    {
      const client::Client earlier = Connect();
      Must(earlier.Upload(Must(earlier.Run(op)).outputs().at("out")));
    }
    const std::vector<float> zeros(rows * 1024);
    const auto reused = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {rows, 1024}));
    // A sum of no terms, made in the scratch memory that held the other's answer.
    *op.mutable_a() = Floats({rows, 0}, {});
    *op.mutable_b() = Floats({0, 1024}, {});
    EXPECT_TRUE(FloatsOf(Must(client().Run(op)).outputs().at("out")) == zeros);
    EXPECT_TRUE(FloatsOf(Must(reused.Read())) == zeros);
  }
}

TEST_P(OnDevice, LargeResidentTensorsRoundTripThroughSharedMemory) {
  std::vector<float> values(5 << 20);
  std::iota(values.begin(), values.end(), 0.0F);
  client::SharedBuffer buffer = Must(client().CreateBuffer(48 << 20));
  const auto resident = Must(
      client().Upload(Must(buffer.Put(v1::DTYPE_FLOAT32, {5 << 20}, client::AsBytes(values)))));
  const v1::Tensor back = Must(buffer.Allocate(v1::DTYPE_FLOAT32, {5 << 20}));
  ASSERT_EQ(resident.ReadInto(back), absl::OkStatus());
  EXPECT_TRUE(client::ToVector<float>(Must(buffer.Bytes(back))) == values);
}

TEST_P(OnDevice, OpsChainThroughResidentViews) {
  const auto storage = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {4}));
  v1::Tensor odd_reversed = storage.tensor();  // Elements 3 and 1.
  odd_reversed.mutable_shape()->Clear();
  for (const int size : {1, 2}) odd_reversed.add_shape(size);
  for (const int stride : {0, -2}) odd_reversed.add_strides(stride);
  odd_reversed.set_offset(12);
  v1::GemmOp first = SmallGemm();
  *first.mutable_out() = odd_reversed;
  v1::GemmOp in_place = first;
  *in_place.mutable_a() = odd_reversed;

  for (const v1::Result& result : Must(client().Execute({AsOp(first), AsOp(in_place)}))) {
    EXPECT_EQ(client::ToStatus(result), absl::OkStatus());
  }
  EXPECT_THAT(FloatsOf(Must(storage.Read())), ElementsAre(0, 13 * 4 + 16 * 6, 0, 13 * 3 + 16 * 5));
}

TEST_P(OnDevice, BadLogitsNameTheRowAndTripNothing) {
  std::vector<float> logits(size_t{3} * 8, 0);
  logits[8 + 2] = NAN;
  v1::SampleOp op;
  *op.mutable_logits() = Floats({3, 8}, logits);
  EXPECT_THAT(client().Run(op).status(), Fails(StatusCode::kInvalidArgument, "logits row 1"));
  *op.mutable_logits() = Floats({10000, 1}, std::vector<float>(10000, NAN));
  EXPECT_THAT(client().Run(op).status(), Fails(StatusCode::kInvalidArgument, "logits row 0"));

  *op.mutable_logits() = Floats({1, 3}, {0, 0.1, 0});
  EXPECT_EQ(Must(client().Run(op)).backend(), GetParam().first_sample);
  EXPECT_EQ(Metric("kernelserve_backend_calls_total"), 1);
  EXPECT_EQ(Restarts(), 0);
}

TEST_P(OnDevice, AFailedBackendIsCountedOnceAndTheNextAnswers) {
  Must(client().InjectFault(FirstGemm(), v1::FAULT_FAIL, 1));
  EXPECT_EQ(Answerer(SmallGemm()), GetParam().second_gemm);
  EXPECT_EQ(Calls("gemm", GetParam().first_gemm, "failed"), 1);
  EXPECT_EQ(Calls("gemm", GetParam().second_gemm, "success"), 1);
  EXPECT_EQ(Metric("kernelserve_backend_calls_total"), 2 + GetParam().declining_gemms);
  EXPECT_EQ(Restarts(), 0);
  EXPECT_EQ(Must(client().GetBreakers(FirstGemm()))[0].reason(), "injected fault");

  v1::GemmOp pinned = SmallGemm();
  pinned.set_backend(GetParam().first_gemm);
  EXPECT_THAT(client().Run(pinned).status(), Fails(StatusCode::kUnavailable, "breaker is open"));
}

TEST_P(OnDevice, ACrashingBackendLosesNothingAndComesBackAfterAReset) {
  const auto weight = Must(client().Upload(SmallGemm().b()));
  v1::GemmOp op = SmallGemm();
  *op.mutable_b() = weight.tensor();
  ASSERT_EQ(Answerer(op), GetParam().first_gemm);

  Must(client().InjectFault(FirstGemm(), v1::FAULT_CRASH));
  EXPECT_EQ(Answerer(op), GetParam().second_gemm);
  EXPECT_THAT(FloatsOf(Must(weight.Read())), ElementsAre(3, 4, 5, 6));
  EXPECT_EQ(BreakerMetric("kernelserve_breaker_state", FirstGemm()), 2);
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 1);
  EXPECT_EQ(Calls("gemm", GetParam().first_gemm, "failed"), 1);
  EXPECT_EQ(Restarts(), 2);
  EXPECT_THAT(Must(client().GetBreakers(FirstGemm()))[0].reason(), HasSubstr("killed the worker"));

  Must(client().InjectFault(FirstGemm(), v1::FAULT_NONE));
  Must(client().ResetBreakers(FirstGemm()));
  EXPECT_EQ(BreakerMetric("kernelserve_breaker_state", FirstGemm()), 0);
  EXPECT_EQ(Answerer(op), GetParam().first_gemm);
}

TEST_P(OnDevice, AttentionSurvivesACrashOfItsFirstBackend) {
  // Scores are all 0, so each output is the mean of the values 1 and 3, in float16.
  std::vector<uint16_t> values(128, 0x3C00);
  std::fill(values.begin() + 64, values.end(), 0x4200);
  const auto zeros = Must(client().CreateTensor(v1::DTYPE_FLOAT16, {1, 2, 1, 64}));
  const auto cache = Must(client().Upload(
      client::InlineTensor(v1::DTYPE_FLOAT16, {1, 2, 1, 64}, client::AsBytes(values))));
  v1::AttentionOp op;
  *op.mutable_q() = *op.mutable_k() = zeros.tensor();
  *op.mutable_v() = cache.tensor();
  op.set_warm_up(true);
  const auto answerer = [&] {
    const v1::Result result = Must(client().Run(op));
    EXPECT_EQ(client::ToVector<uint16_t>(client::AsBytes(result.outputs().at("out").data())),
              std::vector<uint16_t>(128, 0x4000));
    return result.backend();
  };
  const client::Filter first{.op = "attention", .backend = GetParam().first_attention};
  ASSERT_EQ(answerer(), first.backend);

  Must(client().InjectFault(first, v1::FAULT_CRASH));
  EXPECT_EQ(answerer(), GetParam().second_attention);
  EXPECT_EQ(BreakerMetric("kernelserve_breaker_state", first), 2);

  Must(client().InjectFault(first, v1::FAULT_NONE));
  Must(client().ResetBreakers(first));
  EXPECT_EQ(answerer(), first.backend);
}

TEST_P(OnDevice, ACrashThatDoesNotRecurTripsNothingAndRepeatsNoOp) {
  const auto sum = Must(client().CreateTensor(v1::DTYPE_FLOAT32, {1, 2}));
  v1::GemmOp accumulate = SmallGemm();
  *accumulate.mutable_c() = *accumulate.mutable_out() = sum.tensor();
  v1::GemmOp before = accumulate;
  before.set_backend("reference");

  Must(client().InjectFault(FirstGemm(), v1::FAULT_CRASH, 1));
  const std::vector<v1::Result> results = Must(client().Gemm({before, accumulate, accumulate}));
  EXPECT_EQ(results[1].backend(), GetParam().first_gemm);
  EXPECT_THAT(FloatsOf(Must(sum.Read())), ElementsAre(3 * 13, 3 * 16));
  EXPECT_EQ(Restarts(), 1);
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 0);
}

TEST_P(OnDevice, CallsInFlightOutliveAKilledWorker) {
  const auto weight = Must(client().Upload(SmallGemm().b()));
  v1::GemmOp op = SmallGemm();
  *op.mutable_b() = weight.tensor();
  const pid_t worker = WorkerPid();
  kill(worker, SIGSTOP);
  std::vector<std::future<std::string>> calls(4);
  for (auto& call : calls) call = std::async(std::launch::async, [&] { return Answerer(op); });
  EXPECT_TRUE(Eventually([&] { return Metric("kernelserve_calls_in_flight") == 4; }));
  kill(worker, SIGKILL);
  for (auto& call : calls) EXPECT_EQ(call.get(), GetParam().first_gemm);
  EXPECT_NE(WorkerPid(), worker);
  EXPECT_EQ(Metric("kernelserve_breaker_trips_total"), 0);
}

class OnImpatientDevice : public OnDevice {
  std::vector<std::string> Flags() const override {
    return {"--watchdog=2s", "--breaker_delay=100ms", "--breaker_max_delay=200ms"};
  }
};

TEST_P(OnImpatientDevice, TheWatchdogReplacesAStoppedWorker) {
  ASSERT_EQ(Answerer(SmallGemm()), GetParam().first_gemm);
  kill(WorkerPid(), SIGSTOP);
  EXPECT_EQ(Answerer(SmallGemm()), GetParam().first_gemm);
  EXPECT_EQ(Restarts(), 1);
  EXPECT_EQ(LogLinesWith("the watchdog ended it"), 1);
}

TEST_P(OnImpatientDevice, ABackendThatHangsTwiceIsTripped) {
  Must(client().InjectFault(FirstGemm(), v1::FAULT_HANG, 2));
  EXPECT_THAT(Answerer(SmallGemm()), testing::AnyOf(GetParam().second_gemm, GetParam().first_gemm));
  EXPECT_EQ(Restarts(), 2);
  EXPECT_EQ(BreakerMetric("kernelserve_breaker_trips_total", FirstGemm()), 1);
}

TEST_P(OnImpatientDevice, ABreakerClosesOnlyOnceItsSelfTestPasses) {
  Must(client().InjectFault(FirstGemm(), v1::FAULT_FAIL));
  EXPECT_EQ(Answerer(SmallGemm()), GetParam().second_gemm);
  EXPECT_TRUE(Eventually([&] { return Must(client().GetBreakers(FirstGemm()))[0].trips() >= 3; }));
  EXPECT_EQ(Answerer(SmallGemm()), GetParam().second_gemm);

  Must(client().InjectFault(FirstGemm(), v1::FAULT_CRASH, 1));
  EXPECT_TRUE(
      Eventually([&] { return BreakerMetric("kernelserve_breaker_state", FirstGemm()) == 0; }));
  EXPECT_EQ(Restarts(), 1);
  EXPECT_EQ(Answerer(SmallGemm()), GetParam().first_gemm);
  EXPECT_EQ(Calls("gemm", GetParam().first_gemm, "success"), 1) << "self-tests are not calls";
}

const auto kDevices =
    testing::Values(DeviceUnderTest{"cpu", "cpu", "reference", "cpu", "reference", "cpu"},
                    DeviceUnderTest{"cuda", "tiny", "cublaslt", "decode", "hopper", "fused", 3});
std::string KindOf(const testing::TestParamInfo<DeviceUnderTest>& info) { return info.param.kind; }

INSTANTIATE_TEST_SUITE_P(, OnDevice, kDevices, KindOf);
INSTANTIATE_TEST_SUITE_P(, OnImpatientDevice, kDevices, KindOf);

}  // namespace
}  // namespace kernelserve
