// What is particular to the CPU. Its answers are checked in tests/conformance.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <vector>

#include "engine/chain/engine.h"
#include "engine/cpu/cpu_platform.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/engine/test_ops.h"

namespace kernelserve {
namespace {

AnyBackend& CpuBackendFor(const Platform& platform, const Op& op) {
  return **std::ranges::find(platform.backends, Name(op), &AnyBackend::op_name);
}

// Each is large enough for several threads, and has a tail on every axis.
std::vector<Op> ThreadedOps() {
  Attention attention = SmallAttention();
  attention.q = Floats({1, 150, 3, 40});
  attention.k = Floats({1, 210, 3, 40});
  attention.v = Floats({1, 210, 3, 70});
  Gemm gemm = SmallGemm();
  gemm.a = Floats({200, 140});
  gemm.b = Floats({140, 270});
  Sample sample = SmallSample();
  sample.logits = Floats({40, 9000});
  sample.top_k = {20};
  sample.top_p = {0.9F};
  return {attention, gemm, sample};
}

// Runs the op with guard bytes after its workspace, and returns the first output's bytes.
std::string RunGuarded(const Op& like, int threads) {
  constexpr int64_t kGuardBytes = 4096;
  const Platform platform = OpenCpuPlatform(0, threads);
  const ScratchOp scratch = WithData(like);
  AnyBackend& backend = CpuBackendFor(platform, like);
  const int64_t bytes = backend.WorkspaceBytes(scratch.op());
  const Memory workspace = AllocateHost(bytes + kGuardBytes).value();
  std::fill_n(workspace.get(), bytes + kGuardBytes, std::byte{0xFF});
  ErrorRecord errors;
  EXPECT_EQ(backend.Run(scratch.op(), {workspace.get(), &errors}), absl::OkStatus());
  EXPECT_EQ(
      std::count(workspace.get() + bytes, workspace.get() + bytes + kGuardBytes, std::byte{0xFF}),
      kGuardBytes);
  const Tensor& output = *Operands(scratch.op()).back().tensor;
  return {static_cast<const char*>(output.data), static_cast<size_t>(output.bytes())};
}

TEST(CpuBackendTest, ThreadsStayInTheWorkspaceAndChangeNoBit) {
  for (const Op& op : ThreadedOps())
    EXPECT_TRUE(RunGuarded(op, 1) == RunGuarded(op, 4)) << Name(op);
}

TEST(CpuBackendTest, ScratchDoesNotGrowWithTheOp) {
  const Platform platform = OpenCpuPlatform(0, 2);
  const Tensor tokens = Floats({1, 1 << 20, 8, 128});
  const Tensor matrix = Floats({1 << 16, 1 << 16});
  const auto workspace_bytes = [&](const Op& op) {
    return CpuBackendFor(platform, op).WorkspaceBytes(WithOutputs(op));
  };
  Attention attention = SmallAttention();
  attention.q = attention.k = attention.v = tokens;
  Gemm gemm = SmallGemm();
  gemm.a = gemm.b = matrix;
  Sample sample = SmallSample();
  sample.logits = matrix;
  EXPECT_LT(workspace_bytes(attention), 1 << 20);
  Gemm smaller = gemm;
  smaller.a = smaller.b = Floats({1 << 12, 1 << 12});
  EXPECT_EQ(workspace_bytes(gemm), workspace_bytes(smaller));
  EXPECT_LE(workspace_bytes(gemm), 1 << 20);
  EXPECT_LT(workspace_bytes(sample), 1 << 20);
}

TEST(CpuPlatformTest, ReferenceTakesLargeWorkOnlyWhenPinned) {
  const auto table = std::make_unique<DeviceTable>();
  const std::unique_ptr<Engine> engine = Engine::Create(OpenCpuPlatform(0, 1), *table).value();
  const Op large = WithOutputs(Gemm{.a = Floats({2048, 2048}), .b = Floats({2048, 2048})});
  EXPECT_EQ(engine->Explain(large).backend, "cpu");
  table->Find(Gemm::kName, "cpu")->enabled = false;
  EXPECT_EQ(engine->Explain(WithOutputs(SmallGemm())).backend, "reference");
  EXPECT_EQ(engine->Explain(large).backend, "");
  EXPECT_EQ(engine->Explain(large, {.backend = "reference"}).backend, "reference");
}

TEST(CpuPlatformTest, NamesItsIndexAndThreads) {
  const Platform platform = OpenCpuPlatform(2, 3);
  EXPECT_EQ(platform.device->info().name, "cpu:2");
  EXPECT_THAT(platform.device->info().description, testing::HasSubstr(", 3 threads, "));
}

TEST(CpuPlatformDeathTest, ACrashKillsTheProcess) {
  EXPECT_EXIT(OpenCpuPlatform(0, 1).device->Crash().IgnoreError(), testing::KilledBySignal(SIGKILL),
              "");
}

TEST(ThreadPoolTest, RunsEachTaskOnceOnAThreadOfItsOwn) {
  ThreadPool pool(4);
  for (int round = 0; round < 200; ++round) {
    const int threads = round % 4 + 1;
    std::vector<std::atomic<int>> runs(static_cast<size_t>(round) * 17);
    std::vector<std::atomic<bool>> busy(threads);
    std::atomic<int> clashes = 0;
    pool.Run(std::ssize(runs), threads, [&](int64_t index, int thread) {
      if (busy.at(thread).exchange(true)) ++clashes;
      ++runs[index];
      busy[thread] = false;
    });
    ASSERT_EQ(clashes, 0);
    ASSERT_EQ(std::count(runs.begin(), runs.end(), 1), std::ssize(runs));
  }
}

TEST(ThreadPoolTest, SmallWorkWakesNobody) {
  const ThreadPool pool(4);
  EXPECT_EQ(pool.ThreadsFor(100, 1e5), 1);
  EXPECT_EQ(pool.ThreadsFor(2, 1e12), 2);
  EXPECT_EQ(pool.ThreadsFor(100, 1e12), 4);
}

}  // namespace
}  // namespace kernelserve
