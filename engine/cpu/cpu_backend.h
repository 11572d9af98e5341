#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "engine/chain/backend.h"
#include "kernels/cpu/append_kv.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_backward.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/grouped_gemm.h"
#include "kernels/cpu/merge_attention.h"
#include "kernels/cpu/sample.h"
#include "kernels/cpu/step_ops.h"

namespace kernelserve {

// Threads and SIMD. It accepts every valid op.
template <typename OpType>
class CpuBackend final : public Backend<OpType> {
 public:
  // `pool` outlives this.
  CpuBackend(ThreadPool& pool, absl::string_view op_name) : Backend<OpType>(op_name), pool_(pool) {}

  absl::string_view name() const override { return "cpu"; }
  Place place() const override { return Place::kHost; }

 private:
  static constexpr bool kNeedsWorkspace =
      requires(OpType op, ThreadPool& pool) { CpuWorkspaceBytes(op.Params(), pool); };

  int64_t WorkspaceFor(const OpType& op) const override {
    if constexpr (kNeedsWorkspace) return CpuWorkspaceBytes(op.Params(), pool_);
    return 0;
  }

  absl::Status RunOp(const OpType& op, const RunContext& context) override {
    if constexpr (std::is_same_v<OpType, Sample>) {
      const std::vector<SampleRow> rows = op.Rows();
      RunOnCpu(op.Params(rows.data(), context.errors), pool_, context.workspace);
    } else if constexpr (std::is_same_v<OpType, Gemm> || std::is_same_v<OpType, MergeAttention>) {
      RunOnCpu(op.Params(), pool_, context.workspace);
    } else if constexpr (kNeedsWorkspace) {
      RunOnCpu(op.Params(), pool_, context.workspace, *context.errors);
    } else {
      RunOnCpu(op.Params(), pool_, *context.errors);
    }
    return absl::OkStatus();
  }

  ThreadPool& pool_;
};

}  // namespace kernelserve
