// Any scan, token by token, with the state in registers. A single step is bound by reading and
// writing the state, so threads move it in runs along its last dimension.
//
// A thread has 16 keys of four lines, or of a selective scan's one. In Mamba's scans neighbouring
// lanes have the next keys, and in the delta rule the next lines.
#include "kernels/cuda/sequence/common.cuh"

namespace kernelserve {
namespace sequence {
namespace {

constexpr int kThreads = 128, kKeys = 16, kKeyRuns = kKeys / 4;

constexpr int LinesInThread(ScanKind kind) { return kind == ScanKind::kSelective ? 1 : 4; }

struct Plan {
  int key_lanes;  // That share a line.
  int tiles_in_head, blocks_in_sequence;
  bool aligned_keys, aligned_rates, aligned_state;
};

template <ScanKind kKind>
__global__ void __launch_bounds__(kThreads)
    Scan(const __grid_constant__ ScanParams p, const Plan plan, const int* refused) {
  constexpr bool kDelta = kKind == ScanKind::kDelta;
  constexpr int kLines = LinesInThread(kKind);
  if (!BeginIfSound(refused)) return;
  const int b = blockIdx.x / plan.blocks_in_sequence;
  const int start = p.sequences.Start(b), length = p.sequences.Length(b);
  if (length == 0) return;

  const int lane = WarpTeam::lane(), tiles_in_warp = kWarpSize / plan.key_lanes;
  const int key_lane = kDelta ? lane / tiles_in_warp : lane % plan.key_lanes;
  const int warp = (blockIdx.x % plan.blocks_in_sequence * kThreads + threadIdx.x) / kWarpSize;
  const int tile = warp * tiles_in_warp + (kDelta ? lane % tiles_in_warp : lane / plan.key_lanes);
  // A thread past the last head still takes part in its warp's sums.
  const bool active = tile < p.heads * plan.tiles_in_head;
  const int head = active ? tile / plan.tiles_in_head : 0, group = head / p.heads_in_group();
  const int line = tile % plan.tiles_in_head * kLines, lines = active ? p.lines - line : 0;

  const auto sum_over_keys = [&](float value) {
    return kDelta ? SumOverLaneBits(value, tiles_in_warp, kWarpSize)
                  : SumOverLaneBits(value, 1, plan.key_lanes);
  };
  const auto key_of = [&](int n) { return (key_lane + n / 4 * plan.key_lanes) * 4 + n % 4; };
  const auto load_keys = [&](float(&to)[kKeyRuns][4], const HeadsView& view, int64_t row,
                             bool aligned) {
    LoadRuns(to, view, view.channel_stride, aligned, [&](int i) {
      return Run{row + key_of(4 * i) * view.channel_stride, p.keys - key_of(4 * i)};
    });
  };

  float state[kKeyRuns * kLines][4] = {};
  const auto entry = [&](int i, int n) -> float& {
    return kDelta ? state[n][i] : state[i * kKeyRuns + n / 4][n % 4];
  };
  const int64_t state_offset = p.state.Offset(p.sequences.StateRow(b), head, line);
  const int64_t state_stride = kDelta ? p.state.token_stride : p.state.channel_stride;
  const auto state_run = [&](int i) {
    const int key = key_of(kDelta ? i : i % kKeyRuns * 4), own_line = kDelta ? 0 : i / kKeyRuns;
    const int count = kDelta ? lines : p.keys - key;
    return Run{state_offset + own_line * p.state.token_stride + key * p.state.channel_stride,
               own_line < lines && key < p.keys ? count : 0};
  };
  if (p.sequences.Continues(b))
    LoadRuns(state, p.state, state_stride, plan.aligned_state, state_run);

  float rates[kKeyRuns][4];
  if constexpr (kKind == ScanKind::kSelective) {
    load_keys(rates, p.a, head * p.a.head_stride, plan.aligned_rates);
  } else {
    rates[0][0] = Load(p.a, head * p.a.head_stride);
  }
  const float skip = Load(p.d, head * p.d.head_stride);
  const float bias = Load(p.dt_bias, head * p.dt_bias.head_stride);
  const auto scale = static_cast<float>(p.scale);

  for (int t = start; t < start + length; ++t) {
    const auto at = [&](const HeadsView& view, int i) {
      return view.Offset(b, head, t) + (line + i) * view.channel_stride;
    };
    const uint32_t gate_bits = LoadBits(p.gate, p.gate.Offset(b, head, t));
    const uint32_t beta_bits = kDelta ? LoadBits(p.beta, p.beta.Offset(b, head, t)) : 0;
    uint32_t v_bits[kLines], z_bits[kLines];
    Unrolled<kLines>([&](int i) {
      v_bits[i] = i < lines ? LoadBits(p.v, at(p.v, i)) : 0;
      z_bits[i] = i < lines && !kDelta && p.z.present() ? LoadBits(p.z, at(p.z, i)) : 0;
    });
    float k[kKeyRuns][4], q[kKeyRuns][4];
    load_keys(k, p.k, p.k.Offset(b, group, t), plan.aligned_keys);
    load_keys(q, p.q, p.q.Offset(b, group, t), plan.aligned_keys);

    const float gate = FromBits(p.gate, gate_bits) + bias;
    const float step = kDelta ? FromBits(p.beta, beta_bits) : p.softplus ? Softplus(gate) : gate;
    const float decay = expf(kDelta ? gate : step * rates[0][0]);
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      const float v = FromBits(p.v, v_bits[i]);
      float recalled = 0, y = 0;
#pragma unroll
      for (int n = 0; n < kKeys; ++n) {
        entry(i, n) *= kKind == ScanKind::kSelective ? __expf(step * rates[n / 4][n % 4]) : decay;
        recalled += entry(i, n) * k[n / 4][n % 4];
      }
      const float u = step * (kDelta ? v - sum_over_keys(recalled) : v);
#pragma unroll
      for (int n = 0; n < kKeys; ++n) {
        entry(i, n) += u * k[n / 4][n % 4];
        y += entry(i, n) * q[n / 4][n % 4];
      }
      y = scale * sum_over_keys(y);
      if (!kDelta && p.d.present()) y += skip * v;
      if (!kDelta && p.z.present()) y *= Silu(FromBits(p.z, z_bits[i]));
      if (key_lane == 0 && i < lines) Store(p.out, at(p.out, i), y);
    }
  }
  if (p.state.present()) StoreRuns(state, p.state, state_stride, plan.aligned_state, state_run);
}

}  // namespace
}  // namespace sequence

cudaError_t LaunchRecurrentScan(const ScanParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  HeadsView state = p.state;
  if (p.is_delta()) std::swap(state.token_stride, state.channel_stride);
  const bool whole_runs = p.keys % 4 == 0;
  Plan plan{.key_lanes = LanesFor(p.keys, kKeys),
            .tiles_in_head = CeilDiv(p.lines, LinesInThread(p.kind)),
            .aligned_keys = whole_runs && HasRunsOf(4, p.q) && HasRunsOf(4, p.k),
            .aligned_rates = whole_runs && HasRunsOf(4, p.a),
            .aligned_state = (p.is_delta() ? p.lines % 4 == 0 : whole_runs) && HasRunsOf(4, state)};
  plan.blocks_in_sequence = CeilDiv(p.heads * plan.tiles_in_head * plan.key_lanes, kThreads);
  const auto kernel = p.is_delta()               ? Scan<ScanKind::kDelta>
                      : p.kind == ScanKind::kSsd ? Scan<ScanKind::kSsd>
                                                 : Scan<ScanKind::kSelective>;
  return Launch(kernel, int64_t{p.sequences.count} * plan.blocks_in_sequence, kThreads, on.stream,
                p, plan, on.refused);
}

}  // namespace kernelserve
