// Our own attention kernel on TMA and wgmma.
#include "engine/cuda/attention/hopper_attention.h"

#include <cstdint>

#include "engine/core/status.h"
#include "engine/cuda/attention/decode_attention.h"
#include "engine/cuda/attention/tensor_core_checks.h"
#include "engine/cuda/backends.h"
#include "engine/cuda/device/cuda_util.h"
#include "kernels/cuda/attention/decode/launch.h"
#include "kernels/cuda/attention/sm90/launch.h"

namespace kernelserve {
namespace {

Verdict CheckFloat8Queries(const Attention& op, const AttentionParams& p) {
  if (!IsQuantized(op.q.dtype)) return Accept();
  if (op.q.dtype != DType::kFloat8E4M3 || op.k.dtype != op.q.dtype) {
    return Decline("needs q in 16 bits, or q, k and v all in float8_e4m3fn, got ", Name(op.q.dtype),
                   " and ", Name(op.k.dtype));
  }
  if (p.paging.present()) return Decline("takes no pages with q in float8");
  if (hopper::HasRareOptions(p))
    return Decline("takes no mask, bias, ALiBi, prefix, chunk, dropout or stats with q in float8");
  const int channels = std::max(p.head_dim, p.value_dim);
  if (channels <= kHopperMaxFloat8HeadDim) return Accept();
  return Decline("needs float8 head sizes up to ", kHopperMaxFloat8HeadDim, ", got ", channels);
}

Verdict CheckKeys(absl::string_view name, const Tensor& tensor, const AttentionParams& p) {
  return hopper::NeedsGathering(p) && tensor.elements() > 0 ? Accept()
                                                            : CheckTensorMap(name, tensor);
}

Verdict CheckOptions(const Attention& op, const AttentionParams& p) {
  // A view can repeat a few bytes over every score, and memory must stay linear.
  constexpr double kBitsAlwaysAllowed = 64 << 20;
  if (p.kv_len == 0) return Decline("needs at least one key");
  if (p.bias.present() && p.bias.key_stride != 1)
    return Decline("needs a bias that is contiguous along the keys, got strides ",
                   ToString(op.bias.strides));
  if (p.bias.present() && p.bias.dtype != DType::kFloat32 && p.bias.dtype != p.q.dtype)
    return Decline("needs a bias in float32 or in q's dtype, got ", Name(p.bias.dtype));
  if (p.mask.present() &&
      hopper::MaskBits::Of(p).bytes() >
          std::max(kBitsAlwaysAllowed, static_cast<double>(op.mask.Extent().size())))
    return Decline("takes no mask that is far larger than the memory it views");
  if (p.block_mask.present() &&
      (p.block_queries % kHopperBlockMultiple != 0 || p.block_keys % kHopperBlockMultiple != 0)) {
    return Decline("needs block sizes that are multiples of ", kHopperBlockMultiple, ", got ",
                   p.block_queries, " and ", p.block_keys);
  }
  return CheckFastSoftcap(p);
}

class HopperAttention final : public CudaBackend<Attention> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "hopper"; }

 private:
  struct Workspace {
    hopper::Plan plan;
    hopper::Scratch scratch;
    void* for_decode = nullptr;
    int64_t bytes = 0;
  };

  Workspace LayOut(const Attention& op, const AttentionParams& p, void* memory) const {
    const int multiprocessors = launch_context().multiprocessors;
    WorkspaceAllocator allocator(memory);
    Workspace w{hopper::MakePlan(p, DecodeTakes(op, device().info()).accepted(), multiprocessors)};
    w.scratch = hopper::Scratch::Take(p, w.plan, allocator);
    if (w.plan.shares)
      w.for_decode =
          allocator.Take<char>(DecodeWorkspaceBytes(p, /*is_planned=*/true, multiprocessors));
    w.bytes = allocator.bytes();
    return w;
  }

  Verdict CheckOp(const Attention& op, const CheckContext& context) const override {
    return HopperTakes(op, context.device);
  }

  int64_t WorkspaceFor(const Attention& op) const override {
    return op.out.elements() == 0 ? 0 : LayOut(op, op.Params(), nullptr).bytes;
  }

  absl::Status RunOp(const Attention& op, const RunContext& context) override {
    const AttentionParams p = op.Params();
    const Workspace w = LayOut(op, p, context.workspace);
    KS_RETURN_IF_ERROR(
        ToStatus(LaunchHopperAttention(p, w.plan, w.scratch, context.errors, launch_context())));
    if (!w.plan.shares) return absl::OkStatus();
    return ToStatus(LaunchDecodeAttention(p, w.scratch.decoded, w.for_decode, context.errors,
                                          launch_context()));
  }
};

}  // namespace

Verdict HopperTakes(const Attention& op, const DeviceInfo& device) {
  constexpr int64_t kMostGatheredBytes = int64_t{2} << 30;
  if (Verdict verdict = CheckHopper(device); !verdict.accepted()) return verdict;
  const AttentionParams p = op.Params();
  Verdict verdict =
      FirstRefusal({CheckTensorCores(op, device, kHopperMaxHeadDim), CheckFloat8Queries(op, p),
                    CheckOptions(op, p), CheckScaleAndSoftcap(p), CheckTensorMap("q", op.q),
                    CheckKeys("k", op.k, p), CheckKeys("v", op.v, p),
                    CheckTileCount(p, p.q_len, kHopperFewestTileRows)});
  if (!verdict.accepted() || !hopper::NeedsGathering(p)) return verdict;
  const int64_t rows =
      hopper::RowsToGather(p, !p.batch_invariant && DecodeTakes(op, device).accepted());
  if (rows <= kMostGatheredBytes / (int64_t{2} * p.kv_heads * (p.head_dim + p.value_dim)))
    return Accept();
  return Decline("would need over 2 GiB for a 16-bit copy of ", rows, " keys and values");
}

std::unique_ptr<AnyBackend> MakeHopperAttention(const CudaDevice& device) {
  return std::make_unique<HopperAttention>(device);
}

}  // namespace kernelserve
