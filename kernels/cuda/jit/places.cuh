#pragma once

// Which items a thread works on. Like the other headers here, it follows the definition of kTiling
// in a generated source.
#include "kernels/cuda/jit/arguments.h"

namespace kernelserve::jit {

using Index = std::conditional_t<kTiling.wide, int64_t, int32_t>;

inline constexpr int kRank = kTiling.rank, kLast = kTiling.last();
inline constexpr int kWidth = kTiling.width, kChunks = kTiling.chunks;
inline constexpr int kThreads = kTiling.threads, kLanes = kTiling.lanes, kTeams = kTiling.teams();
inline constexpr int kAcross = kTiling.across;
inline constexpr unsigned kReduced = kTiling.reduced, kKept = (1U << kRank) - 1 & ~kReduced;
inline constexpr bool kRagged = kTiling.ragged, kReducesLast = kTiling.reduces_last();

// Those along which one thread's items differ.
inline constexpr unsigned kChunkDims = kReduced != 0  ? kReduced
                                       : kAcross >= 0 ? 1U << std::max(kAcross, 0)
                                                      : kKept;

// An item past the end has a count of 0 and the index of a real one, so loads need no branch.
struct Place {
  Index index[kRank];
  int count;

  bool Has(int element) const { return count > (kRagged ? element : 0); }
};

template <int kCount>
struct Places {
  Place at[kCount];
};

// Sets the place's index along kDims, from an item's number among theirs.
template <unsigned kDims>
__forceinline__ void Locate(const Arguments& a, Index item, Place& place) {
#pragma unroll
  for (int dim = kLast; dim >= 0; --dim) {
    if ((kDims >> dim & 1) == 0) continue;
    const Extent& extent = a.extents[dim];
    Index rest = 0;
    if ((kDims & (1U << dim) - 1) != 0) {
      rest = sizeof(Index) == 8
                 ? item / extent.size
                 : __umulhi(item, extent.multiplier) + uint32_t(item) >> extent.shift;
    }
    place.index[dim] =
        (item - rest * static_cast<Index>(extent.size)) * (dim == kLast ? kWidth : 1);
    item = rest;
  }
}

__forceinline__ int CountAt(const Arguments& a, const Place& place, bool is_real) {
  if (!is_real) return 0;
  return kRagged ? std::min<Index>(a.length - place.index[kLast], kWidth) : kWidth;
}

// For a kernel with no reduction.
__forceinline__ Places<kChunks> PlacesOfThread(const Arguments& a) {
  Places<kChunks> places;
  if constexpr (kAcross < 0) {
    const auto items = static_cast<Index>(a.kept_items);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Index item = (Index(blockIdx.x) * kChunks + chunk) * kThreads + Index(threadIdx.x);
      Locate<kKept>(a, std::min(item, items - 1), places.at[chunk]);
      places.at[chunk].count = CountAt(a, places.at[chunk], item < items);
    }
  } else {
    // A warp is 8 by 4 threads, so that it takes whole sectors in both directions.
    const int along = threadIdx.x % 8 + threadIdx.x / 32 % 2 * 8;
    const int across = threadIdx.x / 8 % 4 + threadIdx.x / 64 * 4;
    Place tile;
    Locate<kKept>(a, blockIdx.x, tile);
    const Index column = tile.index[kLast] * kTileSide + along * kWidth;
    const Index first_row = (tile.index[kAcross] * kTileSide + across) * kChunks;
    const auto columns = static_cast<Index>(a.length), rows = static_cast<Index>(a.length_across);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      Place& place = places.at[chunk] = tile;
      place.index[kLast] = column < columns ? column : 0;
      place.index[kAcross] = first_row + chunk < rows ? first_row + chunk : 0;
      place.count = column < columns && first_row + chunk < rows ? kWidth : 0;
    }
  }
  return places;
}

// The threads that share one item of a reduction's result. Neighbouring threads take neighbouring
// memory, so they are lanes of one team only if the last dimension is reduced.
class Team {
 public:
  static constexpr int kLaneStep = kReducesLast ? 1 : kTeams;  // In threads.
  static constexpr Index kItemsPerTurn = kLanes * kChunks;

  __forceinline__ explicit Team(const Arguments& a) : a_(a) {
    const Index item = Index(blockIdx.x) * kTeams + number();
    const auto items = static_cast<Index>(a.kept_items);
    Locate<kKept>(a, std::min(item, items - 1), place_);
    place_.count = kReducesLast ? (item < items ? kWidth : 0) : CountAt(a, place_, item < items);
  }

  static int lane() { return threadIdx.x / kLaneStep % kLanes; }
  static int number() { return kReducesLast ? threadIdx.x / kLanes : threadIdx.x % kTeams; }

  // Its share of the reduced items.
  Index begin() const { return kSplits ? Index(blockIdx.y) * Index(a_.items_per_part) : 0; }
  Index end() const {
    const auto all = static_cast<Index>(a_.reduced_items);
    return kSplits ? std::min(begin() + Index(a_.items_per_part), all) : all;
  }

  // For tensors that do not vary along the reduced dimensions.
  Places<1> ToRead() const { return {place_}; }
  Places<1> ToWrite() const {
    Places<1> places = ToRead();
    if (lane() != 0) places.at[0].count = 0;
    return places;
  }

  __forceinline__ Places<kChunks> PlacesFrom(Index first) const {
    Places<kChunks> places;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Index item = first + chunk * kLanes + lane();
      Place& place = places.at[chunk] = place_;
      Locate<kReduced>(a_, std::min(item, end() - 1), place);
      place.count = CountAt(a_, place, item < end() && place_.count > 0);
    }
    return places;
  }

 private:
  static constexpr bool kSplits = kTiling.splits;

  const Arguments& a_;
  Place place_ = {};
};

// Lets the next kernel start, and waits for what the last one writes.
__forceinline__ void TriggerAndSync() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace kernelserve::jit
