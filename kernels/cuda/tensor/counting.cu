#include "kernels/cuda/tensor/counting.h"
#include "kernels/cuda/tensor/words.cuh"

namespace kernelserve::tensor_ops {
namespace {

template <typename T>
__device__ __forceinline__ T ValueAt(const Elements& from, int i) {
  if constexpr (std::is_same_v<T, int64_t>) {
    return LoadInteger(from.dtype, from.data, i);
  } else if constexpr (std::is_same_v<T, double>) {
    return static_cast<const double*>(from.data)[i];
  } else {
    return LoadFloat(from.dtype, from.data, i);
  }
}

template <typename T>
__global__ void __launch_bounds__(kBlock) Bisect(const Search p, const int* refused) {
  const auto i = static_cast<int>(ThreadInGrid());
  if (i >= p.rows * p.count || IsSet(refused)) return;
  const int start = i / p.count * p.length;
  const T value = ValueAt<T>(p.values, i);
  int low = 0;
  for (int high = p.length; low < high;) {
    const int middle = low + (high - low) / 2;
    const int place =
        p.sorter.present() ? static_cast<int>(IndexAt(p.sorter, start + middle)) : middle;
    const T entry = ValueAt<T>(p.sequences, start + place);
    const bool is_past = p.after_equals ? entry > value : entry >= value;
    high = is_past ? middle : high;
    low = is_past ? low : middle + 1;
  }
  StoreBits(ElementBits(p.out.dtype) / 8, p.out.data, i, low);
}

__device__ __forceinline__ void AddTo(int64_t* total, int64_t more) {
  atomicAdd(reinterpret_cast<unsigned long long*>(total), more);
}

// In float32, so that a value on an edge goes where PyTorch puts it. -1 if it is outside.
__device__ __forceinline__ int BinOf(float value, float least, float most, int bins) {
  if (!(value >= least && value <= most)) return -1;
  float place = __fmul_rn(value - least, static_cast<float>(bins)) / (most - least);
  if (!isfinite(place) || isinf(most - least))
    place = (value / 2 - least / 2) / (most / 2 - least / 2) * static_cast<float>(bins);
  return min(max(__float2int_rd(place), 0), bins - 1);
}

constexpr int kSharedBins = 8192, kHistogramThreads = 512, kHistogramBatch = 8;

// Each block counts in shared memory, if the bins fit there.
__global__ void __launch_bounds__(kHistogramThreads)
    Count(const __grid_constant__ Histogram p, const int* refused) {
  __shared__ int counts[kSharedBins];
  if (IsSet(refused)) return;
  const int shared_bins = p.counts != nullptr && p.bins <= kSharedBins ? p.bins : 0;
  for (int bin = threadIdx.x; bin < shared_bins; bin += kHistogramThreads) counts[bin] = 0;
  __syncthreads();
  const bool is_index = IsInteger(p.x.dtype);
  float least = p.least, most = p.most;
  if (p.place_of_least != nullptr) {
    least = FloatOr(p.x, *p.place_of_least, 0);
    most = FloatOr(p.x, *p.place_of_most, 0);
    const float margin = least == most ? 1 : 0;
    least = Rounded(p.x.dtype, least - margin);
    most = Rounded(p.x.dtype, most + margin);
  }
  int highest = -1;
  const int64_t threads = int64_t{gridDim.x} * kHistogramThreads;
  for (int64_t first = ThreadInGrid(); first < p.count; first += kHistogramBatch * threads) {
    uint32_t bits[kHistogramBatch];
#pragma unroll
    for (int n = 0; n < kHistogramBatch; ++n) {
      const int64_t i = std::min<int64_t>(first + n * threads, p.count - 1);
      bits[n] = LoadBits<uint32_t>(min(ElementBits(p.x.dtype) / 8, 4), p.x.data,
                                   p.x.dtype == DType::kInt64 ? 2 * i : i);
    }
#pragma unroll
    for (int n = 0; n < kHistogramBatch; ++n) {
      if (first + n * threads >= p.count) break;
      const float value = p.x.dtype == DType::kFloat32
                              ? __uint_as_float(bits[n])
                              : Widen(p.x.dtype, static_cast<Half>(bits[n]));
      const int bin = is_index ? static_cast<int>(bits[n]) : BinOf(value, least, most, p.bins);
      highest = max(highest, bin);
      if (bin < 0 || p.counts == nullptr) continue;
      shared_bins > 0 ? static_cast<void>(atomicAdd(&counts[bin], 1)) : AddTo(p.counts + bin, 1);
    }
  }
  highest =
      Teams{__ffs(kHistogramThreads) - 1}.Reduce(highest, [](int a, int b) { return max(a, b); });
  if (threadIdx.x == 0 && p.used != nullptr)
    atomicMax(reinterpret_cast<long long*>(p.used), highest + 1LL);
  for (int bin = threadIdx.x; bin < shared_bins; bin += kHistogramThreads) {
    if (counts[bin] != 0) AddTo(p.counts + bin, counts[bin]);
  }
}

__device__ __forceinline__ void WriteIndex(const Listing& p, int i, int64_t slot) {
  for (int dim = p.rank - 1; dim >= 0; --dim) {
    static_cast<int64_t*>(p.out)[slot * p.rank + dim] = dim > 0 ? i % p.shape[dim] : i;
    if (dim > 0) i /= p.shape[dim];
  }
}

// A value's repeats are the distance from its first place to the next value's.
__device__ __forceinline__ void WriteDistinct(const Listing& p, int bytes, int i, int64_t slot,
                                              bool is_first) {
  if (p.inverse != nullptr) p.inverse[p.places[i]] = slot;
  if (p.repeats != nullptr && i + 1 == p.count) AddTo(p.repeats + slot, p.count);
  if (!is_first) return;
  StoreBits(bytes, p.out, slot, LoadBits<uint64_t>(bytes, p.x.data, i));
  if (p.repeats == nullptr || i == 0) return;
  AddTo(p.repeats + slot, -i);
  AddTo(p.repeats + slot - 1, i);
}

// A block takes a tile, and each warp a stretch of that.
__global__ void __launch_bounds__(kBlock)
    List(const __grid_constant__ Listing p, const KeyOrder order, const int* /*refused*/) {
  constexpr int kItems = Listing::kTile / kBlock;
  __shared__ int of_warps[kBlock / kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const int first = blockIdx.x * Listing::kTile + warp * kItems * kWarpSize + lane;
  const auto key_at = [&](int i) {
    return order.KeyOf(LoadBits<uint64_t>(order.bytes, p.x.data, i));
  };
  unsigned own = 0;
#pragma unroll
  for (int n = 0; n < kItems; ++n) {
    const int i = min(first + n * kWarpSize, p.count - 1);
    const uint64_t key = key_at(i);
    const bool is_listed = p.is_of_distinct ? key != key_at(max(i - 1, 0)) | i == 0 |
                                                  (order.infinity != 0 & key == order.all)
                                            : key != order.sign;
    own |= is_listed && first + n * kWarpSize < p.count ? 1U << n : 0;
  }
  const int of_warp = SumOverLanes<kWarpSize>(__popc(own));
  if (lane == 0) of_warps[warp] = of_warp;
  __syncthreads();
  int64_t before = p.only_counts || blockIdx.x == 0 ? 0 : p.tile_counts[blockIdx.x - 1];
  for (int other = 0; other < warp; ++other) before += of_warps[other];
  if (threadIdx.x == kBlock - 1) {
    if (p.only_counts) p.tile_counts[blockIdx.x] = before + of_warp;
    if (!p.only_counts && blockIdx.x + 1 == gridDim.x) *p.listed = before + of_warp;
  }
  if (p.only_counts) return;
#pragma unroll 1
  for (int n = 0; n < kItems; ++n) {
    const int i = first + n * kWarpSize;
    const bool is_listed = (own >> n & 1) != 0;
    const unsigned listed = __ballot_sync(kWholeWarp, is_listed);
    const int64_t slot = before + __popc(listed << (kWarpSize - 1 - lane)) - 1;
    before += __popc(listed);
    if (p.is_of_distinct && i < p.count) WriteDistinct(p, order.bytes, i, slot, is_listed);
    if (!p.is_of_distinct && is_listed) WriteIndex(p, i, slot);
  }
}

}  // namespace

cudaError_t LaunchSearch(const Search& p, const LaunchOn& on) {
  const DType dtype = p.sequences.dtype;
  return Start(IsInteger(dtype)           ? Bisect<int64_t>
               : dtype == DType::kFloat64 ? Bisect<double>
                                          : Bisect<float>,
               BlocksFor(p.rows * p.count), kBlock, on, p);
}

cudaError_t LaunchHistogram(const Histogram& p, const LaunchOn& on) {
  const int blocks = std::min(CeilDiv(p.count, 2 * kHistogramThreads * kHistogramBatch),
                              4 * kThreadsAtOnce / kHistogramThreads);
  return Start(Count, blocks, kHistogramThreads, on, p);
}

cudaError_t LaunchListing(const Listing& p, const LaunchOn& on) {
  return Start(List, CeilDiv(p.count, Listing::kTile), kBlock, on, p,
               KeyOrder(p.x.dtype, /*descending=*/false));
}

}  // namespace kernelserve::tensor_ops
