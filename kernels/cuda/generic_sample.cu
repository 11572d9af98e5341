// Sampling with exact filters and no sort. One block draws one row's token.
//
// Passes   1     the largest logit, which also finds bad values and answers a greedy row
//          3     for top-k, and 3 for top-p: a radix select of the smallest logit that is kept
//          1     the draw: the kept token with the largest logit plus Gumbel noise
// Order    Mass is summed in 64-bit fixed point, so the order of threads cannot change a token.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/warp.cuh"

namespace kernelserve {
namespace {

using Count = unsigned long long;  // What atomicAdd takes.

constexpr int kThreads = 1024;
constexpr int kDigitBits = 11, kBins = 1 << kDigitBits, kBinsPerThread = kBins / kThreads;

// The likeliest token's mass. 2^24 tokens of it still fit in 64 bits.
constexpr float kUnitMass = 0x1p39F;

// An integer that sorts as the float does, with one zero.
__device__ uint32_t OrderedKey(float value) {
  const uint32_t bits = __float_as_uint(value == 0 ? 0.0F : value);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

// Sorts by value, and then by lowest token.
__device__ Count Ranked(float value, int token) {
  return Count{OrderedKey(value)} << 32 | ~static_cast<uint32_t>(token);
}
__device__ int TokenOf(Count ranked) { return static_cast<int>(~static_cast<uint32_t>(ranked)); }

using Reduce = cub::BlockReduce<Count, kThreads>;
using Scan = cub::BlockScan<Count, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct SharedStorage {
  Count histogram[kBins];
  Reduce::TempStorage reduce;
  Scan::TempStorage scan;
  Count best, still_needed;
  uint32_t prefix;
};

struct Row {
  const SampleParams& p;
  int64_t offset;

  __device__ float operator[](int token) const {
    return LoadFloat(p.dtype, p.logits, offset + token * p.token_stride);
  }
};

__device__ Count BlockMax(SharedStorage& shared, Count value) {
  __syncthreads();
  value = Reduce(shared.reduce).Reduce(value, [](Count a, Count b) { return a > b ? a : b; });
  if (threadIdx.x == 0) shared.best = value;
  __syncthreads();
  return shared.best;
}

// The largest key at which the weights of it and all larger keys reach `target(total weight)`,
// which is from 1 to the total. Keys under `floor` weigh nothing.
template <typename Weight, typename Target>
__device__ uint32_t SelectKey(SharedStorage& shared, const Row& row, uint32_t floor, Weight weight,
                              Target target) {
  uint32_t prefix = 0;  // The digits found so far; `known` masks them.
  uint32_t known = 0;
  Count needed = 0;
  for (int top = 32; top > 0; top -= kDigitBits) {
    const int shift = max(top - kDigitBits, 0);
    __syncthreads();
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) shared.histogram[bin] = 0;
    __syncthreads();
    for (int token = threadIdx.x; token < row.p.vocabulary; token += kThreads) {
      const float logit = row[token];
      const uint32_t key = OrderedKey(logit);
      if (key < floor || (key & known) != prefix) continue;
      if (const Count amount = weight(logit); amount != 0) {
        atomicAdd(&shared.histogram[(key & ~known) >> shift], amount);
      }
    }
    __syncthreads();

    Count own[kBinsPerThread], above[kBinsPerThread], total = 0;
    const int first_bin = kBins - 1 - threadIdx.x * kBinsPerThread;  // Largest first.
    for (int i = 0; i < kBinsPerThread; ++i) own[i] = shared.histogram[first_bin - i];
    Scan(shared.scan).ExclusiveSum(own, above, total);
    if (known == 0) needed = target(total);
    for (int i = 0; i < kBinsPerThread; ++i) {
      if (above[i] < needed && needed <= above[i] + own[i]) {
        shared.prefix = prefix | static_cast<uint32_t>(first_bin - i) << shift;
        shared.still_needed = needed - above[i];
      }
    }
    __syncthreads();
    prefix = shared.prefix;
    needed = shared.still_needed;
    known = ~0U << shift;
  }
  return prefix;
}

__device__ int Draw(SharedStorage& shared, const Row& row, const SampleRow& options,
                    float largest) {
  const auto scaled = [&](float logit) { return (logit - largest) / options.temperature; };
  uint32_t floor = 0;
  if (options.top_k > 0) {
    floor = SelectKey(
        shared, row, floor, [](float) { return Count{1}; },
        [&](Count) { return static_cast<Count>(options.top_k); });
  }
  if (options.top_p < 1) {
    floor = SelectKey(
        shared, row, floor,
        [&](float logit) { return __float2ull_rn(expf(scaled(logit)) * kUnitMass); },
        [&](Count total) { return __double2ull_ru(options.top_p * static_cast<double>(total)); });
  }

  const float lowest = logf(options.min_p);
  Count best = 0;
  for (int group = threadIdx.x; group * 4 < row.p.vocabulary; group += kThreads) {
    float scores[4];
    bool any_kept = false;
    for (int i = 0; i < 4; ++i) {
      const float logit = group * 4 + i < row.p.vocabulary ? row[group * 4 + i] : -kInf;
      const bool kept = OrderedKey(logit) >= floor && scaled(logit) >= lowest;
      scores[i] = kept ? scaled(logit) : -kInf;
      any_kept |= kept;
    }
    if (!any_kept) continue;
    const PhiloxWords words = options.Words(group);
    for (int i = 0; i < 4; ++i) {
      best = max(best, Ranked(scores[i] + GumbelNoise(words[i]), group * 4 + i));
    }
  }
  return TokenOf(BlockMax(shared, best));
}

__global__ void __launch_bounds__(kThreads) GenericSample(const __grid_constant__ SampleParams p) {
  __shared__ SharedStorage shared;
  const Row row{p, blockIdx.x * p.row_stride};
  const SampleRow options = p.rows[blockIdx.x];

  Count best = 0;
  for (int token = threadIdx.x; token < p.vocabulary; token += kThreads) {
    const float logit = row[token];
    best = max(best, Ranked(isnan(logit) ? kInf : logit, token));
  }
  int token = TokenOf(BlockMax(shared, best));
  const float largest = row[token];
  if (!isfinite(largest)) {
    if (threadIdx.x == 0) {
      p.errors->Report(largest < 0 ? ValueError::kNoTokenLeft : ValueError::kLogitNotFinite,
                       blockIdx.x);
    }
    return;
  }
  if (!options.greedy()) token = Draw(shared, row, options, largest);
  if (threadIdx.x == 0) p.tokens[blockIdx.x * p.tokens_stride] = token;
}

}  // namespace

cudaError_t LaunchGenericSample(const SampleParams& params, cudaStream_t stream) {
  GenericSample<<<params.batch, kThreads, 0, stream>>>(params);
  return cudaGetLastError();
}

}  // namespace kernelserve
