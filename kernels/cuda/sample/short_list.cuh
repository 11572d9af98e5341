#pragma once

#include "kernels/cuda/sample/groups.cuh"
#include "kernels/cuda/sample/select.cuh"

namespace kernelserve::sample {

// The few tokens from some floor up, one for each thread. Each compares itself with all the others,
// which is quicker than any selection.
class ShortList {
 public:
  __device__ __forceinline__ ShortList(const Groups& groups, float floor) {
    Shared& list = shared();
    if (threadIdx.x == 0) list.count = 0;
    groups.ForEachQuad<2>(floor, [&](const Quad& quad) {
      quad.ForEach([&](int token, float logit) {
        if (logit < floor || token >= groups.logits.count()) return;
        if (const int place = atomicAdd(&list.count, 1); place < kThreads) {
          list.tokens[place] = token;
          list.entries[place].logit = logit;
        }
      });
    });
    __syncthreads();
    count_ = list.count;
    if (has_token()) {
      token_ = list.tokens[threadIdx.x];
      logit_ = list.entries[threadIdx.x].logit;
    }
    __syncthreads();
  }

  // If not, the list is of no use.
  __device__ __forceinline__ bool is_whole() const { return count_ <= kThreads; }

  __device__ __forceinline__ bool has_token() const { return threadIdx.x < count_; }
  __device__ __forceinline__ int token() const { return token_; }
  __device__ __forceinline__ float logit() const { return logit_; }

  // Of this thread's token, among the largest first and then the lowest id first.
  __device__ __forceinline__ int Place() const {
    const Shared& list = shared();
    int place = 0;
#pragma unroll 4
    for (int other = 0; other < count_; ++other) {
      const float logit = list.entries[other].logit;
      place += logit > logit_ || (logit == logit_ && list.tokens[other] < token_);
    }
    return place;
  }

  // Whether top-k and top-p keep this thread's token. All that top-k keeps are in the list.
  __device__ __forceinline__ bool Keeps(const SampleRow& options,
                                        const Tempering& tempering) const {
    Shared& list = shared();
    const Mass own = MassOf(tempering.Weight(logit_));
    list.entries[threadIdx.x].tally = own * kMostTokens + 1;
    __syncthreads();
    Word larger = 0;
    if (has_token()) {
#pragma unroll 8
      for (int other = 0; other < count_; ++other) {
        const Entry entry = list.entries[other];
        if (entry.logit > logit_) larger += entry.tally;
      }
    }
    const bool in_top_k = has_token() && larger % kMostTokens < options.top_k;
    if (options.top_p == 1) return in_top_k;
    const Mass total = BlockSum(in_top_k ? own : 0);
    return in_top_k && larger / kMostTokens < TopPMass(options.top_p, total);
  }

 private:
  static constexpr Word kMostTokens = 2 * kThreads;

  // One sum of tallies gives both a mass and a count.
  struct alignas(16) Entry {
    Word tally;
    float logit;
  };
  struct Shared {
    Entry entries[kThreads];
    int tokens[kThreads];
    int count;
  };
  static __device__ __forceinline__ Shared& shared() {
    __shared__ Shared list;
    return list;
  }

  int count_, token_ = 0;
  float logit_ = -kInf;
};

}  // namespace kernelserve::sample
