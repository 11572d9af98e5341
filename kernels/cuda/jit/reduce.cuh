#pragma once

// Reductions over a team. Their order is fixed by the shape, so every run gives the same bits.
#include "kernels/common/reduction/rule.h"
#include "kernels/cuda/jit/values.cuh"

namespace kernelserve::jit {

// Takes a thread's real elements into one total, or into one for each element of an item.
template <typename T, int kCount, typename Add>
__forceinline__ void Fold(const Places<kChunks>& places, T (&totals)[kCount], Add add) {
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    const Place& place = places.at[chunk];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      T more = totals[i];
#pragma unroll
      for (int element = i; element < kWidth; element += kCount) {
        const T next = add(more, chunk, element);
        if (!kRagged || place.Has(element)) more = next;
      }
      if (place.Has(0)) totals[i] = more;
    }
  }
}

// One for all of a kernel's reductions.
template <int kWords>
__forceinline__ void* SharedWords() {
  __shared__ uint64_t words[kWords];
  return words;
}

// Leaves each lane with the team's totals. All of a block's threads call it.
template <typename T, int kCount, typename Combine>
__forceinline__ void AllReduce(T (&totals)[kCount], Combine combine) {
  constexpr int kStep = Team::kLaneStep, kSpan = kLanes * kStep;
#pragma unroll
  for (int distance = kStep; distance < std::min(kSpan, 32); distance *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      totals[i] = combine(totals[i], __shfl_xor_sync(~0U, totals[i], distance));
  }
  if constexpr (kSpan > 32 && kLanes > 1) {  // It then spans the block.
    constexpr int kGroup = std::max(kStep, 32), kGroups = kThreads / kGroup;
    auto* const shared = static_cast<T(*)[kCount][kStep]>(SharedWords<kGroups * kCount * kStep>());
    __syncthreads();  // The last use may still be read.
    if (threadIdx.x % kGroup < kStep) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        shared[threadIdx.x / kGroup][i][threadIdx.x % kStep] = totals[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      totals[i] = shared[0][i][threadIdx.x % kStep];
#pragma unroll
      for (int group = 1; group < kGroups; ++group)
        totals[i] = combine(totals[i], shared[group][i][threadIdx.x % kStep]);
    }
  }
}

// Whether the other blocks that share this one's results have saved their totals. True in one.
__forceinline__ bool ArrivesLast(const Arguments& a) {
  __threadfence();
  __syncthreads();
  const bool is_last =
      threadIdx.x == 0 && atomicInc(a.arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
  if (!__syncthreads_or(is_last)) return false;
  __threadfence();
  return true;
}

// A reduction of kFrom to kDType, as ReductionParams computes it. A kPower of 0 stands for one that
// is known only at run time.
template <DType kFrom, DType kDType, ReductionRule::Term kTerm, ReductionRule::Combiner kCombiner,
          int kPower, bool kAverages>
class Totals {
 public:
  __forceinline__ explicit Totals(const Arguments& a, double power = kPower)
      : a_(a), rule_{kTerm, kCombiner, power, kAverages ? a.reduced_elements : 1} {
    Clear(totals_);
  }

  template <typename Values>
  __forceinline__ void Add(const Places<kChunks>& places, const Values& values) {
    // A few flags are counted faster in 32 bits.
    using Recent = std::conditional_t<kTerm == ReductionRule::Term::kIsNonZero, int, Total>;
    const auto add = [&](Recent so_far, int chunk, int element) {
      return Combined(so_far, TermOf<Recent>(values, chunk, element));
    };
    if constexpr (std::is_same_v<Recent, Total>) {
      Fold(places, totals_, add);
    } else {
      Recent recent[kCount];
      Clear(recent);
      Fold(places, recent, add);
#pragma unroll
      for (int i = 0; i < kCount; ++i) totals_[i] = Combined<Total>(totals_[i], recent[i]);
    }
  }

  __forceinline__ void Share() {
    AllReduce(totals_, [this](Total a, Total b) { return Combined(a, b); });
  }

  // For a split reduction, which is the kernel's `number`th.
  __forceinline__ void Save(int number) const {
    if (Team::lane() != 0) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) *Slot(number, blockIdx.y, i) = totals_[i];
  }
  __forceinline__ void TakeSaved(int number) {
    Clear(totals_);
#pragma unroll 2
    for (int part = Team::lane(); part < gridDim.y; part += kLanes) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        totals_[i] = Combined<Total>(totals_[i], *Slot(number, part, i));
    }
    Share();
  }

  __forceinline__ auto Finish() const {
    Computed<kDType, Exact, 1, kCount> result;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Exact total = totals_[i];
      if constexpr (std::is_integral_v<Exact>) total = Wrapped(kDType, total);
      result.values[0][i] = rule_.Finish(total);
    }
    return result;
  }

 private:
  static constexpr int kCount = kReducesLast ? 1 : kWidth;
  static constexpr bool kPicks = kCombiner == ReductionRule::Combiner::kLargest ||
                                 kCombiner == ReductionRule::Combiner::kSmallest;

  using Exact = std::conditional_t<std::is_integral_v<Wide<kDType>>, int64_t, double>;
  using Total = std::conditional_t<kPicks && kFrom == kDType, Wide<kDType>, Exact>;

  template <typename T>
  __forceinline__ T Combined(T a, T b) const {
    if constexpr (__CUDA_ARCH__ < 800 || !kPicks || !std::is_same_v<T, float>) {
      a = rule_.Combine(a, b);
    } else if constexpr (kCombiner == ReductionRule::Combiner::kLargest) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    } else {
      asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    }
    return a;
  }

  template <typename T>
  __forceinline__ void Clear(T (&totals)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) totals[i] = rule_.Identity<T>();
  }

  template <typename T, typename Values>
  __forceinline__ T TermOf(const Values& values, int chunk, int element) const {
    if constexpr (kTerm == ReductionRule::Term::kIsNonZero) {
      return values.At(chunk, element) != 0;
    } else if constexpr (kTerm == ReductionRule::Term::kValue) {
      return CastTo<T, kDType>(values, chunk, element);
    } else {
      return rule_.TermOf<double>({static_cast<double>(values.At(chunk, element))});
    }
  }

  __forceinline__ volatile Total* Slot(int number, int part, int i) const {
    const int block = (number * gridDim.x + blockIdx.x) * gridDim.y + part;
    return reinterpret_cast<volatile Total*>(a_.partial_totals + (block * kCount + i) * kTeams +
                                             Team::number());
  }

  const Arguments& a_;
  const ReductionRule rule_;
  Total totals_[kCount];
};

}  // namespace kernelserve::jit
