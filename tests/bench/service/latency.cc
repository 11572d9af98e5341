#include <atomic>
#include <future>
#include <thread>

#include "client/cpp/internal/connection.h"
#include "tests/bench/service/cuda_runtime.h"
#include "tests/bench/service/measurements.h"

namespace kernelserve::service_bench {
namespace {

void* LoadEmptyKernel(const std::string& device) {
  constexpr char kPtx[] =
      ".version 8.0\n.target sm_75\n.address_size 64\n.entry empty() { ret; }\n";
  constexpr void* kNone = nullptr;
  void* library = nullptr;
  void* kernel = nullptr;
  UseGpu(device);
  CallCuda("cudaLibraryLoadData", &library, &kPtx[0], kNone, kNone, 0U, kNone, kNone, 0U);
  CallCuda("cudaLibraryGetKernel", &kernel, library, "empty");
  return kernel;
}

void RunAndWait(void* kernel) {
  constexpr struct {
    unsigned x = 1, y = 1, z = 1;
  } kOne;
  constexpr void* kNone = nullptr;
  CallCuda("cudaLaunchKernel", kernel, kOne, kOne, kNone, size_t{0}, kNone);
  CallCuda("cudaStreamSynchronize", kNone);
}

// The least that a call could take, in microseconds: two threads pass a flag, and on a GPU one of
// them runs an empty kernel, and waits for that.
double TimeDoorbell(const Settings& settings) {
  constexpr int kMostCalls = 2000;
  std::atomic<bool> asked = false, ready = false, over = false;
  auto answering = std::async(std::launch::async, [&] {
    const std::shared_ptr<void> on_leaving(nullptr, [&](void*) { over = true; });
    void* const kernel = settings.on_gpu() ? LoadEmptyKernel(settings.device) : nullptr;
    for (ready = true; !over;) {
      if (!asked) continue;
      if (kernel != nullptr) RunAndWait(kernel);
      asked = false;
    }
  });
  while (!ready && !over) std::this_thread::yield();
  std::vector<double> times;
  // On a busy machine each pass of the flag can take a time slice.
  const Time end = Clock::now() + FromSeconds(settings.seconds);
  do {
    times.push_back(1e6 * SecondsFor([&] {
                      for (asked = true; asked && !over;) {
                      }
                    }));
  } while (times.size() < kMostCalls && Clock::now() < end);
  over = true;
  answering.get();
  return Median(times);
}

// Doubles one number, which travels in the call.
class TinyProgram {
 public:
  explicit TinyProgram(const client::Client& client)
      : program_(Must(client.CreateProgram({Doubling()}, inputs_, {"y"}))) {}

  void Run() const {
    const v1::Result result = Must(program_.Run(inputs_));
    if (client::ToVector<float>(client::AsBytes(result.outputs().at("y").data())).at(0) != 6)
      throw std::runtime_error("3 + 3 did not come out as 6");
  }

 private:
  static v1::Op Doubling() {
    v1::Op op;
    *op.mutable_add()->mutable_a() = *op.mutable_add()->mutable_b() = client::Named("x");
    *op.mutable_add()->mutable_out() = client::Named("y");
    return op;
  }

  const client::TensorsByName inputs_ = {
      {"x", client::InlineTensor(v1::DTYPE_FLOAT32, {1}, client::AsBytes(std::vector{3.0F}))}};
  client::Program program_;
};

}  // namespace

// The kinds of call take turns, so that all meet the same conditions. A turn has several calls,
// since a slow call leaves threads deeper asleep, and so would slow a quick one that came next.
std::vector<Row> MeasureRoundTrip(const Rig& rig) {
  constexpr int kCallsInTurn = 20;
  // None sets a deadline, which over gRPC would cost it a timer at each end.
  const auto connect = [&](const client::Options& options) {
    return Must(client::Client::Connect(rig.server().address(), options));
  };
  const client::Options over_grpc{.transport = client::Transport::kInline};
  const TinyGemm gemm(connect({})), sleeping_gemm(connect({.spin = false}));
  const TinyGemm remote_gemm(connect(over_grpc));
  const TinyProgram program(connect({}));
  const auto connection = Must(client::Connection::Open(rig.server().address(), over_grpc));
  std::vector<double> tiny, stored, sleeping, remote, empty;
  const auto take_turn = [](std::vector<double>& times, absl::FunctionRef<void()> call) {
    for (int i = 0; i < kCallsInTurn; ++i) times.push_back(SecondsFor(call) * 1e6);
  };
  const Time end = Clock::now() + FromSeconds(rig.settings().seconds);
  do {
    take_turn(tiny, [&] { gemm.Run(); });
    take_turn(stored, [&] { program.Run(); });
    take_turn(sleeping, [&] { sleeping_gemm.Run(); });
    take_turn(remote, [&] { remote_gemm.Run(); });
    take_turn(empty,
              [&] { Must(connection->Call(&v1::Kernels::Stub::Execute, v1::ExecuteRequest())); });
  } while (Clock::now() < end);
  for (const TinyGemm* one : {&gemm, &sleeping_gemm, &remote_gemm}) one->CheckAnswer();
  const double doorbell = TimeDoorbell(rig.settings());
  constexpr char kDoorbell[] = "a doorbell in shared memory";
  return {{"Round trip of a tiny op on resident tensors", "us", Median(tiny), kDoorbell, doorbell},
          {"Round trip of a tiny stored program", "us", Median(stored), kDoorbell, doorbell},
          {"The op from a client that does not spin", "us", Median(sleeping), kDoorbell, doorbell},
          {"The op over gRPC", "us", Median(remote), "a gRPC call with no ops", Median(empty)}};
}

}  // namespace kernelserve::service_bench
