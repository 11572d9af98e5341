#pragma once

// The exact threshold of top-k or top-p, by a radix selection on the logits' bits.
#include "kernels/cuda/sample/block.cuh"

namespace kernelserve::sample {

inline constexpr int kDigitBits = 11, kBins = 1 << kDigitBits, kThreadBins = kBins / kThreads;

// The sum of `value` over the threads before this one, and over all.
struct Sums {
  Word before, total;
};
__device__ __forceinline__ Sums BlockScan(Word value) {
  __shared__ Word of_warps[kWarps];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  Word running = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Word earlier = __shfl_up_sync(kWholeWarp, running, distance);
    if (lane >= distance) running += earlier;
  }
  __syncthreads();
  if (lane == kWarpSize - 1) of_warps[warp] = running;
  __syncthreads();
  const Word other = of_warps[lane % kWarps];
  return {running - value + SumOverLanes<kWarps>(lane % kWarps < warp ? other : 0),
          SumOverLanes<kWarps>(other)};
}

struct SelectionState {
  Word bins[kBins];
  Word still_needed;
  uint32_t bin;
};
__device__ __forceinline__ SelectionState& SharedSelection() {
  __shared__ SelectionState state;
  return state;
}

__device__ __forceinline__ void AddToBin(unsigned& bin, unsigned count) { atomicAdd(&bin, count); }

// By halves, since shared memory adds 64 bits only through a loop that retries.
__device__ __forceinline__ void AddToBin(Mass& bin, Mass mass) {
  auto* const halves = reinterpret_cast<unsigned*>(&bin);
  const auto low = static_cast<unsigned>(mass);
  const bool carries = atomicAdd(&halves[0], low) + low < low;
  if (const unsigned high = (mass >> 32) + carries; high != 0) atomicAdd(&halves[1], high);
}

// Of the logits from `floor` to `largest`, the one at which `amount(logit)`, summed from the
// largest down, reaches `target(total)`, which is above 0. It is `floor` if the sum never does.
template <typename Source, typename Amount, typename Target>
__device__ __forceinline__ float Select(const Source& source, float floor, float largest,
                                        Amount amount, Target target) {
  SelectionState& state = SharedSelection();
  auto* const bins = reinterpret_cast<decltype(amount(0))*>(state.bins);
  uint32_t low = OrderedKey(floor), span = OrderedKey(largest) - low;
  for (Word needed = 0; span > 0; needed = state.still_needed) {
    const int shift = max(32 - __clz(span) - kDigitBits, 0);
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) bins[bin] = 0;
    __syncthreads();
    source.template ForEachQuad<2>(ValueOfKey(low), [&](const Quad& quad) {
      quad.ForEach([&](int, float logit) {
        if (const uint32_t distance = OrderedKey(logit) - low; distance <= span) {
          if (const auto added = amount(logit); added != 0)
            AddToBin(bins[distance >> shift], added);
        }
      });
    });
    __syncthreads();

    const int first_bin = kBins - 1 - threadIdx.x * kThreadBins;  // The largest come first.
    Word own = 0;
    for (int i = 0; i < kThreadBins; ++i) own += bins[first_bin - i];
    auto [above, total] = BlockScan(own);
    if (needed == 0) needed = target(total);
    if (needed > total) return floor;
    for (int i = 0; i < kThreadBins; above += bins[first_bin - i++]) {
      if (above < needed && needed <= above + bins[first_bin - i]) {
        state.bin = first_bin - i;
        state.still_needed = needed - above;
      }
    }
    __syncthreads();
    low += state.bin << shift;
    span = min(span - (state.bin << shift), (1U << shift) - 1);
  }
  return ValueOfKey(low);
}

// The smallest logit that top-k keeps. It is known to be from `floor` to `largest`.
template <typename Source>
__device__ __forceinline__ float TopKFloor(const Source& source, int top_k, float floor,
                                           float largest) {
  if (top_k == 0) return floor;
  return Select(
      source, floor, largest, [](float) { return 1U; }, [&](Word) { return Word(top_k); });
}

// The mass that top-p's tokens must reach, out of `total`.
__device__ __forceinline__ Mass TopPMass(float top_p, Mass total) {
  return __double2ull_ru(top_p * static_cast<double>(total));
}

// The smallest logit that top-p keeps, of those from `floor` up.
template <typename Source>
__device__ __forceinline__ float TopPFloor(const Source& source, const SampleRow& options,
                                           float floor, float largest) {
  if (options.top_p == 1) return floor;
  const Tempering tempering(largest, options.temperature);
  return Select(
      source, floor, largest, [&](float logit) { return MassOf(tempering.Weight(logit)); },
      [&](Mass total) { return TopPMass(options.top_p, total); });
}

}  // namespace kernelserve::sample
