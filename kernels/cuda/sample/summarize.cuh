#pragma once

// The fused sampler's one pass over all logits.
//
// Span    The 1024 tokens that a warp reads.
// Group   The 32 that a lane has: 8 quads, spread over the span so that loads are whole lines.
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/sample/block.cuh"

namespace kernelserve::sample {

inline constexpr int kGroupQuads = 8, kSpanTokens = kWarpSize * kGroupQuads * 4;
inline constexpr int kSummaryThreads = 128;
inline constexpr int kSummaryTokens = kSummaryThreads / kWarpSize * kSpanTokens;

// Up to this top-k, the tokens in question are nearly always few enough for a short list.
inline constexpr int kMostForShortList = 320;

__device__ __forceinline__ int FirstOfQuad(int group, int quad) {
  return group / kWarpSize * kSpanTokens + (quad * kWarpSize + group % kWarpSize) * 4;
}

// Whether a draw has to consider too many tokens to try them all.
__device__ __forceinline__ bool IsWide(const SampleRow& options) {
  return !options.greedy() && (options.top_k == 0 || options.top_k > kMostForShortList);
}

// The sums are of weights, where the span's largest logit weighs 1. A largest is +inf for NaN.
struct alignas(16) SpanSummary {
  float largest_raw, raw_sum;
  float largest, tempered_sum;  // The sum is there only for top-p alone.
};

// A mask or a history leaves most logits as they were, so a group notes only what differs. Each
// quad has a byte, whose low bits are for tokens that the mask forbids.
using GroupEdits = uint64_t;
inline constexpr uint32_t kQuadIsReplaced = 1 << 4;

struct Summaries {
  int spans;  // At each position.
  PositionsView adjusted;
  SpanSummary* of_spans;
  float* largest;      // Of each group.
  float* largest_raw;  // The same array, unless the logits are adjusted.
  float* headroom;     // If the draw is wide: how far over its largest a group can score.
  GroupEdits* edits;   // If not null, `adjusted` holds only the quads that were replaced.
};

__device__ __forceinline__ float LargestOf(const Quad (&quads)[kGroupQuads]) {
  float largest = -kInf;
#pragma unroll
  for (int n = 0; n < kGroupQuads; ++n) largest = fmaxf(largest, quads[n].Largest());
  return largest;
}

template <typename Visit>
__device__ __forceinline__ void Change(Quad (&quads)[kGroupQuads], Visit visit) {
#pragma unroll
  for (int n = 0; n < kGroupQuads * 4; ++n)
    visit(quads[n / 4].first + n % 4, quads[n / 4].values[n % 4]);
}

// Over the warp. It is NaN if any logit is NaN or +inf.
template <typename Weight>
__device__ __forceinline__ float SumOf(const Quad (&quads)[kGroupQuads], Weight weight) {
  float sums[4] = {};
#pragma unroll
  for (int n = 0; n < kGroupQuads * 4; ++n) sums[n % 4] += weight(quads[n / 4].values[n % 4]);
  return SumOverLanes<kWarpSize>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// A zeroed int for each of the block's tokens. The whole block calls this, and the next two.
__device__ __forceinline__ int* ClearedSlots() {
  __shared__ int4 slots[kSummaryTokens / 4];
#pragma unroll
  for (int quad = 0; quad < kGroupQuads; ++quad) slots[quad * kSummaryThreads + threadIdx.x] = {};
  __syncthreads();
  return &slots[0].x;
}

__device__ __forceinline__ void AddSparseBias(const SamplePosition& at, int block_first,
                                              Quad (&quads)[kGroupQuads]) {
  int* const marks = ClearedSlots();
  at.MarkBiases(threadIdx.x, kSummaryThreads, block_first, kSummaryTokens, marks);
  __syncthreads();
  Change(quads, [&](int token, float& logit) {
    logit = at.WithSparseBias(logit, marks[token - block_first]);
  });
  __syncthreads();  // The penalties use the slots next.
}

// How often each of the block's tokens is in the history.
__device__ __forceinline__ const int* CountPastTokens(const SamplePosition& at, int block_first) {
  int* const counts = ClearedSlots();
  at.ForEachPastToken(threadIdx.x, kSummaryThreads, [&](int token) {
    if (const unsigned i = token - block_first; i < kSummaryTokens) atomicAdd(&counts[i], 1);
  });
  __syncthreads();
  return counts;
}

__device__ __forceinline__ void Penalize(const SamplePosition& at, const SampleRow& options,
                                         int block_first, Quad (&quads)[kGroupQuads]) {
  const int* const counts = CountPastTokens(at, block_first);
  Change(quads, [&](int token, float& logit) {
    logit = options.Penalized(logit, counts[token - block_first]);
  });
}

__device__ __forceinline__ void AddBias(const SamplePosition& at, Quad (&quads)[kGroupQuads]) {
  Quad bias[kGroupQuads];
#pragma unroll
  for (int n = 0; n < kGroupQuads; ++n) bias[n].first = quads[n].first;
  TokenValues(at, at.p.logit_bias).Load(bias);
#pragma unroll
  for (int n = 0; n < kGroupQuads * 4; ++n) quads[n / 4].values[n % 4] += bias[n / 4].values[n % 4];
}

// Tokens past the end are -inf already, so any entry of the mask will do for them.
__device__ __forceinline__ void Mask(const SamplePosition& at, Quad (&quads)[kGroupQuads]) {
  const int last = at.p.vocabulary - 1;
  if (at.p.token_mask.dtype == DType::kBool) {
    Change(quads, [&](int token, float& logit) {
      if (at.p.token_mask.At<uint8_t>(at.row, at.position, min(token, last)) == 0) logit = -kInf;
    });
    return;
  }
#pragma unroll
  for (int n = 0; n < kGroupQuads; ++n) {
    Quad& quad = quads[n];
    const uint32_t word =
        at.p.token_mask.At<uint32_t>(at.row, at.position, min(quad.first, last) / 32);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((word >> (quad.first % 32 + i) & 1) == 0) quad.values[i] = -kInf;
    }
  }
}

__device__ __forceinline__ void StoreQuad(const Quad& quad, float* adjusted) {
  const auto& [first, values] = quad;
  *reinterpret_cast<float4*>(adjusted + first) = {values[0], values[1], values[2], values[3]};
}

// For a mask of bits, or none.
__device__ __forceinline__ GroupEdits ForbiddenTokens(const SamplePosition& at, int group) {
  GroupEdits edits = 0;
  if (!at.p.token_mask.present()) return edits;
#pragma unroll
  for (int quad = 0; quad < kGroupQuads; ++quad) {
    const int first = min(FirstOfQuad(group, quad), at.p.vocabulary - 1);
    const uint32_t word = at.p.token_mask.At<uint32_t>(at.row, at.position, first / 32);
    edits |= GroupEdits{~word >> group % 8 * 4 & 15} << 8 * quad;
  }
  return edits;
}

// Applies the penalties and `edits`, and adds the former to the latter. `counts` may be null.
__device__ __forceinline__ void Edit(const SamplePosition& at, const SampleRow& options,
                                     const int* counts, float* adjusted, GroupEdits& edits,
                                     Quad (&quads)[kGroupQuads]) {
#pragma unroll
  for (int n = 0; n < kGroupQuads; ++n) {
    Quad& quad = quads[n];
    const int4 seen = counts == nullptr
                          ? int4{}
                          : *reinterpret_cast<const int4*>(counts + quad.first % kSummaryTokens);
    if ((seen.x | seen.y | seen.z | seen.w) != 0) {
      const auto each = std::bit_cast<std::array<int, 4>>(seen);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float logit = options.Penalized(quad.values[i], each[i]);
        quad.values[i] = isnan(logit) ? kInf : logit;
      }
      StoreQuad(quad, adjusted);
      edits |= GroupEdits{kQuadIsReplaced} << 8 * n;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((edits >> (8 * n + i) & 1) != 0) quad.values[i] = -kInf;
    }
  }
}

// Each has a kernel of its own, so that an op pays no registers for steps that it lacks.
enum class Adjusting : uint8_t { kNone, kByEdits, kDense, kWithSparseBias };

// SamplePosition::Adjusted for a group, with each step's loads made together. NaN becomes +inf.
template <Adjusting kAdjusting>
__device__ __forceinline__ void Adjust(const SamplePosition& at, const SampleRow& options,
                                       int block_first, const PositionsView& adjusted,
                                       Quad (&quads)[kGroupQuads]) {
  if (at.p.logit_bias.present()) AddBias(at, quads);
  if constexpr (kAdjusting == Adjusting::kWithSparseBias) AddSparseBias(at, block_first, quads);
  if (at.p.penalizes) Penalize(at, options, block_first, quads);
  if (at.p.token_mask.present()) Mask(at, quads);
  Change(quads, [](int, float& logit) { logit = isnan(logit) ? kInf : logit; });
#pragma unroll
  for (int n = 0; n < kGroupQuads; ++n) {
    const Quad& quad = quads[n];
    if (quad.first < at.p.vocabulary) StoreQuad(quad, &adjusted.At<float>(at.row, at.position, 0));
  }
}

// A token's Gumbel noise is at most -log(u), and near that where it is large. `tempering` is from
// the group's own largest logit.
__device__ __forceinline__ float Headroom(const SampleRow& options, const Tempering& tempering,
                                          const Quad (&quads)[kGroupQuads]) {
  float most = -kInf;
#pragma unroll
  for (int n = 0; n < kGroupQuads; ++n) {
    const Quad& quad = quads[n];
    const PhiloxWords words = options.Words(quad.first / 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Rounding u down keeps it a bound, and takes no conversion.
      const float u = __uint_as_float(words[i] >> 9 | 0x3F800000) - 1 + 0x1p-33F;
      most = fmaxf(most, tempering.Scaled(quad.values[i]) - __logf(u));
    }
  }
  return most;
}

template <Adjusting kAdjusting>
__global__ void __launch_bounds__(kSummaryThreads, kAdjusting < Adjusting::kDense ? 8 : 4)
    Summarize(const __grid_constant__ SampleParams p, const __grid_constant__ Summaries to) {
  constexpr bool kAdjusts = kAdjusting != Adjusting::kNone;
  TriggerDependentLaunch();
  const int blocks = CeilDiv(p.vocabulary, kSummaryTokens), index = blockIdx.x / blocks;
  const int block = blockIdx.x % blocks, group = block * kSummaryThreads + threadIdx.x;
  const SamplePosition at(p, index);
  Quad quads[kGroupQuads];
#pragma unroll
  for (int quad = 0; quad < kGroupQuads; ++quad) quads[quad].first = FirstOfQuad(group, quad);
  TokenValues(at, p.logits).Load</*kStreaming=*/true>(quads);
  GridDependencySync();  // For the rows' options.
  const SampleRow options = at.Options();
  GroupEdits edits = 0;
  const int* counts = nullptr;
  if constexpr (kAdjusting == Adjusting::kByEdits) {
    edits = ForbiddenTokens(at, group);
    if (p.penalizes) counts = CountPastTokens(at, block * kSummaryTokens);
  }

  const auto finite = [](float largest) { return largest == -kInf ? 0 : largest; };
  const float own_raw = LargestOf(quads);
  SpanSummary span{.largest_raw = MaxOverLanes<kWarpSize>(own_raw)};
  span.raw_sum = SumOf(quads, [&, top = finite(span.largest_raw)](float logit) {
    return FastExp2((logit - top) * std::numbers::log2e_v<float>);
  });
  if (isnan(span.raw_sum)) span.largest_raw = kInf;

  float own = own_raw;
  span.largest = span.largest_raw;
  if constexpr (kAdjusts) {
    if constexpr (kAdjusting == Adjusting::kByEdits) {
      Edit(at, options, counts, &to.adjusted.At<float>(at.row, at.position, 0), edits, quads);
    } else {
      Adjust<kAdjusting>(at, options, block * kSummaryTokens, to.adjusted, quads);
    }
    own = LargestOf(quads);
    span.largest = MaxOverLanes<kWarpSize>(own);
  }
  if (group / kWarpSize >= to.spans) return;

  const int64_t slot = int64_t{index} * to.spans * kWarpSize + group;
  to.largest[slot] = own;
  if (kAdjusts) to.largest_raw[slot] = own_raw;
  if (kAdjusting == Adjusting::kByEdits) to.edits[slot] = edits;
  if (IsWide(options)) {
    span.tempered_sum = span.raw_sum;
    if (options.top_p < 1 && (kAdjusts || options.temperature != 1)) {
      const Tempering tempering(finite(span.largest), options.temperature);
      span.tempered_sum = SumOf(quads, [&](float logit) { return tempering.Weight(logit); });
    }
    to.headroom[slot] = Headroom(options, Tempering(finite(own), options.temperature), quads);
  }
  if (group % kWarpSize == 0) to.of_spans[slot / kWarpSize] = span;
}

}  // namespace kernelserve::sample
