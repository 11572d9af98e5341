// What a backend sees of host tensors that a client can still write to.
#include <array>
#include <functional>

#include "engine/core/host_tensor.h"
#include "engine/cpu/cpu_platform.h"
#include "engine/execution/runner.h"
#include "engine/ops/reference.h"
#include "tests/engine/test_ops.h"

namespace kernelserve {
namespace {

class WatchingBackend final : public Backend<Attention> {
 public:
  absl::string_view name() const override { return "watching"; }
  Place place() const override { return Place::kHost; }

  std::function<void(const Attention&)> watch;

 private:
  absl::Status RunOp(const Attention& op, const RunContext& /*context*/) override {
    watch(op);
    return absl::OkStatus();
  }
};

TEST(StagingTest, AHostIndexTensorCannotChangeUnderABackend) {
  Attention like = SmallAttention();
  like.seqused_q = like.seqused_kv = like.prefix_lens = Tensor::Dense(DType::kInt32, {2});
  like.block_table = Tensor::Dense(DType::kInt32, {2, 1});
  const ScratchOp scratch = WithData(like);
  const auto& clients = Get<Attention>(scratch.op());

  int runs = 0;
  WatchingBackend backend;
  backend.watch = [&](const Attention& seen) {
    ++runs;
    for (const Tensor* indices :
         {&clients.seqused_q, &clients.seqused_kv, &clients.prefix_lens, &clients.block_table})
      Fill(*indices, -1);
    EXPECT_EQ(CheckIndexValues(seen), absl::OkStatus());
    EXPECT_EQ(seen.seqused_kv.Load(1), 7);
    EXPECT_EQ(seen.k.data, clients.k.data) << "only index tensors are worth a copy";
  };
  const Platform platform = OpenCpuPlatform(0, 1);
  RunNote note;
  Runner runner(*platform.device, note, 1 << 20);
  EXPECT_EQ(runner.Run(backend, scratch.op()).status, absl::OkStatus());
  EXPECT_EQ(runs, 1);
}

TEST(StagingTest, EveryInt32InputOfTheAttentionOpsIsAnIndex) {
  std::array<Op, 3> ops = {Attention(), AttentionBackward(), AppendKv()};
  for (Op& op : ops) {
    for (const Operand& operand : OperandSlots(op)) {
      const bool holds_indices = absl::StrContains(operand.name, "seq") ||
                                 operand.name == "prefix_lens" || operand.name == "block_table" ||
                                 operand.name == "kv_start";
      EXPECT_EQ(operand.is_index, holds_indices) << Name(op) << "." << operand.name;
    }
  }
}

}  // namespace
}  // namespace kernelserve
