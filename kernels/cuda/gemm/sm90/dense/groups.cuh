#pragma once

// Every block checks a grouped product's indices and counts its tiles, which saves a launch. The
// ring is still idle then, and holds a bit for each slot. The whole block calls these.
#include "kernels/cuda/gemm/sm90/dense/layout.cuh"

namespace kernelserve::hopper::dense {

__device__ __forceinline__ int SlotCount(const GroupedParams& p) {
  return p.order.present() ? static_cast<int>(p.gemm.m) : 0;
}

__device__ __forceinline__ void ClearSlots(const GroupedParams& p, uint32_t* taken) {
  for (int word = threadIdx.x; 32 * word < SlotCount(p); word += kThreads) taken[word] = 0;
  __syncthreads();
}

__device__ __forceinline__ bool TakeSlot(int slot, int slots, uint32_t* taken) {
  if (slot < 0 || slot >= slots) return false;
  const uint32_t bit = 1U << slot % 32;
  return (atomicOr(taken + slot / 32, bit) & bit) == 0;
}

// Which of two equal entries was blamed depended on timing, so one thread goes through them again.
__device__ __forceinline__ void ReportFirstBadSlot(const Job& job, uint32_t* taken) {
  const GroupedParams& p = job.product();
  ClearSlots(p, taken);
  if (threadIdx.x != 0) return;
  int row = 0;
  while (row < SlotCount(p) && TakeSlot(p.order[row], SlotCount(p), taken)) ++row;
  if (row < SlotCount(p)) job.params.errors->Report(ValueError::kSlot, row, p.order[row]);
}

// For one warp.
__device__ __forceinline__ void CountTiles(GroupStart* starts, int experts, int height) {
  const int lane = threadIdx.x, each = CeilDiv(experts, kWarpSize);
  const int first = min(lane * each, experts), end = min(first + each, experts);
  const auto tiles_of = [&](int e) { return CeilDiv(starts[e + 1].row - starts[e].row, height); };
  int own = 0;
  for (int expert = first; expert < end; ++expert) own += tiles_of(expert);
  int so_far = own;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, so_far, distance);
    if (lane >= distance) so_far += earlier;
  }
  if (lane == kWarpSize - 1) starts[experts].tile = so_far;
  so_far -= own;
  for (int expert = first; expert < end; ++expert) {
    starts[expert].tile = so_far;
    so_far += tiles_of(expert);
  }
}

// False if the indices are bad. `taken` is clear.
__device__ __forceinline__ bool PlanGroups(const Job& job, int height, uint32_t* taken,
                                           GroupStart* starts) {
  constexpr int kInFlight = 8;
  const GroupedParams& p = job.product();
  const int slots = SlotCount(p);
  int some[kInFlight];
  const auto load_slots = [&](int first) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      some[i] = first + i * kThreads < slots ? p.order[first + i * kThreads] : 0;
  };
  load_slots(threadIdx.x);
  bool sound = true;
  for (int i = threadIdx.x; i <= p.experts; i += kThreads) {
    const int row = p.offsets[i];
    sound &= p.CheckOffset(i, *job.params.errors);
    starts[i].row = row;
  }
  for (int first = threadIdx.x; first < slots;) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, first += kThreads) {
      if (first < slots) sound &= TakeSlot(some[i], slots, taken);
    }
    load_slots(first);
  }
  FenceSharedAccesses();
  sound = __syncthreads_and(sound);
  const bool is_first_block = blockIdx.x == 0 && blockIdx.y == 0;
  if (is_first_block && threadIdx.x == 0) *job.params.refused = !sound;
  if (!sound) {
    if (is_first_block) ReportFirstBadSlot(job, taken);
    return false;
  }
  if (threadIdx.x < kWarpSize) CountTiles(starts, p.experts, height);
  __syncthreads();
  return true;
}

}  // namespace kernelserve::hopper::dense
