// Weighted sums of a token's streams, and the dot products that are their weights' gradients.
#include "kernels/cuda/sequence/common.cuh"

namespace kernelserve {
namespace sequence {
namespace {

constexpr int kThreads = 128, kVector = EightElements::kWidth, kVectorStreams = 4;

// A block takes some channels of one token.
int64_t BlocksFor(const MixParams& p, int channels_in_thread) {
  return p.grid.size() * CeilDiv(p.channels, kThreads * channels_in_thread);
}

__global__ void Mix(const __grid_constant__ MixParams p) {
  TriggerAndSync();
  const int blocks_in_token = CeilDiv(p.channels, kThreads), token = blockIdx.x / blocks_in_token;
  const int channel = blockIdx.x % blocks_in_token * kThreads + threadIdx.x;
  if (channel >= p.channels) return;
  const auto at = [&](const HeadsView& view, int stream, int column) {
    return p.grid.Offset(view, token) + stream * view.head_stride + column * view.channel_stride;
  };
  for (int i = 0; i < p.outputs; ++i) {
    float sum = Load(p.y_weights, at(p.y_weights, i, 0)) * Load(p.y, at(p.y, 0, channel));
    for (int j = 0; j < p.inputs; ++j)
      sum += Load(p.weights, at(p.weights, i, j)) * Load(p.x, at(p.x, j, channel));
    Store(p.out, at(p.out, i, channel), sum);
  }
}

// Each of a warp's first lanes loads one weight, and passes it to the others.
template <DType kDType>
__global__ void __launch_bounds__(kThreads) MixVectors(const __grid_constant__ MixParams p) {
  constexpr int kTerms = kVectorStreams + 1;
  TriggerAndSync();
  const int blocks_in_token = CeilDiv(p.channels, kThreads * kVector);
  const unsigned token = blockIdx.x / blocks_in_token, tokens = p.grid.tokens;
  const int channel = (blockIdx.x % blocks_in_token * kThreads + threadIdx.x) * kVector;
  const auto row = [&, b = token / tokens, t = token % tokens](const HeadsView& view, int stream) {
    return view.Offset(b, stream, t);
  };
  const auto has = [&](int term) {
    return term == kVectorStreams ? p.y.present() : term < p.inputs;
  };

  EightElements::Raw terms[kTerms] = {};
#pragma unroll
  for (int j = 0; j < kTerms; ++j) {
    const HeadsView& view = j == kVectorStreams ? p.y : p.x;
    if (has(j) && channel < p.channels)
      terms[j] = EightElements::Load(kDType, view.data, row(view, j % kVectorStreams) + channel);
  }
  const int own_output = WarpTeam::lane() / kTerms, own_term = WarpTeam::lane() % kTerms;
  const HeadsView& weights = own_term == kVectorStreams ? p.y_weights : p.weights;
  const float own_weight =
      own_output < p.outputs && has(own_term)
          ? Load(weights,
                 row(weights, own_output) + own_term % kVectorStreams * weights.channel_stride)
          : 0;

  for (int i = 0; i < p.outputs; ++i) {
    EightElements::Values sums = {};
#pragma unroll
    for (int j = 0; j < kTerms; ++j) {
      const float weight = __shfl_sync(kWholeWarp, own_weight, i * kTerms + j);
      const EightElements::Values values = EightElements::Widen(kDType, terms[j]);
#pragma unroll
      for (int c = 0; c < kVector; ++c) sums[c] += weight * values[c];
    }
    if (channel < p.channels)
      EightElements::Store(kDType, p.out.data, row(p.out, i) + channel, sums);
  }
}

// A warp for each token and entry. Those of one token run together, and so share its streams in the
// caches. With `partial`, they are written there, by entry and then by token.
__global__ void Dots(const __grid_constant__ StreamDotParams p, bool aligned, float* partial) {
  TriggerAndSync();
  const int entries = p.rows * p.columns;
  ForEachWarpItem(p.grid.size() * entries, [&](int64_t item, int lane) {
    constexpr int kRuns = 4;
    const int64_t token = item / entries;
    const int entry = item % entries, i = entry / p.columns, j = entry % p.columns;
    const int64_t left_row = p.grid.Offset(p.left, token) + i * p.left.head_stride;
    const int64_t right_row = p.grid.Offset(p.right, token) + j * p.right.head_stride;
    float dot = 0;
    for (int first = 4 * lane; first < p.channels; first += 4 * kWarpSize * kRuns) {
      const auto load = [&](float(&to)[kRuns][4], const HeadsView& view, int64_t row) {
        LoadRuns(to, view, view.channel_stride, aligned, [&](int run) {
          const int channel = first + run * 4 * kWarpSize;
          return Run{row + channel * view.channel_stride, p.channels - channel};
        });
      };
      float left[kRuns][4], right[kRuns][4];
      load(left, p.left, left_row);
      load(right, p.right, right_row);
#pragma unroll
      for (int n = 0; n < 4 * kRuns; ++n) dot += left[n / 4][n % 4] * right[n / 4][n % 4];
    }
    dot = SumOverLanes<kWarpSize>(dot);
    if (lane > 0) return;
    if (p.sums_tokens) {
      partial[entry * p.grid.size() + token] = dot;
    } else {
      Store(p.out, p.grid.Offset(p.out, token) + i * p.out.head_stride + j * p.out.channel_stride,
            dot);
    }
  });
}

// A block for each entry.
__global__ void SumTokens(const __grid_constant__ StreamDotParams p, const float* partial) {
  TriggerAndSync();
  float sum = 0;
  for (int64_t token = threadIdx.x; token < p.grid.size(); token += blockDim.x)
    sum += partial[blockIdx.x * p.grid.size() + token];
  sum = BlockTeam::Reduce(sum, [](float a, float b) { return a + b; });
  if (threadIdx.x == 0)
    Store(
        p.out,
        blockIdx.x / p.columns * p.out.head_stride + blockIdx.x % p.columns * p.out.channel_stride,
        sum);
}

}  // namespace
}  // namespace sequence

cudaError_t LaunchMix(const MixParams& p, cudaStream_t stream) {
  using namespace sequence;
  return Launch(Mix, BlocksFor(p, 1), kThreads, stream, p);
}

bool FitsVectorMix(const MixParams& p) {
  using namespace sequence;
  for (const HeadsView* view : {&p.x, &p.y, &p.out}) {
    if (view->present() && (view->dtype != p.x.dtype || !HasRunsOf(kVector, *view))) return false;
  }
  return std::max(p.inputs, p.outputs) <= kVectorStreams && p.channels % kVector == 0;
}

cudaError_t LaunchVectorMix(const MixParams& p, cudaStream_t stream) {
  using namespace sequence;
  const auto kernel = p.x.dtype == DType::kFloat32   ? MixVectors<DType::kFloat32>
                      : p.x.dtype == DType::kFloat16 ? MixVectors<DType::kFloat16>
                                                     : MixVectors<DType::kBFloat16>;
  return Launch(kernel, BlocksFor(p, kVector), kThreads, stream, p);
}

int64_t StreamDotBytes(const StreamDotParams& p) {
  return p.sums_tokens ? p.grid.size() * p.rows * p.columns * int64_t{sizeof(float)} : 0;
}

cudaError_t LaunchStreamDots(const StreamDotParams& p, void* workspace, cudaStream_t stream) {
  using namespace sequence;
  auto* const partial = static_cast<float*>(workspace);
  const bool aligned = p.channels % 4 == 0 && HasRunsOf(4, p.left) && HasRunsOf(4, p.right);
  const cudaError_t error = Launch(Dots, WarpLoopGrid(p.grid.size() * p.rows * p.columns),
                                   kWarpLoopThreads, stream, p, aligned, partial);
  if (error != cudaSuccess || !p.sums_tokens) return error;
  return Launch(SumTokens, p.rows * p.columns, kThreadLoopThreads, stream, p, partial);
}

}  // namespace kernelserve
