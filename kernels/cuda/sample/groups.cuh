#pragma once

#include "kernels/cuda/sample/launch.h"
#include "kernels/cuda/sample/summarize.cuh"

namespace kernelserve::sample {

// A source of logits that reads only the groups whose summaries say that they matter.
class Groups {
 public:
  // `largest` has the position's `count` groups.
  __device__ __forceinline__ Groups(TokenValues values, const float* largest, int count)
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

  // A value that at least `rank` logits reach, and usually not many more; -inf if `rank` is large.
  // Each warp vouches for its share of them. Neighbouring groups go to different warps, since a
  // model's likeliest tokens tend to have ids that are close.
  __device__ __forceinline__ float ReachedBy(int rank) const {
    __shared__ float of_threads[kThreads];
    if (rank > kThreads) return -kInf;
    float own = -kInf;
    ForEachGroup([&](int, float largest) { own = fmaxf(own, largest); });
    of_threads[threadIdx.x] = own;
    __syncthreads();
    const int lane = threadIdx.x % kWarpSize;
    uint32_t key = OrderedKey(of_threads[lane * kWarps + threadIdx.x / kWarpSize]), reached = 0;
    for (int counted = 0; counted * kWarps < rank;) {
      reached = WarpMax(key);
      counted += __popc(__ballot_sync(kWholeWarp, key == reached));
      if (key == reached) key = 0;
    }
    return BlockMin(ValueOfKey(reached));
  }

  TokenValues logits;

 private:
  static constexpr int kListed = 8 * kThreads;
  struct List {
    int count;
    uint16_t groups[kListed];
  };
  static __device__ __forceinline__ List& SharedList() {
    __shared__ List list;
    return list;
  }

  static __device__ __forceinline__ uint32_t WarpMax(uint32_t key) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(kWholeWarp, key);
#else
    return ReduceLanes<kWarpSize>(key, Larger());
#endif
  }

  // Of the kListed groups from `first` on. A warp's stay in order, so dense lists load whole lines.
  template <typename Matters>
  __device__ __forceinline__ const List& MakeList(int first, Matters matters) const {
    constexpr int kOwn = kListed / kThreads;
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
    int place = SumOverLanes<kWarpSize>(__popc(own));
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
