#pragma once

#include "kernels/cuda/sample/edited_values.cuh"
#include "kernels/cuda/sample/launch.h"

namespace kernelserve::sample {

// A source of logits that reads only the groups whose summaries say that they matter.
class Groups {
 public:
  // `largest` has the position's `count` groups.
  __device__ __forceinline__ Groups(EditedValues values, const float* largest, int count)
      : logits(values), largest_(largest), count_(count) {}

  template <int kInFlight, typename Visit>
  __device__ __forceinline__ void ForEachQuad(float floor, Visit visit) const {
    ForEachQuadWhere<kInFlight>([&](int, float largest) { return largest >= floor; }, visit);
  }

  // Visits the quads of each group that passes `matters(group, its largest logit)`. Those groups
  // are listed first, so that all threads share them however few they are.
  template <int kInFlight, typename Matters, typename Visit>
  __device__ __forceinline__ void ForEachQuadWhere(Matters matters, Visit visit) const {
    constexpr int kGroupsAtOnce = kThreads / kGroupQuads;
    for (int first = 0; first < count_; first += kListed) {
      const List& list = MakeList(first, matters);
      const int listed = list.count;
#pragma unroll 1
      for (int entry = threadIdx.x % kGroupsAtOnce; entry < listed;
           entry += kInFlight * kGroupsAtOnce) {
        Quad quads[kInFlight];
#pragma unroll
        for (int n = 0; n < kInFlight; ++n) {
          const int own = entry + n * kGroupsAtOnce;
          quads[n].first = own < listed
                               ? FirstOfQuad(first + list.groups[own], threadIdx.x / kGroupsAtOnce)
                               : kFusedSampleMaxVocabulary;
        }
        logits.Load(quads);
#pragma unroll
        for (const Quad& quad : quads) {
          if (quad.first < logits.count()) visit(quad);
        }
      }
    }
  }

  // Calls `visit(group, its largest logit)` with this thread's share of the groups.
  template <typename Visit>
  __device__ __forceinline__ void ForEachGroup(Visit visit) const {
#pragma unroll 8
    for (int group = threadIdx.x; group < count_; group += kThreads) visit(group, largest_[group]);
  }

  // A value that at least `rank` logits reach, and usually few more; -inf if too few groups can
  // vouch for that. `largest` is the largest of all. It steps down from there, then halves the gap.
  __device__ __forceinline__ float ReachedBy(int rank, float largest) const {
    if (rank > count_) return -kInf;
    uint32_t keys[kOwn] = {};
    for (int first = threadIdx.x; first < count_; first += kListed) {
#pragma unroll
      for (int n = 0; n < kOwn; ++n) {
        if (const int group = first + n * kThreads; group < count_)
          keys[n] = max(keys[n], OrderedKey(largest_[group]));
      }
    }
    uint32_t enough = OrderedKey(-kInf), too_few = OrderedKey(largest) + 1;
    for (uint32_t step = 1 << 21; too_few - enough > 1; step = min(step, 1U << 28) * 4) {
      const uint32_t key = too_few - min(step, (too_few - enough) / 2);
      uint32_t own = 0;
#pragma unroll
      for (const uint32_t other : keys) own += other >= key;
      const int reached = BlockReduce<Total>(own);
      (reached >= rank ? enough : too_few) = key;
      if (reached >= rank && reached <= rank + rank / 4 + 8) break;
    }
    return ValueOfKey(enough);
  }

  EditedValues logits;

 private:
  static constexpr int kOwn = 8, kListed = kOwn * kThreads;
  struct List {
    int count;
    uint16_t groups[kListed];
  };
  static __device__ __forceinline__ List& SharedList() {
    __shared__ List list;
    return list;
  }

  // Of the kListed groups from `first` on. A warp's stay in order, so dense lists load whole lines.
  template <typename Matters>
  __device__ __forceinline__ const List& MakeList(int first, Matters matters) const {
    List& list = SharedList();
    __syncthreads();
    if (threadIdx.x == 0) list.count = 0;
    unsigned own = 0;
#pragma unroll
    for (int n = 0; n < kOwn; ++n) {
      const int group = first + n * kThreads + threadIdx.x, inside = min(group, count_ - 1);
      own |= (matters(inside, largest_[inside]) & (group < count_)) << n;
    }
    __syncthreads();

    const int lane = threadIdx.x % kWarpSize;
    int place = Total::Of(uint32_t(__popc(own)));
    if (place > 0) {
      if (lane == 0) place = atomicAdd(&list.count, place);
      place = __shfl_sync(kWholeWarp, place, 0);
#pragma unroll
      for (int n = 0; n < kOwn; ++n) {
        const bool listed = (own >> n & 1) != 0;
        const unsigned lanes = __ballot_sync(kWholeWarp, listed);
        if (listed)
          list.groups[place + __popc(lanes & ((1U << lane) - 1))] = n * kThreads + threadIdx.x;
        place += __popc(lanes);
      }
    }
    __syncthreads();
    return list;
  }

  const float* largest_;
  int count_;
};

}  // namespace kernelserve::sample
