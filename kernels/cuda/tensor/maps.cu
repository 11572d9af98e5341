#include <cmath>
#include <numbers>

#include "kernels/common/numeric/slope.h"
#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/tensor/maps.h"
#include "kernels/cuda/tensor/runs.cuh"

namespace kernelserve::tensor_ops {
namespace {

// A thread takes a run. As in PyTorch, a clamp passes the gradient at its bounds.
template <typename Element>
__global__ void __launch_bounds__(kBlock)
    ApplyGate(const __grid_constant__ Gate p, Divisor by_runs, const int* /*refused*/) {
  const auto thread = static_cast<int>(ThreadInGrid());
  const int row = by_runs.Divide(thread), column = by_runs.Remainder(thread) * kRun<Element>;
  if (row >= p.rows) return;
  const int count = p.length - column;
  const auto at = [&](const SpacedRows& rows) {
    return static_cast<Element*>(rows.data) + row * rows.stride + column;
  };
  auto gates = LoadSome(p.dtype, at(p.gate), count), ups = LoadSome(p.dtype, at(p.up), count);
  if (p.is_forward) {
#pragma unroll
    for (int i = 0; i < kRun<Element>; ++i) ups[i] = __fdividef(ups[i], 1 + expf(-gates[i]));
    return StoreSome(p.dtype, at(p.dgate), count, ups);
  }
  const auto dout = LoadSome(p.dtype, at(p.dout), count);
  const auto differentiate = [&](Activation activation) {
#pragma unroll
    for (int i = 0; i < kRun<Element>; ++i) {
      const bool gate_is_cut = gates[i] > p.limit, up_is_cut = fabsf(ups[i]) > p.limit;
      const float gate = gate_is_cut ? p.limit : gates[i];
      const float up = (up_is_cut ? copysignf(p.limit, ups[i]) : ups[i]) + p.up_offset;
      const float activated = activation == Activation::kSilu ? gate / (1 + expf(-p.alpha * gate))
                                                              : Activate(activation, gate);
      gates[i] = gate_is_cut ? 0 : dout[i] * up * Slope(activation, p.alpha * gate);
      ups[i] = up_is_cut ? 0 : dout[i] * activated;
    }
  };
  p.activation == Activation::kSilu ? differentiate(Activation::kSilu)
                                    : differentiate(p.activation);
  StoreSome(p.dtype, at(p.dgate), count, gates);
  StoreSome(p.dtype, at(p.dup), count, ups);
}

constexpr int kHeadsPerThread = 8;

// Angles are reduced in float64, since float32 would lose them at large positions.
__device__ __noinline__ float2 TurnOf(const RopeBackward& p, int64_t position, int pair) {
  if (p.cos.present())
    return {FloatOr(p.cos, position * p.pairs + pair, 0),
            FloatOr(p.sin, position * p.pairs + pair, 0)};
  const double circles =
      static_cast<double>(position) * exp2(-p.log2_theta * pair) * (std::numbers::inv_pi / 2);
  float2 turn;
  sincospif(static_cast<float>(2 * (circles - rint(circles))), &turn.y, &turn.x);
  return turn;
}

// A thread takes a run of pairs in a few heads of one token. log2_theta is divided by the pairs.
template <typename Element>
__global__ void __launch_bounds__(kBlock)
    TurnBack(const __grid_constant__ RopeBackward p, const int* refused) {
  constexpr int kCount = kRun<Element>;
  const int runs = CeilDiv(p.pairs, kCount), groups = CeilDiv(p.heads, kHeadsPerThread);
  const auto thread = static_cast<int>(ThreadInGrid());
  const int pair = thread % runs * kCount, group = thread / runs % groups;
  const int token = thread / runs / groups, count = min(p.pairs - pair, kCount);
  if (token >= p.tokens || IsSet(refused)) return;
  const int64_t position = IndexAt(p.positions, token);
  float2 turns[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) turns[i] = TurnOf(p, position, pair + min(i, count - 1));
  const int first = p.interleaved ? 2 * pair : pair, gap = p.interleaved ? kCount : p.pairs;
  const int counts[2] = {p.interleaved ? 2 * count : count,
                         p.interleaved ? 2 * count - kCount : count};
  const DType dtype = p.dout.dtype;
#pragma unroll 1
  for (int head = group; head < p.heads; head += groups) {
    const int offset = (token * p.heads + head) * p.channels + first;
    const Element* const from = static_cast<const Element*>(p.dout.data) + offset;
    Floats<kCount> v[2] = {LoadSome(dtype, from, counts[0]),
                           LoadSome(dtype, from + gap, counts[1])};
    const auto turn = [&](float& a, float& b, int n) {
      const float old = a;
      a = old * turns[n].x + b * turns[n].y;
      b = b * turns[n].x - old * turns[n].y;
    };
    if (p.interleaved) {
#pragma unroll
      for (int n = 0; n < kCount; ++n)
        turn(v[2 * n / kCount][2 * n % kCount], v[2 * n / kCount][2 * n % kCount + 1], n);
    } else {
#pragma unroll
      for (int n = 0; n < kCount; ++n) turn(v[0][n], v[1][n], n);
    }
    StoreSome(dtype, static_cast<Element*>(p.out) + offset, counts[0], v[0]);
    StoreSome(dtype, static_cast<Element*>(p.out) + offset + gap, counts[1], v[1]);
  }
}

__device__ __noinline__ double GumbelOf(uint32_t word) { return Draws::Gumbel(word); }

// A thread takes a run, which is one or two blocks of draws.
template <typename Element>
__global__ void __launch_bounds__(kBlock)
    Draw(const __grid_constant__ RandomMap p, uint64_t threshold, float factor,
         const int* refused) {
  constexpr int kCount = kRun<Element>;
  const unsigned first = static_cast<unsigned>(ThreadInGrid()) * kCount;
  if (first >= p.count || IsSet(refused)) return;
  const DType dtype = p.out.dtype;
  const uint4 run =
      p.x.present() ? LoadRun(static_cast<const Element*>(p.x.data) + first) : uint4{};
  uint32_t words[kCount];
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const PhiloxWords block = p.draws.Block((first + i) / 4);
    memcpy(words + i, &block, sizeof(block));
  }
  Floats<kCount> values = WidenRun<Element>(dtype, run);
  const auto map = [&](RandomMap::Kind kind, auto result) {
    if (p.kind != kind) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = result(i);
  };
  map(RandomMap::kUniform, [&](int i) { return Draws::Uniform(words[i], dtype); });
  map(RandomMap::kNormal,
      [&](int i) { return Draws::Normals(words[i & ~1], words[i | 1])[i % 2]; });
  // Rounding down keeps the comparison exact.
  map(RandomMap::kBernoulli,
      [&](int i) { return __uint2float_rd(words[i]) * 0x1p-32F < values[i] ? 1.0F : 0.0F; });
  map(RandomMap::kDropout, [&](int i) { return values[i] * (words[i] < threshold ? 0 : factor); });
  if constexpr (sizeof(Element) == 4) {
    map(RandomMap::kGumbelNoise,
        [&](int i) { return static_cast<float>((values[i] + GumbelOf(words[i])) / p.setting); });
  }
  StoreSome(dtype, static_cast<Element*>(p.out.data) + first, p.count - first, values);
}

}  // namespace

cudaError_t LaunchGate(const Gate& p, const LaunchOn& on) {
  const int runs = CeilDiv(p.length, 128 / ElementBits(p.dtype));
  return Start(p.dtype == DType::kFloat32 ? ApplyGate<float> : ApplyGate<Half>,
               BlocksFor(p.rows * runs), kBlock, on, p, Divisor(runs));
}

cudaError_t LaunchRopeBackward(const RopeBackward& rope, const LaunchOn& on) {
  RopeBackward p = rope;
  p.log2_theta /= p.pairs;
  const int runs = CeilDiv(p.pairs, 128 / ElementBits(p.dout.dtype));
  return Start(p.dout.dtype == DType::kFloat32 ? TurnBack<float> : TurnBack<Half>,
               BlocksFor(p.tokens * CeilDiv(p.heads, kHeadsPerThread) * runs), kBlock, on, p);
}

cudaError_t LaunchRandomMap(const RandomMap& p, const LaunchOn& on) {
  const double chance = p.kind == RandomMap::kDropout ? p.setting : 0;
  return Start(p.out.dtype == DType::kFloat32 ? Draw<float> : Draw<Half>,
               BlocksFor(CeilDiv(p.count, 128 / ElementBits(p.out.dtype))), kBlock, on, p,
               Draws::Threshold(chance), static_cast<float>(1 / (1 - chance)));
}

}  // namespace kernelserve::tensor_ops
