#pragma once

// Floats in runs of 16 bytes, and teams of threads that share a row of them. An Element is float,
// or Half for both 16-bit dtypes.
#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cstdint>

#include "kernels/common/numeric/typed_element.h"
#include "kernels/cuda/primitives/warp.cuh"
#include "kernels/cuda/tensor/launch_on.h"

namespace kernelserve::tensor_ops {

using Half = uint16_t;

template <typename Element>
inline constexpr int kRun = 16 / sizeof(Element);

template <int kCount>
using Floats = std::array<float, kCount>;

inline constexpr int kBlock = 256, kLargestTeam = 1024;

// About as many threads as the largest card holds. Work is cut by this and not by the card at hand,
// so that every card adds in the same order.
inline constexpr int kThreadsAtOnce = 1 << 18;

inline unsigned BlocksFor(int64_t threads) {
  return static_cast<unsigned>(CeilDiv<int64_t>(threads, kBlock));
}

template <typename... Parameters, typename... Arguments>
cudaError_t Start(void (*kernel)(Parameters...), dim3 blocks, int threads, const LaunchOn& on,
                  const Arguments&... arguments) {
  kernel<<<blocks, threads, 0, on.stream>>>(arguments..., on.refused);
  return cudaGetLastError();
}

__device__ __forceinline__ bool IsSet(const int* flag) { return flag != nullptr && *flag != 0; }

__device__ __forceinline__ int64_t ThreadInGrid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ float FloatOr(const Elements& from, int64_t i, float if_absent) {
  return from.present() ? LoadFloat(from.dtype, from.data, i) : if_absent;
}

// For int32 or int64.
__device__ __forceinline__ int64_t IndexAt(const Elements& from, int64_t i) {
  return from.dtype == DType::kInt64 ? static_cast<const int64_t*>(from.data)[i]
                                     : static_cast<const int32_t*>(from.data)[i];
}

// Within a few last places for the x of at most 0 whose results count in a sum.
__device__ __forceinline__ float QuickExp(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504F));
  return result;
}

__device__ __forceinline__ float Widen(DType /*dtype*/, float value) { return value; }
__device__ __forceinline__ int64_t Widen(DType /*dtype*/, int64_t value) { return value; }
__device__ __forceinline__ float Widen(DType dtype, Half bits) {
  return dtype == DType::kFloat16 ? __half2float(__ushort_as_half(bits))
                                  : __uint_as_float(uint32_t{bits} << 16);
}

template <typename Element>
__device__ __forceinline__ uint4 LoadRun(const Element* from) {
  return *reinterpret_cast<const uint4*>(from);
}

template <typename Element>
__device__ __forceinline__ Floats<kRun<Element>> WidenRun(DType dtype, uint4 run) {
  if constexpr (sizeof(Element) == 4) {
    return std::bit_cast<Floats<4>>(run);
  } else {
    const auto words = std::bit_cast<std::array<uint32_t, 4>>(run);
    Floats<8> values;
    const auto widen_as = [&](DType known) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values[2 * i] = Widen(known, static_cast<Half>(words[i]));
        values[2 * i + 1] = known == DType::kBFloat16
                                ? __uint_as_float(words[i] & 0xFFFF0000U)
                                : Widen(known, static_cast<Half>(words[i] >> 16));
      }
    };
    dtype == DType::kFloat16 ? widen_as(DType::kFloat16) : widen_as(DType::kBFloat16);
    return values;
  }
}

// One element, or an aligned run.
template <int kCount, typename Element>
__device__ __forceinline__ Floats<kCount> Load(DType dtype, const Element* from) {
  if constexpr (kCount == 1) {
    return {Widen(dtype, *from)};
  } else {
    return WidenRun<Element>(dtype, LoadRun(from));
  }
}

template <typename Element, size_t kCount>
__device__ __forceinline__ void Store(DType dtype, Element* to,
                                      const std::array<float, kCount>& values) {
  if constexpr (kCount == 1) {
    if constexpr (sizeof(Element) == 4) {
      *to = values[0];
    } else {
      *to = dtype == DType::kFloat16 ? __half_as_ushort(__float2half_rn(values[0]))
                                     : __bfloat16_as_ushort(__float2bfloat16_rn(values[0]));
    }
  } else if constexpr (sizeof(Element) == 4) {
    *reinterpret_cast<float4*>(to) = {values[0], values[1], values[2], values[3]};
  } else {
    const auto pack = [&](auto round) {
      const auto word = [&](int i) {
        const auto pair = round(values[i], values[i + 1]);
        return reinterpret_cast<const uint32_t&>(pair);
      };
      return uint4{word(0), word(2), word(4), word(6)};
    };
    *reinterpret_cast<uint4*>(to) =
        dtype == DType::kFloat16
            ? pack([](float a, float b) { return __floats2half2_rn(a, b); })
            : pack([](float a, float b) { return __floats2bfloat162_rn(a, b); });
  }
}

// Up to a run, from anywhere. The rest are `fill`.
template <typename Element>
__device__ __forceinline__ Floats<kRun<Element>> LoadSome(DType dtype, const Element* from,
                                                          int count, float fill = 0) {
  if (count >= kRun<Element> && reinterpret_cast<uintptr_t>(from) % 16 == 0)
    return Load<kRun<Element>>(dtype, from);
  Floats<kRun<Element>> values;
#pragma unroll
  for (int i = 0; i < kRun<Element>; ++i) values[i] = i < count ? Widen(dtype, from[i]) : fill;
  return values;
}

template <typename Element>
__device__ __forceinline__ void StoreSome(DType dtype, Element* to, int count,
                                          const Floats<kRun<Element>>& values) {
  if (count >= kRun<Element> && reinterpret_cast<uintptr_t>(to) % 16 == 0)
    return Store(dtype, to, values);
#pragma unroll
  for (int i = 0; i < kRun<Element>; ++i) {
    if (i < count) Store(dtype, to + i, Floats<1>{values[i]});
  }
}

// Applies `shuffle` to each word of a value.
template <typename T, typename Shuffle>
__device__ __forceinline__ T ShuffleWords(const T& value, Shuffle shuffle) {
  std::array<uint32_t, sizeof(T) / 4> words;
  memcpy(&words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = shuffle(word);
  T shuffled;
  memcpy(&shuffled, &words, sizeof(T));
  return shuffled;
}

// How many threads share each item. A team of more than a warp is a whole block.
struct Teams {
  int bits = 0;

  // The least power of 2 that gives each thread at most `each` of `work`.
  static Teams For(int64_t work, int each, int most = kLargestTeam) {
    const int64_t wanted = std::clamp<int64_t>(CeilDiv<int64_t>(work, each), 1, most);
    return {static_cast<int>(std::bit_width(static_cast<uint64_t>(wanted - 1)))};
  }

  // Four runs for each thread, which a second pass finds in the cache; but whole sectors at a time.
  static Teams ForRow(int length, DType dtype, int most = kLargestTeam) {
    const int runs = CeilDiv(length, 128 / ElementBits(dtype));
    return {std::max(For(runs, 4, most).bits, For(runs, 1, 4).bits)};
  }

  KS_HOST_DEVICE int size() const { return 1 << bits; }
  int threads() const { return size() > kWarpSize ? size() : kBlock; }
  unsigned blocks(int64_t items) const {
    return static_cast<unsigned>(CeilDiv<int64_t>(items << bits, threads()));
  }

  __device__ __forceinline__ int lane() const { return threadIdx.x & (size() - 1); }
  __device__ __forceinline__ int item() const { return static_cast<int>(ThreadInGrid() >> bits); }

  // Every thread of the block must call it, and each gets its team's total.
  template <typename T, typename Merge>
  __device__ __forceinline__ T Reduce(T value, Merge merge) const {
    __shared__ uint32_t of_warps[kWarpSize][sizeof(T) / 4];
#pragma unroll 1
    for (int lanes = size();; lanes /= kWarpSize) {
#pragma unroll 1
      for (int distance = 1; distance < min(lanes, kWarpSize); distance *= 2) {
        value = merge(value, ShuffleWords(value, [&](uint32_t word) {
                        return __shfl_xor_sync(kWholeWarp, word, distance);
                      }));
      }
      if (lanes <= kWarpSize) return value;
      __syncthreads();
      if (threadIdx.x % kWarpSize == 0)
        memcpy(of_warps[threadIdx.x / kWarpSize], &value, sizeof(T));
      __syncthreads();
      memcpy(&value, of_warps[threadIdx.x & (lanes / kWarpSize - 1)], sizeof(T));
    }
  }

  template <size_t kCount>
  __device__ __forceinline__ std::array<float, kCount> Sum(std::array<float, kCount> terms) const {
    return Reduce(terms, [](std::array<float, kCount> a, const std::array<float, kCount>& b) {
#pragma unroll
      for (size_t i = 0; i < kCount; ++i) a[i] += b[i];
      return a;
    });
  }
  __device__ __forceinline__ float Sum(float term) const { return Sum(Floats<1>{term})[0]; }
};

// Calls `visit(column, x, y)` with a thread's share of one row, or of two that are aligned alike,
// in rising order. The values are runs, but for single elements at each end or, unless `in_runs`,
// throughout. With one row, y is x.
template <int kRows, typename Element, typename Visit>
__device__ __forceinline__ void ForEachRun(DType dtype, Teams team,
                                           const std::array<const Element*, kRows>& rows,
                                           int length, Visit visit, bool in_runs = true) {
  constexpr int kWidth = kRun<Element>, kInFlight = 4 / kRows;
  const auto visit_singly = [&](int first, int end) {
#pragma unroll 1
    for (int column = first + team.lane(); column < end; column += team.size())
      visit(column, Load<1>(dtype, rows.front() + column), Load<1>(dtype, rows.back() + column));
  };
  const int unaligned = -reinterpret_cast<uintptr_t>(rows[0]) % 16 / sizeof(Element);
  const int head = in_runs ? min(unaligned, length) : length;
  const int end = length - (length - head) % kWidth, step = team.size() * kWidth;
  visit_singly(0, head);
#pragma unroll 1
  for (int first = head + team.lane() * kWidth; first < end; first += kInFlight * step) {
    uint4 runs[kInFlight][kRows];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        runs[i][row] = first + i * step < end ? LoadRun(rows[row] + first + i * step) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * step >= end) break;
      visit(first + i * step, WidenRun<Element>(dtype, runs[i][0]),
            WidenRun<Element>(dtype, runs[i][kRows - 1]));
    }
  }
  visit_singly(end, length);
}

// A sum of exponentials, as a multiple of that of the largest term. That term is held to finite
// values, so that no infinity is taken from itself.
struct ExpSum {
  float largest = -FLT_MAX, sum = 0;

  template <size_t kCount>
  __device__ __forceinline__ void Add(const std::array<float, kCount>& values) {
    float top = largest;
#pragma unroll
    for (const float value : values) top = fmaxf(top, value);
    top = fminf(top, FLT_MAX);
    float more = 0;
#pragma unroll
    for (const float value : values) more += QuickExp(value - top);
    sum = sum * QuickExp(largest - top) + more;
    largest = top;
  }

  static __device__ __forceinline__ ExpSum Merge(const ExpSum& a, const ExpSum& b) {
    const float top = fmaxf(a.largest, b.largest);
    return {top, a.sum * QuickExp(a.largest - top) + b.sum * QuickExp(b.largest - top)};
  }

  __device__ __forceinline__ float Logarithm() const { return largest + logf(sum); }

  // A softmax's logarithm is x - largest - this. It has none if the largest term is infinite.
  __device__ __forceinline__ float LogOfSum() const {
    const float logarithm = logf(sum);
    return isinf(logarithm) ? NAN : logarithm;
  }
};

}  // namespace kernelserve::tensor_ops
