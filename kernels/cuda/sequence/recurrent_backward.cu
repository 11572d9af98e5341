// The gradients of any scan, token by token.
//
// Threads  Each has 8 keys of one line. A warp's lines belong to one sequence and one group.
// States   A warp first walks forward, and keeps the state at the start of each span of tokens.
//          Then it takes the spans from the last: it computes their states again, and walks back.
// Sums     Those over lines and sequences are added atomically, in float32.
#include "kernels/cuda/sequence/common.cuh"

namespace kernelserve {
namespace sequence {
namespace {

constexpr int kKeys = 8, kSpan = 64;
using Keys = float[kKeys / 4][4];

struct Plan {
  Plan(const ScanParams& p, void* workspace) : Plan(p, WorkspaceAllocator(workspace)) {}

  ParameterSums parameters;
  Sums dq, dk, dgate, dbeta;
  int64_t zeroed_bytes, bytes;

  int key_lanes, warps_in_group;
  int64_t items, blocks;
  bool aligned_keys;

  float4* states;  // For each warp: those of one span, and then one for each span.
  int64_t vectors_in_warp;

 private:
  Plan(const ScanParams& p, WorkspaceAllocator allocator)
      : parameters(allocator, p),
        dq(allocator, {p.dq, p.groups, p.keys}, p.sequences),
        dk(allocator, {p.dk, p.groups, p.keys}, p.sequences),
        // With one line, these have one term each.
        dgate(allocator, {p.lines > 1 ? p.dgate : HeadsView(), p.heads, 1}, p.sequences),
        dbeta(allocator, {p.lines > 1 ? p.dbeta : HeadsView(), p.heads, 1}, p.sequences),
        zeroed_bytes(allocator.bytes()),
        key_lanes(LanesFor(p.keys, kKeys)),
        warps_in_group(CeilDiv(p.heads_in_group() * p.lines, kWarpSize / key_lanes)),
        items(int64_t{p.sequences.count} * p.groups * warps_in_group),
        aligned_keys(p.keys % 4 == 0 && HasRunsOf(4, p.q) && HasRunsOf(4, p.k)),
        vectors_in_warp((kSpan + CeilDiv<int64_t>(p.sequences.tokens, kSpan)) * kWarpSize * kKeys /
                        4) {
    constexpr int64_t kBudget = int64_t{1} << 29, kWarps = kWarpLoopThreads / kWarpSize;
    const int64_t affordable = kBudget / (kWarps * vectors_in_warp * int64_t{sizeof(float4)});
    blocks = std::min(CeilDiv(items, kWarps), std::max<int64_t>(affordable, 1));
    states = allocator.Take<float4>(blocks * kWarps * vectors_in_warp);
    bytes = allocator.bytes();
  }
};

template <typename Body>
__device__ __forceinline__ void ForEachKey(Body body) {
#pragma unroll
  for (int n = 0; n < kKeys; ++n) body(n / 4, n % 4);
}

// A thread's part of a line. One past the group's last line holds zeros throughout.
class Line {
 public:
  __device__ __forceinline__ Line(const ScanParams& p, const Plan& plan, int64_t item, int lane)
      : p_(p), plan_(plan), lane_(lane), first_key_(lane % plan.key_lanes * kKeys) {
    const int in_group = (item % plan.warps_in_group * kWarpSize + lane) / plan.key_lanes;
    active_ = in_group < p.heads_in_group() * p.lines;
    group_ = item / plan.warps_in_group % p.groups;
    b_ = item / plan.warps_in_group / p.groups;
    head_ = group_ * p.heads_in_group() + (active_ ? in_group / p.lines : 0);
    line_ = in_group % p.lines;
    start_ = p.sequences.Start(b_);
    bias_ = Load(p.dt_bias, head_ * p.dt_bias.head_stride);
    ForEachKey([&](int i, int j) {
      const int key = min(first_key_ + 4 * i + j, p.keys - 1);
      rates_[i][j] = Load(p.a, head_ * p.a.head_stride + key * p.a.channel_stride);
    });
  }

  __device__ __forceinline__ void Run(float4* states) {
    const int length = p_.sequences.Length(b_);
    const auto keep = [&](int place) {
      for (int i = 0; i < kKeys / 4; ++i)
        states[(int64_t{place} * kKeys / 4 + i) * kWarpSize] = {h_[i][0], h_[i][1], h_[i][2],
                                                                h_[i][3]};
    };
    const auto recall = [&](int place) {
      for (int i = 0; i < kKeys / 4; ++i) {
        const float4 kept = states[(int64_t{place} * kKeys / 4 + i) * kWarpSize];
        h_[i][0] = kept.x, h_[i][1] = kept.y, h_[i][2] = kept.z, h_[i][3] = kept.w;
      }
    };
    for (int t = 0; t < length; ++t) {
      if (t % kSpan == 0) keep(kSpan + t / kSpan);
      Advance(t);
    }
    for (int span = CeilDiv(length, kSpan) - 1; span >= 0; --span) {
      const int first = span * kSpan, end = min(first + kSpan, length);
      recall(kSpan + span);
      for (int t = first; t < end; ++t) {
        keep(t - first);
        Advance(t);
      }
      for (int t = end - 1; t >= first; --t) {
        recall(t - first);
        StepBack(t);
      }
    }
    float drate = 0;  // Thousands of atomic additions to one sum would lose its last digits.
    ForEachKey([&](int i, int j) {
      const int key = first_key_ + 4 * i + j;
      drate += drates_[i][j];
      if (active_ && p_.decays() > 1 && key < p_.keys)
        plan_.parameters.a.Add(0, head_, key, drates_[i][j]);
    });
    drate = SumOverLaneBits(drate, 1, plan_.key_lanes);
    if (!active_ || first_key_ > 0) return;
    if (p_.decays() == 1) plan_.parameters.a.Add(0, head_, 0, drate);
    plan_.parameters.d.Add(0, head_, 0, dskip_);
    plan_.parameters.dt_bias.Add(0, head_, 0, dbias_);
  }

 private:
  __device__ __forceinline__ int64_t At(const HeadsView& view, int t) const {
    return view.Offset(b_, head_, start_ + t) + line_ * view.channel_stride;
  }
  __device__ __forceinline__ void LoadKeys(Keys& to, const HeadsView& view, int t) const {
    LoadRuns(to, view, view.channel_stride, plan_.aligned_keys, [&](int i) {
      const int key = first_key_ + 4 * i;
      return sequence::Run{view.Offset(b_, group_, start_ + t) + key * view.channel_stride,
                           p_.keys - key};
    });
  }
  __device__ __forceinline__ float Dot(const Keys& a, const Keys& b) const {
    float sum = 0;
    ForEachKey([&](int i, int j) { sum += a[i][j] * b[i][j]; });
    return SumOverLaneBits(sum, 1, plan_.key_lanes);
  }

  // Reads a token, and lets the state decay.
  __device__ __forceinline__ void Decay(int t) {
    const uint32_t gate_bits = LoadBits(p_.gate, At(p_.gate, t));
    const uint32_t v_bits = active_ ? LoadBits(p_.v, At(p_.v, t)) : 0;
    const uint32_t beta_bits = p_.is_delta() ? LoadBits(p_.beta, At(p_.beta, t)) : 0;
    LoadKeys(k_, p_.k, t);
    gate_ = FromBits(p_.gate, gate_bits) + bias_;
    v_ = FromBits(p_.v, v_bits);
    step_ = p_.is_delta() ? FromBits(p_.beta, beta_bits) : p_.softplus ? Softplus(gate_) : gate_;
    ForEachKey([&](int i, int j) {
      decay_[i][j] = DecayOf(p_.is_delta() ? gate_ : step_ * rates_[i][j]);
      h_[i][j] *= decay_[i][j];
    });
    residual_ = p_.is_delta() ? v_ - Dot(h_, k_) : v_;
  }

  __device__ __forceinline__ void Advance(int t) {
    Decay(t);
    ForEachKey([&](int i, int j) { h_[i][j] += step_ * residual_ * k_[i][j]; });
  }

  // With the state from before the token.
  __device__ __forceinline__ void StepBack(int t) {
    const uint32_t dout_bits = active_ ? LoadBits(p_.dout, At(p_.dout, t)) : 0;
    const uint32_t z_bits = p_.z.present() ? LoadBits(p_.z, At(p_.z, t)) : 0;
    Keys q, after;
    LoadKeys(q, p_.q, t);
    Decay(t);
    const bool leads = active_ && first_key_ == 0;
    const float u = step_ * residual_, skip = Load(p_.d, head_ * p_.d.head_stride);
    ForEachKey([&](int i, int j) { after[i][j] = h_[i][j] + u * k_[i][j]; });
    float dy = FromBits(p_.dout, dout_bits);
    if (p_.z.present()) {
      const float z = FromBits(p_.z, z_bits), y = Dot(after, q) + skip * v_;
      if (leads) Store(p_.dz, At(p_.dz, t), dy * y * SiluSlope(z));
      dy *= Silu(z);
    }
    dskip_ += dy * v_;
    const float scaled_dy = dy * static_cast<float>(p_.scale);
    ForEachKey([&](int i, int j) { dh_[i][j] += scaled_dy * q[i][j]; });
    const float du = Dot(dh_, k_), dresidual = du * step_;
    if (leads) Store(p_.dv, At(p_.dv, t), dresidual + dy * skip);

    const int64_t row = p_.sequences.FirstRow(b_) + t;
    const float drecalled = p_.is_delta() ? -dresidual : 0;
    float dgate = 0;
    ForEachKey([&](int i, int j) {
      const int key = first_key_ + 4 * i + j;
      const auto add = [&](const Sums& sums, float value) {
        value = SumOverLaneBits(value, plan_.key_lanes, kWarpSize);
        if (lane_ < plan_.key_lanes && key < p_.keys) sums.Add(row, group_, key, value);
      };
      add(plan_.dq, scaled_dy * after[i][j]);
      add(plan_.dk, u * dh_[i][j] + drecalled * h_[i][j]);
      dh_[i][j] += drecalled * k_[i][j];
      const float dlog_decay = dh_[i][j] * h_[i][j];
      dgate += p_.is_delta() ? dlog_decay : dlog_decay * rates_[i][j];
      drates_[i][j] += dlog_decay * step_;
      dh_[i][j] *= decay_[i][j];
    });
    dgate = SumOverLaneBits(dgate, 1, plan_.key_lanes);
    if (!p_.is_delta()) dgate = (dgate + du * v_) * (p_.softplus ? Sigmoid(gate_) : 1);
    dbias_ += dgate;
    if (!leads) return;
    const auto give = [&](const HeadsView& view, const Sums& sums, float value) {
      p_.lines > 1 ? sums.Add(row, head_, 0, value) : Store(view, At(view, t), value);
    };
    give(p_.dgate, plan_.dgate, dgate);
    if (p_.is_delta()) give(p_.dbeta, plan_.dbeta, du * residual_);
  }

  const ScanParams& p_;
  const Plan& plan_;
  int lane_, first_key_, b_, group_, head_, line_, start_;
  bool active_;
  float bias_, dbias_ = 0, dskip_ = 0;
  Keys rates_, drates_ = {}, h_ = {}, dh_ = {};

  // Of the token that was last read.
  float gate_, step_, v_, residual_;
  Keys k_, decay_;
};

__global__ void __launch_bounds__(kWarpLoopThreads, 2)
    Backward(const __grid_constant__ ScanParams p, const __grid_constant__ Plan plan,
             const int* refused) {
  if (!BeginIfSound(refused)) return;
  const int warp = (blockIdx.x * kWarpLoopThreads + threadIdx.x) / kWarpSize;
  ForEachWarpItem(plan.items, [&](int64_t item, int lane) {
    Line(p, plan, item, lane).Run(plan.states + warp * plan.vectors_in_warp + lane);
  });
}

}  // namespace
}  // namespace sequence

int64_t RecurrentBackwardBytes(const ScanParams& p) { return sequence::Plan(p, nullptr).bytes; }

cudaError_t LaunchRecurrentBackward(const ScanParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  const Plan plan(p, on.workspace);
  if (const cudaError_t error = Zero(on.workspace, plan.zeroed_bytes, on.stream)) return error;
  if (const cudaError_t error =
          Launch(Backward, plan.blocks, kWarpLoopThreads, on.stream, p, plan, on.refused))
    return error;
  const auto& [a, d, dt_bias] = plan.parameters;
  return LaunchStoreSums({plan.dq, plan.dk, plan.dgate, plan.dbeta, a, d, dt_bias}, on.stream);
}

}  // namespace kernelserve
