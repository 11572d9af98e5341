// The prompts of a selective scan, which are bound by an exponential for each entry of the state.
//
// A thread holds one channel's state. While it works through a tile of tokens, the next tile is on
// its way: x, dt and z to its own registers, and B and C by way of registers to shared memory.
#include "kernels/cuda/sequence/common.cuh"

namespace kernelserve {
namespace sequence {
namespace {

constexpr int kThreads = 128, kKeys = 16, kTile = kThreads / kKeys;

// Each value has a register to itself, or packing two would wait for both loads.
struct Tile {
  uint32_t x[kTile], dt[kTile], z[kTile];
  uint32_t b, c;  // Of the one token and key that this thread brings.
};

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;

template <typename T>
__device__ __forceinline__ float Widened(uint32_t bits) {
  if constexpr (sizeof(T) == 2)
    return Unpack<T>(bits).x;
  else
    return __uint_as_float(bits);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    Scan(const __grid_constant__ ScanParams p, bool aligned_state, const int* refused) {
  constexpr bool kIsWide = sizeof(T) == 4;  // Only float32 could show the fast exponential's error.
  __shared__ float4 shared_b[2][kTile][kKeys / 4], shared_c[2][kTile][kKeys / 4];
  if (!BeginIfSound(refused)) return;
  const int blocks_in_sequence = CeilDiv(p.heads, kThreads), b = blockIdx.x / blocks_in_sequence;
  const int start = p.sequences.Start(b), length = p.sequences.Length(b);
  if (length == 0) return;
  const int own_channel = blockIdx.x % blocks_in_sequence * kThreads + threadIdx.x;
  const bool active = own_channel < p.heads;
  const int channel = active ? own_channel : 0;

  float state[kKeys / 4][4] = {}, rates[kKeys / 4][4];
  const auto runs_from = [&](const HeadsView& view, int batch) {
    return [&view, &p, active, offset = view.Offset(batch, channel, 0)](int i) {
      return Run{offset + 4 * i * view.channel_stride, active ? p.keys - 4 * i : 0};
    };
  };
  const auto state_run = runs_from(p.state, p.sequences.StateRow(b));
  if (p.sequences.Continues(b))
    LoadRuns(state, p.state, p.state.channel_stride, aligned_state, state_run);
  LoadRuns(rates, p.a, p.a.channel_stride, false, runs_from(p.a, 0));
#pragma unroll
  for (int n = 0; n < kKeys; ++n) rates[n / 4][n % 4] *= kIsWide ? 1 : kLog2E;
  const float skip = Load(p.d, channel * p.d.head_stride);
  const float bias = Load(p.dt_bias, channel * p.dt_bias.head_stride);

  const auto first_of = [&](const HeadsView& view) {
    return static_cast<BitsOf<T>*>(view.data) + view.Offset(b, channel, start);
  };
  const BitsOf<T>*x = first_of(p.v), *dt = first_of(p.gate), *z = first_of(p.z);
  auto* out = reinterpret_cast<T*>(first_of(p.out));
  const auto fetch = [&](int first) {
    Tile tile = {};
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      if (first + t < length) tile.x[t] = *x, tile.dt[t] = *dt;
      if (first + t < length && p.z.present()) tile.z[t] = *z;
      x += p.v.token_stride, dt += p.gate.token_stride, z += p.z.token_stride;
    }
    const int t = first + threadIdx.x / kKeys, key = threadIdx.x % kKeys;
    if (t < length && key < p.keys) {
      tile.b = LoadBits(p.k, p.k.Offset(b, 0, start + t) + key * p.k.channel_stride);
      tile.c = LoadBits(p.q, p.q.Offset(b, 0, start + t) + key * p.q.channel_stride);
    }
    return tile;
  };

  Tile next = fetch(0);
  for (int first = 0, stage = 0; first < length; first += kTile, stage ^= 1) {
    const Tile tile = next;
    reinterpret_cast<float*>(shared_b[stage])[threadIdx.x] = FromBits(p.k, tile.b);
    reinterpret_cast<float*>(shared_c[stage])[threadIdx.x] = FromBits(p.q, tile.c);
    __syncthreads();
    next = fetch(first + kTile);
    float steps[kTile], ys[kTile];
#pragma unroll
    for (int t = 0; t < kTile; ++t) steps[t] = Widened<T>(tile.dt[t]) + bias;
    if (p.softplus) {
#pragma unroll
      for (int t = 0; t < kTile; ++t) steps[t] = Softplus(steps[t]);
    }
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      // A step of 0 leaves the state as it is, and spares the loop a branch.
      const float step = first + t < length ? steps[t] : 0, value = Widened<T>(tile.x[t]);
      const float u = step * value;
      ys[t] = p.d.present() ? skip * value : 0;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const auto bs = std::bit_cast<std::array<float, 4>>(shared_b[stage][t][i]);
        const auto cs = std::bit_cast<std::array<float, 4>>(shared_c[stage][t][i]);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float log = step * rates[i][j];
          state[i][j] = fmaf(kIsWide ? DecayOf(log) : FastExp2(log), state[i][j], u * bs[j]);
          ys[t] += state[i][j] * cs[j];
        }
      }
    }
    if (p.z.present()) {
#pragma unroll
      for (int t = 0; t < kTile; ++t) ys[t] *= Silu(Widened<T>(tile.z[t]));
    }
#pragma unroll
    for (int t = 0; t < kTile; ++t, out += p.out.token_stride) {
      if (active && first + t < length) *out = static_cast<T>(ys[t]);
    }
  }
  if (p.state.present())
    StoreRuns(state, p.state, p.state.channel_stride, aligned_state, state_run);
}

}  // namespace
}  // namespace sequence

bool FitsPipelinedScan(const ScanParams& p) {
  return p.keys <= sequence::kKeys && p.gate.dtype == p.v.dtype &&
         (!p.z.present() || p.z.dtype == p.v.dtype);
}

cudaError_t LaunchPipelinedScan(const ScanParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  const auto kernel = p.v.dtype == DType::kFloat32   ? Scan<float>
                      : p.v.dtype == DType::kFloat16 ? Scan<__half>
                                                     : Scan<__nv_bfloat16>;
  return Launch(kernel, int64_t{p.sequences.count} * CeilDiv(p.heads, kThreads), kThreads,
                on.stream, p, p.keys % 4 == 0 && HasRunsOf(4, p.state), on.refused);
}

}  // namespace kernelserve
