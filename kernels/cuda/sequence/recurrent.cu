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

// Has L2 fetch about what a later block will read, so that memory stays busy while blocks compute.
__device__ __forceinline__ void PrefetchState(const ScanParams& p, const Plan& plan,
                                              int lines_in_thread) {
#if __CUDA_ARCH__ >= 900
  constexpr int kBytesAhead = 8 << 20;
  const int bytes = kThreads * lines_in_thread * kKeys * sizeof(float);
  const unsigned block = blockIdx.x + kBytesAhead / bytes;
  if (threadIdx.x > 0 || block >= gridDim.x) return;
  const int row = p.sequences.StateRow(block / plan.blocks_in_sequence);
  if (row == Sequences::kNoRow) return;
  const float* first = &p.state.FloatAt(p.state.Offset(row, 0, 0) +
                                        int64_t{block % plan.blocks_in_sequence} * (bytes / 4));
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#endif
}

// kDense is for a pool of dense float32 rows and aligned operands, which fill every thread.
template <ScanKind kKind, bool kDense>
__global__ void __launch_bounds__(kThreads)
    Scan(const __grid_constant__ ScanParams p, const Plan plan, const int* refused) {
  constexpr bool kDelta = kKind == ScanKind::kDelta;
  constexpr int kLines = LinesInThread(kKind);
  if (!BeginIfSound(refused)) return;
  const int b = blockIdx.x / plan.blocks_in_sequence;
  const int start = p.sequences.Start(b), length = p.sequences.Length(b);
  if (kDense) PrefetchState(p, plan, kLines);
  if (length == 0) return;

  const int lane = WarpTeam::lane(), tiles_in_warp = kWarpSize / plan.key_lanes;
  const int key_lane = kDelta ? lane / tiles_in_warp : lane % plan.key_lanes;
  const int warp = (blockIdx.x % plan.blocks_in_sequence * kThreads + threadIdx.x) / kWarpSize;
  const int tile = warp * tiles_in_warp + (kDelta ? lane % tiles_in_warp : lane / plan.key_lanes);
  // A thread past the last head still takes part in its warp's sums.
  const bool active = kDense || tile < p.heads * plan.tiles_in_head;
  const int head = active ? tile / plan.tiles_in_head : 0, group = head / p.heads_in_group();
  const int line = tile % plan.tiles_in_head * kLines, lines = kDense   ? kLines
                                                               : active ? p.lines - line
                                                                        : 0;

  const auto sum_over_keys = [&](float value) {
    return kDelta ? SumOverLaneBits(value, tiles_in_warp, kWarpSize)
                  : SumOverLaneBits(value, 1, plan.key_lanes);
  };
  const auto key_of = [&](int n) { return (key_lane + n / 4 * plan.key_lanes) * 4 + n % 4; };
  const auto load_keys = [&](float(&to)[kKeyRuns][4], const HeadsView& view, int64_t row,
                             bool aligned) {
    LoadRuns(to, view, view.channel_stride, kDense || aligned, [&](int i) {
      if (kDense) return Run{row + key_of(4 * i), 4};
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
    if (kDense) return Run{state_offset + (kDelta ? key * p.lines : own_line * p.keys + key), 4};
    const int count = kDelta ? lines : p.keys - key;
    return Run{state_offset + own_line * p.state.token_stride + key * p.state.channel_stride,
               own_line < lines && key < p.keys ? count : 0};
  };
  const HeadsView pool{p.state.data, kDense ? DType::kFloat32 : p.state.dtype};
  const bool aligned_state = kDense || plan.aligned_state;
  if (p.sequences.Continues(b)) LoadRuns(state, pool, state_stride, aligned_state, state_run);

  float rates[kKeyRuns][4];
  if constexpr (kKind == ScanKind::kSelective)
    load_keys(rates, p.a, head * p.a.head_stride, plan.aligned_rates);
  const auto of_head = [&](const HeadsView& view) {
    return !kDelta && view.present() ? LoadBits(view, head * view.head_stride) : 0;
  };
  const uint32_t rate_bits = of_head(p.a), skip_bits = of_head(p.d), bias_bits = of_head(p.dt_bias);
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

    const float gate = FromBits(p.gate, gate_bits) + FromBits(p.dt_bias, bias_bits);
    const float step = kDelta ? FromBits(p.beta, beta_bits) : p.softplus ? Softplus(gate) : gate;
    const float decay = DecayOf(kDelta ? gate : step * FromBits(p.a, rate_bits));
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      const float v = FromBits(p.v, v_bits[i]);
      float recalled = 0, y = 0;
#pragma unroll
      for (int n = 0; n < kKeys; ++n) {
        entry(i, n) *= kKind == ScanKind::kSelective ? DecayOf(step * rates[n / 4][n % 4]) : decay;
        recalled += entry(i, n) * k[n / 4][n % 4];
      }
      const float u = step * (kDelta ? v - sum_over_keys(recalled) : v);
#pragma unroll
      for (int n = 0; n < kKeys; ++n) {
        entry(i, n) += u * k[n / 4][n % 4];
        y += entry(i, n) * q[n / 4][n % 4];
      }
      y = scale * sum_over_keys(y);
      if (!kDelta && p.d.present()) y += FromBits(p.d, skip_bits) * v;
      if (!kDelta && p.z.present()) y *= Silu(FromBits(p.z, z_bits[i]));
      if (key_lane == 0 && i < lines) Store(p.out, at(p.out, i), y);
    }
  }
  if (pool.present()) StoreRuns(state, pool, state_stride, aligned_state, state_run);
}

// A dense selective scan of 16 keys. A lane reads and writes the token of one channel, and has a
// quarter of the keys of four channels, so that a warp moves its states in whole cache lines.
__global__ void __launch_bounds__(kThreads, 6)
    SelectiveStep(const __grid_constant__ ScanParams p, const Plan plan, const int* refused) {
  constexpr int kChannelsInRun = kWarpSize / kKeyRuns;
  if (!BeginIfSound(refused)) return;
  const int b = blockIdx.x / plan.blocks_in_sequence, lane = WarpTeam::lane();
  const int start = p.sequences.Start(b), length = p.sequences.Length(b);
  PrefetchState(p, plan, 1);
  if (length == 0) return;
  const int channel = blockIdx.x % plan.blocks_in_sequence * kThreads + threadIdx.x;
  const int key = lane % kKeyRuns * 4;
  const auto runs_in = [&](const HeadsView& view, int row) {
    return [&view, first = view.Offset(row, channel - lane + lane / kKeyRuns, 0) + key](int i) {
      return Run{first + i * kChannelsInRun * view.head_stride, 4};
    };
  };
  const HeadsView pool{p.state.data, DType::kFloat32, p.state.batch_stride, kKeys};
  const auto state_run = runs_in(pool, p.sequences.StateRow(b));
  float state[kKeyRuns][4] = {}, rates[kKeyRuns][4];
  if (p.sequences.Continues(b)) LoadRuns(state, pool, 1, true, state_run);
  LoadRuns(rates, p.a, 1, true, runs_in(p.a, 0));

  for (int t = start; t < start + length; ++t) {
    const auto bits_of = [&](const HeadsView& view) {
      return view.present() ? LoadBits(view, view.Offset(b, channel, t)) : 0;
    };
    const uint32_t x_bits = bits_of(p.v), dt_bits = bits_of(p.gate), z_bits = bits_of(p.z);
    const uint32_t skip_bits = bits_of(p.d), bias_bits = bits_of(p.dt_bias);
    float k[1][4], q[1][4];
    LoadRuns(k, p.k, 1, true, [&](int) { return Run{p.k.Offset(b, 0, t) + key, 4}; });
    LoadRuns(q, p.q, 1, true, [&](int) { return Run{p.q.Offset(b, 0, t) + key, 4}; });
    const float x = FromBits(p.v, x_bits),
                gate = FromBits(p.gate, dt_bits) + FromBits(p.dt_bias, bias_bits);
    const float own_step = p.softplus ? Softplus(gate) : gate;
    float y = p.d.present() ? FromBits(p.d, skip_bits) * x : 0;
    Unrolled<kKeyRuns>([&](int i) {
      const int owner = i * kChannelsInRun + lane / kKeyRuns;
      const float step = __shfl_sync(kWholeWarp, own_step, owner),
                  u = __shfl_sync(kWholeWarp, own_step * x, owner);
      float sum = 0;
      Unrolled<4>([&](int j) {
        state[i][j] = DecayOf(step * rates[i][j]) * state[i][j] + u * k[0][j];
        sum += state[i][j] * q[0][j];
      });
      sum = __shfl_sync(kWholeWarp, SumOverLanes<kKeyRuns>(sum), lane % kChannelsInRun * kKeyRuns);
      if (lane / kChannelsInRun == i) y += sum;
    });
    Store(p.out, p.out.Offset(b, channel, t), p.z.present() ? y * Silu(FromBits(p.z, z_bits)) : y);
  }
  StoreRuns(state, pool, 1, true, state_run);
}

Plan PlanOf(const ScanParams& p) {
  HeadsView state = p.state;
  if (p.is_delta()) std::swap(state.token_stride, state.channel_stride);
  const bool whole_runs = p.keys % 4 == 0;
  Plan plan{.key_lanes = LanesFor(p.keys, kKeys),
            .tiles_in_head = CeilDiv(p.lines, LinesInThread(p.kind)),
            .aligned_keys = whole_runs && HasRunsOf(4, p.q) && HasRunsOf(4, p.k),
            .aligned_rates = whole_runs && HasRunsOf(4, p.a),
            .aligned_state = (p.is_delta() ? p.lines % 4 == 0 : whole_runs) && HasRunsOf(4, state)};
  plan.blocks_in_sequence = CeilDiv(p.heads * plan.tiles_in_head * plan.key_lanes, kThreads);
  return plan;
}

bool IsDense(const ScanParams& p, const Plan& plan) {
  const int64_t in_head = int64_t{p.lines} * p.keys;
  const bool dense_rows = (p.heads == 1 || p.state.head_stride == in_head) &&
                          (p.is_delta() ? p.state.channel_stride == p.lines
                                        : p.lines == 1 || p.state.token_stride == p.keys);
  const int64_t in_blocks =
      int64_t{plan.blocks_in_sequence} * kThreads * LinesInThread(p.kind) * kKeys;
  return p.state.dtype == DType::kFloat32 && dense_rows && p.heads * in_head == in_blocks &&
         in_head < INT_MAX && plan.aligned_state && plan.aligned_keys &&
         (p.kind != ScanKind::kSelective || (plan.aligned_rates && p.keys == kKeys));
}

template <bool kDense>
cudaError_t LaunchScan(const ScanParams& p, const Plan& plan, const SequenceLaunch& on) {
  const auto kernel = p.is_delta()               ? Scan<ScanKind::kDelta, kDense>
                      : p.kind == ScanKind::kSsd ? Scan<ScanKind::kSsd, kDense>
                      : kDense                   ? SelectiveStep
                                                 : Scan<ScanKind::kSelective, false>;
  return Launch(kernel, int64_t{p.sequences.count} * plan.blocks_in_sequence, kThreads, on.stream,
                p, plan, on.refused);
}

}  // namespace
}  // namespace sequence

cudaError_t LaunchRecurrentScan(const ScanParams& p, const SequenceLaunch& on) {
  return sequence::LaunchScan<false>(p, sequence::PlanOf(p), on);
}

cudaError_t LaunchStepScan(const ScanParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  const Plan plan = PlanOf(p);
  return IsDense(p, plan) ? LaunchScan<true>(p, plan, on) : LaunchScan<false>(p, plan, on);
}

}  // namespace kernelserve
