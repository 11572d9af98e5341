// causal_conv1d. A thread takes a chunk of one sequence's tokens, and one channel or eight.
//
// A chunk is no shorter than the state, so only a sequence's first chunk reads that. Its thread
// also writes the new state, and no other has to wait for it.
#include "kernels/cuda/sequence/common.cuh"

namespace kernelserve {
namespace sequence {
namespace {

constexpr int kChunk = 32, kThreads = 128;
constexpr int kVector = EightElements::kWidth, kVectorTaps = 4;

KS_HOST_DEVICE int ChunkSize(const ConvolutionParams& p) {
  return p.width > kChunk ? p.width : kChunk;
}

int64_t BlocksFor(const ConvolutionParams& p, int channels_in_thread) {
  return p.sequences.Slots(ChunkSize(p)) * CeilDiv(p.channels, kThreads * channels_in_thread);
}

// A thread's share. Tokens count from the sequence's start, and the state's are negative.
struct Share {
  __device__ __forceinline__ Share(const ConvolutionParams& params, int channels_in_thread)
      : p(params) {
    const int blocks_in_slot = CeilDiv(p.channels, kThreads * channels_in_thread);
    chunk = p.sequences.ChunkIn(blockIdx.x / blocks_in_slot, ChunkSize(p));
    channel = (blockIdx.x % blocks_in_slot * kThreads + threadIdx.x) * channels_in_thread;
    if (empty()) return;
    start = p.sequences.Start(chunk.sequence);
    length = p.sequences.Length(chunk.sequence);
    if (!p.state.present() || chunk.first > 0) return;
    state_row = p.sequences.StateRow(chunk.sequence);
    continues = p.sequences.Continues(chunk.sequence);
  }

  __device__ __forceinline__ bool empty() const { return chunk.size == 0 || channel >= p.channels; }
  __device__ __forceinline__ int end() const { return chunk.first + chunk.size; }
  __device__ __forceinline__ bool writes_state() const { return state_row >= 0; }

  __device__ __forceinline__ int64_t At(const HeadsView& view, int t) const {
    return view.Offset(chunk.sequence, 0, start + t) + channel * view.channel_stride;
  }
  __device__ __forceinline__ int64_t StateAt(int t) const {
    return p.state.Offset(state_row, 0, p.width - 1 + t) + channel * p.state.channel_stride;
  }

  __device__ __forceinline__ float Input(int t) const {
    return t >= 0 ? Load(p.x, At(p.x, t)) : continues ? Load(p.state, StateAt(t)) : 0;
  }
  __device__ __forceinline__ float Tap(int j, int next_channel = 0) const {
    return Load(p.weight,
                p.weight.Offset(0, 0, j) + (channel + next_channel) * p.weight.channel_stride);
  }
  __device__ __forceinline__ float Sum(int t) const {
    float sum = Load(p.bias, channel * p.bias.channel_stride);
    for (int j = 0; j < p.width; ++j) sum += Tap(j) * Input(t - p.width + 1 + j);
    return sum;
  }

  const ConvolutionParams& p;
  Chunk chunk;
  int channel, start = 0, length = 0, state_row = Sequences::kNoRow;
  bool continues = false;
};

__global__ void Convolve(const __grid_constant__ ConvolutionParams p, const int* refused) {
  if (!BeginIfSound(refused)) return;
  const Share share(p, 1);
  if (share.empty()) return;
  for (int t = share.chunk.first; t < share.end(); ++t) {
    const float sum = share.Sum(t);
    Store(p.out, share.At(p.out, t), p.silu ? Silu(sum) : sum);
  }
  for (int t = 1 - p.width; share.writes_state() && t < 0; ++t)
    Store(p.state, share.StateAt(t), share.Input(share.length + t));
}

// The taps stand at the end of `taps`.
__device__ __forceinline__ void LoadTaps(const Share& share,
                                         EightElements::Values (&taps)[kVectorTaps]) {
  const HeadsView& weight = share.p.weight;
  const bool is_dense = share.p.width == kVectorTaps && weight.token_stride == 1 &&
                        weight.channel_stride == kVectorTaps &&
                        reinterpret_cast<uintptr_t>(weight.data) % 16 == 0;
  float by_channel[kVector][kVectorTaps];
  LoadRuns(by_channel, weight, -weight.token_stride, is_dense, [&](int c) {
    const int first_tap = is_dense ? 0 : share.p.width - 1;
    return Run{weight.Offset(0, 0, first_tap) + (share.channel + c) * weight.channel_stride,
               share.p.width};
  });
#pragma unroll
  for (int j = 0; j < kVectorTaps; ++j) {
#pragma unroll
    for (int c = 0; c < kVector; ++c)
      taps[j][c] = is_dense ? by_channel[c][j] : by_channel[c][kVectorTaps - 1 - j];
  }
}

template <DType kDType>
__global__ void __launch_bounds__(kThreads)
    ConvolveVectors(const __grid_constant__ ConvolutionParams p, const int* refused) {
  using Values = EightElements::Values;
  constexpr int kLoadsInFlight = kDType == DType::kFloat32 ? 4 : 8;
  if (!BeginIfSound(refused)) return;
  const Share share(p, kVector);
  if (share.empty()) return;
  const auto input = [&](int t) {
    if (t >= 0)
      return EightElements::Widen(kDType, EightElements::Load(kDType, p.x.data, share.At(p.x, t)));
    if (!share.continues || t <= -p.width) return Values{};
    return EightElements::Widen(kDType,
                                EightElements::Load(kDType, p.state.data, share.StateAt(t)));
  };

  Values taps[kVectorTaps], window[kVectorTaps];
  LoadTaps(share, taps);
  float bias[2][4] = {};
  if (p.bias.present())
    LoadRuns(bias, p.bias, 1, true, [&](int i) { return Run{share.channel + 4 * i, 4}; });
#pragma unroll
  for (int j = 1; j < kVectorTaps; ++j) window[j] = input(share.chunk.first - kVectorTaps + j);

  for (int first = share.chunk.first; first < share.end(); first += kLoadsInFlight) {
    EightElements::Raw raw[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i)
      raw[i] =
          EightElements::Load(kDType, p.x.data, share.At(p.x, min(first + i, share.end() - 1)));
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i >= share.end()) break;
#pragma unroll
      for (int j = 1; j < kVectorTaps; ++j) window[j - 1] = window[j];
      window[kVectorTaps - 1] = EightElements::Widen(kDType, raw[i]);
      Values out;
#pragma unroll
      for (int c = 0; c < kVector; ++c) {
        float sum = bias[c / 4][c % 4];
#pragma unroll
        for (int j = 0; j < kVectorTaps; ++j) {
          if (j >= kVectorTaps - p.width) sum += taps[j][c] * window[j][c];
        }
        out[c] = p.silu ? Silu(sum) : sum;
      }
      EightElements::Store(kDType, p.out.data, share.At(p.out, first + i), out);
    }
  }
  if (!share.writes_state()) return;
#pragma unroll
  for (int j = 1; j < kVectorTaps; ++j) {
    const int t = j - kVectorTaps;
    if (t > -p.width)
      EightElements::Store(kDType, p.state.data, share.StateAt(t),
                           share.length > share.end() ? input(share.length + t) : window[j]);
  }
}

struct BackwardScratch {
  BackwardScratch(const ConvolutionParams& p, void* workspace) {
    WorkspaceAllocator allocator(workspace);
    dweight = {allocator, {p.dweight, 1, p.channels}, 1, p.width};
    dbias = {allocator, {p.dbias, 1, p.channels}};
    zeroed_bytes = allocator.bytes();
    dsums = allocator.Take<float>(p.sequences.Rows() * p.channels);
    bytes = allocator.bytes();
  }

  __device__ __forceinline__ float& DSum(const Share& share, int t) const {
    return dsums[(share.p.sequences.FirstRow(share.chunk.sequence) + t) * share.p.channels +
                 share.channel];
  }

  Sums dweight, dbias;
  float* dsums;  // The gradient before the activation.
  int64_t zeroed_bytes, bytes;
};

__global__ void WeightGradients(const __grid_constant__ ConvolutionParams p,
                                const __grid_constant__ BackwardScratch scratch,
                                const int* refused) {
  if (!BeginIfSound(refused)) return;
  const Share share(p, 1);
  if (share.empty()) return;
  float dbias = 0;
  for (int t = share.chunk.first; t < share.end(); ++t) {
    const float dsum = Load(p.dout, share.At(p.dout, t)) * (p.silu ? SiluSlope(share.Sum(t)) : 1);
    scratch.DSum(share, t) = dsum;
    dbias += dsum;
  }
  scratch.dbias.Add(0, 0, share.channel, dbias);
  for (int j = 0; j < p.width; ++j) {
    float dtap = 0;
    for (int t = share.chunk.first; t < share.end(); ++t)
      dtap += scratch.DSum(share, t) * share.Input(t - p.width + 1 + j);
    scratch.dweight.Add(j, 0, share.channel, dtap);
  }
}

__global__ void InputGradients(const __grid_constant__ ConvolutionParams p,
                               const __grid_constant__ BackwardScratch scratch,
                               const int* refused) {
  if (!BeginIfSound(refused)) return;
  const Share share(p, 1);
  if (share.empty()) return;
  for (int t = share.chunk.first; t < share.end(); ++t) {
    float dx = 0;
    for (int later = 0; later < min(p.width, share.length - t); ++later)
      dx += share.Tap(p.width - 1 - later) * scratch.DSum(share, t + later);
    Store(p.dx, share.At(p.dx, t), dx);
  }
}

}  // namespace
}  // namespace sequence

cudaError_t LaunchConvolution(const ConvolutionParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  return Launch(Convolve, BlocksFor(p, 1), kThreads, on.stream, p, on.refused);
}

bool FitsVectorConvolution(const ConvolutionParams& p) {
  using namespace sequence;
  return p.width <= kVectorTaps && p.channels % kVector == 0 && HasRunsOf(kVector, p.x) &&
         HasRunsOf(kVector, p.out) && HasRunsOf(kVector, p.state) && HasRunsOf(4, p.bias) &&
         (!p.state.present() || p.state.dtype == p.x.dtype);
}

cudaError_t LaunchVectorConvolution(const ConvolutionParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  const auto kernel = p.x.dtype == DType::kFloat32   ? ConvolveVectors<DType::kFloat32>
                      : p.x.dtype == DType::kFloat16 ? ConvolveVectors<DType::kFloat16>
                                                     : ConvolveVectors<DType::kBFloat16>;
  return Launch(kernel, BlocksFor(p, kVector), kThreads, on.stream, p, on.refused);
}

int64_t ConvolutionBackwardBytes(const ConvolutionParams& p) {
  return sequence::BackwardScratch(p, nullptr).bytes;
}

cudaError_t LaunchConvolutionBackward(const ConvolutionParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  const BackwardScratch scratch(p, on.workspace);
  if (const cudaError_t error = Zero(on.workspace, scratch.zeroed_bytes, on.stream)) return error;
  for (const auto kernel : {WeightGradients, InputGradients}) {
    if (const cudaError_t error =
            Launch(kernel, BlocksFor(p, 1), kThreads, on.stream, p, scratch, on.refused))
      return error;
  }
  return LaunchStoreSums({scratch.dweight, scratch.dbias}, on.stream);
}

}  // namespace kernelserve
