#include "engine/cuda/sequence_backends.h"

#include <algorithm>
#include <string_view>

#include "engine/core/status.h"
#include "engine/cuda/device/cuda_util.h"
#include "engine/cuda/host/call_backend.h"
#include "engine/ops/sequence/sequence.h"
#include "kernels/common/workspace_allocator.h"
#include "kernels/cuda/sequence/launch.h"

namespace kernelserve {
namespace {

using host::Call;
using host::ConvolutionOf;
using host::ScanOf;

Verdict CheckFloats(const Call& call, const CheckContext& /*context*/) {
  for (const Operand& operand : Operands(call)) {
    const DType dtype = operand.tensor->dtype;
    if (!operand.is_index && operand.name != "has_initial_state" && !IsFloat(dtype))
      return Unsuited("needs float32, float16 or bfloat16, got ", Name(dtype));
  }
  return Accept();
}

template <auto kCheckMore>
Verdict CheckFloatsAnd(const Call& call, const CheckContext& context) {
  const Verdict verdict = CheckFloats(call, context);
  return verdict.accepted() ? kCheckMore(call, context) : verdict;
}

// The start of a sequence op's workspace.
struct CheckScratch {
  CheckScratch(const Sequences& sequences, void* workspace) {
    WorkspaceAllocator allocator(workspace);
    refused = allocator.Take<int>(sequences.NeedsCheck() ? 1 : 0);
    owners = allocator.Take<int>(sequences.state_indices.present() ? sequences.state_rows : 0);
    bytes = allocator.bytes();
  }

  int *refused, *owners;
  int64_t bytes;
};

TokenTensors OutputsOf(const ConvolutionParams& p) {
  return {{{p.out, 1, p.channels}, {p.dx, 1, p.channels}}};
}

TokenTensors OutputsOf(const ScanParams& p) {
  if (p.out.present()) return {{{p.out, p.heads, p.lines}}};
  return {{{p.dq, p.groups, p.keys},
           {p.dk, p.groups, p.keys},
           {p.dv, p.heads, p.lines},
           {p.dz, p.heads, p.lines},
           {p.dgate, p.heads, 1},
           {p.dbeta, p.heads, 1}}};
}

constexpr auto kNoBytes = [](const auto& /*params*/) { return int64_t{0}; };

// A backend that checks the offsets and state indices, and then launches its kernels.
template <auto kParamsOf, auto kLaunch, auto kBytes = kNoBytes>
constexpr CallKernel AfterCheck(const char* op, const char* backend,
                                decltype(CallKernel::check) check) {
  return {.op = op,
          .backend = backend,
          .speed = std::string_view(backend) == "generic" ? Speed::kGeneric : Speed::kTuned,
          .check = check,
          .workspace =
              [](const Call& call) {
                const auto p = kParamsOf(call);
                return CheckScratch(p.sequences, nullptr).bytes + kBytes(p);
              },
          .run = [](const Call& call, const CallContext& context) -> absl::Status {
            const auto p = kParamsOf(call);
            const CheckScratch scratch(p.sequences, context.workspace);
            if (p.sequences.NeedsCheck()) {
              KS_RETURN_IF_ERROR(
                  ToStatus(LaunchSequenceCheck(p.sequences, OutputsOf(p), scratch.refused,
                                               scratch.owners, context.errors, context.stream)));
            }
            return ToStatus(
                kLaunch(p, {scratch.refused, static_cast<char*>(context.workspace) + scratch.bytes,
                            context.stream}));
          }};
}

Verdict CheckVectorConvolution(const Call& call, const CheckContext& /*context*/) {
  if (FitsVectorConvolution(ConvolutionOf(call))) return Accept();
  return Decline("needs up to 4 taps, channels in aligned runs of 8, and a state in x's dtype");
}

// So few tokens that moving the states is most of the work, however they are shared out.
Verdict CheckStep(const Call& call, const CheckContext& context) {
  constexpr int kDraftTokens = 4, kSpareTokens = 16;
  const Sequences sequences = ScanOf(call).sequences;
  const int most = sequences.packed() ? sequences.count + kSpareTokens : kDraftTokens;
  if (context.pinned || sequences.tokens <= most) return Accept();
  return Unsuited("is for up to ", most, " tokens, got ", sequences.tokens);
}

Verdict CheckPipelined(const Call& call, const CheckContext& /*context*/) {
  if (FitsPipelinedScan(ScanOf(call))) return Accept();
  return Decline("needs a state of up to 16, and dt and z in x's dtype");
}

Verdict CheckChunked(const Call& call, const CheckContext& context) {
  const ScanParams p = ScanOf(call);
  const bool is_backward = p.dout.present();
  const int shared_bytes = is_backward ? ChunkedBackwardSharedBytes(p) : ChunkedScanSharedBytes(p);
  if (context.device.sm < 80) return Unsuited("needs sm_80, got sm_", context.device.sm);
  if (shared_bytes > context.device.shared_memory_per_block)
    return Unsuited("needs ", shared_bytes, " bytes of shared memory for a block");
  if (p.v.dtype == DType::kFloat32) return Unsuited("needs float16 or bfloat16, got float32");
  if (is_backward && p.z.present()) return Decline("has no gradient for z");
  if (FitsChunkedScan(p)) return Accept();
  return Decline("needs values and up to 128 keys in one dtype, and in aligned runs of 8");
}

constexpr CallKernel Step(const char* op) {
  return AfterCheck<ScanOf, LaunchStepScan>(op, "step", CheckFloatsAnd<CheckStep>);
}
constexpr CallKernel Recurrent(const char* op) {
  return AfterCheck<ScanOf, LaunchRecurrentScan>(op, "generic", CheckFloats);
}
constexpr CallKernel RecurrentBackward(const char* op) {
  return AfterCheck<ScanOf, LaunchRecurrentBackward, RecurrentBackwardBytes>(op, "generic",
                                                                             CheckFloats);
}
constexpr CallKernel Chunked(const char* op) {
  return AfterCheck<ScanOf, LaunchChunkedScan, ChunkedScanBytes>(op, "chunked",
                                                                 CheckFloatsAnd<CheckChunked>);
}
constexpr CallKernel ChunkedBackward(const char* op) {
  return AfterCheck<ScanOf, LaunchChunkedBackward, ChunkedBackwardBytes>(
      op, "chunked", CheckFloatsAnd<CheckChunked>);
}

bool HasSinkhorn(const Call& call) {
  return call.has("phi") || !(call.has("pre") || call.has("y"));
}

Verdict CheckStreams(const Call& call, const CheckContext& /*context*/) {
  if (!HasSinkhorn(call) || host::SinkhornOf(call).size <= kMostSinkhornSize) return Accept();
  return Decline("needs up to ", kMostSinkhornSize, " streams");
}

Verdict CheckVectorStreams(const Call& call, const CheckContext& /*context*/) {
  if (std::ranges::all_of(host::StreamStepsOf(call).mixes, FitsVectorMix)) return Accept();
  return Decline("needs up to 4 streams of one dtype, in aligned runs of 8");
}

int64_t StreamBytes(const Call& call) {
  int64_t bytes = call.has("phi") ? StreamGateBytes(host::StreamGatesOf(call)) : 0;
  for (const StreamDotParams& dots : host::StreamStepsOf(call).dots)
    bytes = std::max(bytes, StreamDotBytes(dots));
  return bytes;
}

template <bool kTuned>
absl::Status RunStreams(const Call& call, const CallContext& context) {
  if (call.has("phi")) {
    KS_RETURN_IF_ERROR(ToStatus(LaunchStreamGates(host::StreamGatesOf(call),
                                                  kTuned && context.device.info().sm >= 80,
                                                  context.workspace, context.stream)));
  }
  const host::StreamSteps steps = host::StreamStepsOf(call);
  for (const MixParams& mix : steps.mixes)
    KS_RETURN_IF_ERROR(ToStatus((kTuned ? LaunchVectorMix : LaunchMix)(mix, context.stream)));
  for (const StreamDotParams& dots : steps.dots)
    KS_RETURN_IF_ERROR(ToStatus(LaunchStreamDots(dots, context.workspace, context.stream)));
  return absl::OkStatus();
}

constexpr CallKernel VectorStreams(const char* op) {
  return {op,          "fused",         Speed::kTuned, CheckFloatsAnd<CheckVectorStreams>,
          StreamBytes, RunStreams<true>};
}
constexpr CallKernel Streams(const char* op) {
  return {op,          "generic",        Speed::kGeneric, CheckFloatsAnd<CheckStreams>,
          StreamBytes, RunStreams<false>};
}

constexpr CallKernel Sinkhorn(const char* op) {
  return {.op = op,
          .check = CheckFloatsAnd<CheckStreams>,
          .workspace = [](const Call& call) { return SinkhornBytes(host::SinkhornOf(call)); },
          .run =
              [](const Call& call, const CallContext& context) {
                return ToStatus(
                    LaunchSinkhorn(host::SinkhornOf(call), context.workspace, context.stream));
              }};
}

constexpr CallKernel kKernels[] = {
    AfterCheck<ConvolutionOf, LaunchVectorConvolution>("causal_conv1d", "fused",
                                                       CheckFloatsAnd<CheckVectorConvolution>),
    AfterCheck<ConvolutionOf, LaunchConvolution>("causal_conv1d", "generic", CheckFloats),
    AfterCheck<ConvolutionOf, LaunchConvolutionBackward, ConvolutionBackwardBytes>(
        "causal_conv1d_backward", "generic", CheckFloats),

    Step("selective_scan"),
    AfterCheck<ScanOf, LaunchPipelinedScan>("selective_scan", "pipelined",
                                            CheckFloatsAnd<CheckPipelined>),
    Recurrent("selective_scan"),
    RecurrentBackward("selective_scan_backward"),

    Step("ssd_scan"),
    Chunked("ssd_scan"),
    Recurrent("ssd_scan"),
    ChunkedBackward("ssd_scan_backward"),
    RecurrentBackward("ssd_scan_backward"),

    Step("gated_delta_rule"),
    Chunked("gated_delta_rule"),
    Recurrent("gated_delta_rule"),
    ChunkedBackward("gated_delta_rule_backward"),
    RecurrentBackward("gated_delta_rule_backward"),

    Sinkhorn("sinkhorn"),
    Sinkhorn("sinkhorn_backward"),
    VectorStreams("stream_aggregate"),
    Streams("stream_aggregate"),
    VectorStreams("stream_aggregate_backward"),
    Streams("stream_aggregate_backward"),
    VectorStreams("stream_mix"),
    Streams("stream_mix"),
    VectorStreams("stream_mix_backward"),
    Streams("stream_mix_backward"),
    VectorStreams("hyper_connection"),
    Streams("hyper_connection"),
};

}  // namespace

void AddSequenceBackends(const CudaDevice& device, BackendList& list) {
  AddCallKernels(kKernels, device, list);
}

}  // namespace kernelserve
