// Our own split-KV attention kernel, for short queries.
#include "engine/cuda/attention/decode_attention.h"

#include <algorithm>
#include <cstdint>

#include "engine/cuda/attention/hopper_attention.h"
#include "engine/cuda/attention/tensor_core_checks.h"
#include "engine/cuda/attention/workspace.h"
#include "engine/cuda/backends.h"
#include "engine/cuda/device/cuda_util.h"
#include "kernels/cuda/attention/decode/launch.h"
#include "kernels/cuda/attention/decode/schedule.h"
#include "kernels/cuda/attention/sm90/mla/launch.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

using decode::kMostQueries;

// The kernel is right for any length, but the backends after it are faster for long queries.
Verdict CheckQueriesAreShort(const Attention& op, const AttentionParams& p,
                             const DeviceInfo& device) {
  constexpr int kShortestPrompt = 64;
  if (std::max(p.head_dim, p.value_dim) > kFlashMaxHeadDim) return Accept();  // They decline these.
  const bool packed = p.cu_seqlens_q.present();
  if (p.batch_invariant && (packed || p.seqused_q.present())) {
    return Unsuited("takes ragged batch-invariant queries only when pinned, since other sequences ",
                    "would decide whether it answers");
  }
  const int queries = packed ? CeilDiv(p.q_len, std::max(p.batch, 1)) : p.q_len;
  if (queries > kMostQueries)
    return Unsuited("is for up to ", kMostQueries, " queries a sequence unless pinned, got ",
                    queries);
  if (packed && p.q_len - p.batch >= kShortestPrompt && HopperTakes(op, device).accepted())
    return Unsuited("leaves a batch that may hold a prompt to hopper, unless pinned");
  return Accept();
}

Verdict CheckLimits(const Attention& op, const AttentionParams& p) {
  if (IsQuantized(op.q.dtype))
    return Decline("needs q in float16 or bfloat16, got ", Name(op.q.dtype));
  if (p.value_dim > kDecodeMaxValueDim)
    return Decline("needs a value size up to ", kDecodeMaxValueDim, ", got ", p.value_dim);
  if (IsQuantized(op.k.dtype) && (p.head_dim % 16 != 0 || p.value_dim % 16 != 0)) {
    return Decline("needs quantised head sizes that are multiples of 16, got ", p.head_dim, " and ",
                   p.value_dim);
  }
  if (p.block_mask.present()) return Decline("takes no block_mask");
  if (p.prefix_lens.present() && (p.reach.left != Reach::kUnbounded || p.chunk != 0))
    return Decline("takes no prefix_lens beside a window's left side or chunks");
  if (const int channels = std::max(p.head_dim, p.value_dim);
      p.HasPerScoreOptions() && channels > kDecodeMaxHeadDimWithOptions) {
    return Decline("needs head sizes up to ", kDecodeMaxHeadDimWithOptions,
                   " with a mask, a bias, ALiBi or dropout, got ", channels);
  }
  const int64_t rows = int64_t{p.q_len} * p.q_heads;
  if (rows > kDecodeMaxRows) return Decline("needs at most 2^30 rows of q, got ", rows);
  return Accept();
}

// Whether Hopper's kernel for latent heads takes the op, provided that v lies in k.
bool SuitsLatentKernel(const Attention& op, const AttentionParams& p, const DeviceInfo& device) {
  return p.head_dim == mla::kHeadDim && p.value_dim == mla::kValueDim && p.k.dtype == p.q.dtype &&
         p.k.run_shift == HeadsView::kOneRun && p.paging.page_size % mla::kBandRows == 0 &&
         !p.HasScoreOptions() && !p.batch_invariant && p.scale >= kMlaMinScale &&
         mla::LongestLine(p) < mla::kMostUnits &&
         FirstRefusal({CheckHopper(device), CheckTensorMap("q", op.q), CheckTensorMap("k", op.k)})
             .accepted();
}

class DecodeAttention final : public CudaBackend<Attention> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "decode"; }

 private:
  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    if (!context.pinned) {
      if (Verdict verdict = CheckQueriesAreShort(op, op.Params(), context.device);
          !verdict.accepted())
        return verdict;
    }
    return DecodeTakes(op, context.device);
  }

  int64_t WorkspaceFor(const Attention& op) const override {
    const AttentionParams p = op.Params();
    const int multiprocessors = launch_context().multiprocessors;
    // Where v will lie is not known until the op is placed.
    return std::max(
        PlanBytes(op) + DecodeWorkspaceBytes(p, NeedsPlan(op), multiprocessors),
        SuitsLatentKernel(op, p, device().info()) ? MlaWorkspaceBytes(p, multiprocessors) : 0);
  }

  absl::Status RunOp(const Attention& op, const RunContext& context) override {
    const AttentionParams p = op.Params();
    if (decode::ValuesAreKeys(p) && SuitsLatentKernel(op, p, device().info()))
      return ToStatus(LaunchMlaAttention(p, context.workspace, context.errors, launch_context()));
    const Sequence* planned = nullptr;
    if (NeedsPlan(op)) {
      KS_ASSIGN_OR_RETURN(planned, PlanSequences(p, context, stream()));
    }
    std::byte* const rest = static_cast<std::byte*>(context.workspace) + PlanBytes(op);
    return ToStatus(LaunchDecodeAttention(p, planned, rest, context.errors, launch_context()));
  }

  // The kernel cannot tell by itself whether a mask hides all of a page that does not exist, and a
  // plan spares it the keys that a padding mask hides.
  static bool NeedsPlan(const Attention& op) {
    return op.mask.present() && (op.block_table.present() || HasMaskOfKeys(op.Params()));
  }
  static int64_t PlanBytes(const Attention& op) { return NeedsPlan(op) ? SequenceBytes(op) : 0; }
};

}  // namespace

Verdict DecodeTakes(const Attention& op, const DeviceInfo& device) {
  const AttentionParams p = op.Params();
  return FirstRefusal({CheckTensorCores(op, device, kDecodeMaxHeadDim), CheckLimits(op, p),
                       CheckScaleAndSoftcap(p), CheckRows("k", op.k, 16),
                       CheckRows("v", op.v, 16)});
}

std::unique_ptr<AnyBackend> MakeDecodeAttention(const CudaDevice& device) {
  return std::make_unique<DecodeAttention>(device);
}

}  // namespace kernelserve
