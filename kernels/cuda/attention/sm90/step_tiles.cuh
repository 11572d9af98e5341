#pragma once

#include "kernels/cuda/attention/sm90/layout.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"

namespace kernelserve::hopper {

// What a consumer reads in one step: its keys, and the values of the step before.
template <typename L>
struct StepTiles {
  unsigned step;

  __device__ __forceinline__ Slot<L::kStages> keys() const { return {step}; }
  __device__ __forceinline__ Slot<L::kStages> values() const { return {step - 1}; }
  __device__ __forceinline__ auto OfKeys() const { return L::OfKeys(keys().stage()); }
  __device__ __forceinline__ auto OfValues() const { return L::OfValues(values().stage()); }

  __device__ __forceinline__ void AwaitKeys() const { OfKeys().filled.Wait(keys().parity()); }
  __device__ __forceinline__ void AwaitValues() const { OfValues().filled.Wait(values().parity()); }
  __device__ __forceinline__ void Await() const {
    WaitForBoth(OfKeys().filled, keys().parity(), OfValues().filled, values().parity());
  }

  // Asked before a softmax, these take no time.
  __device__ __forceinline__ bool KeysHaveLanded() const {
    return OfKeys().filled.HasEndedAlready(keys().parity());
  }
  __device__ __forceinline__ bool HaveLanded() const {
    const bool of_keys = KeysHaveLanded();
    const bool of_values = OfValues().filled.HasEndedAlready(values().parity());
    return __all_sync(kWholeWarp, of_keys && of_values);
  }

  // The lane that frees the stage is the one that reads it. The others get zeros.
  __device__ __forceinline__ Step Read() const {
    Step description{};
    if (IsElected()) description = L::StepAt(keys().stage());
    return description;
  }
  __device__ __forceinline__ void FreeKeys() const {
    if (IsElected()) OfKeys().freed.Arrive();
  }
  __device__ __forceinline__ void FreeValues() const {
    if (IsElected()) OfValues().freed.Arrive();
  }

  // Both are for the tile's keys from `first` on. `queries(slice)` gives 32 bytes of each.
  template <int kKeys, typename Queries>
  __device__ __forceinline__ void MultiplyKeys(Sums<kKeys>& scores, Queries queries,
                                               int first = 0) const {
    const Descriptor tile =
        Descriptor::Of(L::Keys(keys().stage()), 16, L::KeyAt(kSwizzleRows)).Plus(L::KeyAt(first));
    Multiply<typename L::Dot, false, false>(scores, queries(0), tile);
#pragma unroll
    for (int slice = 1; slice < L::kDotPanels * 4; ++slice) {
      Multiply<typename L::Dot, true, false>(
          scores, queries(slice), tile.Plus(slice / 4 * L::kBandPanelBytes + slice % 4 * 32));
    }
  }
  template <typename Out, int kSlices>
  __device__ __forceinline__ void MultiplyValues(Out& out, const Fragment (&weights)[kSlices],
                                                 int first = 0) const {
    const Descriptor tile =
        Descriptor::Of(L::Values(values().stage()), L::kBandPanelBytes, L::ValueAt(kSwizzleRows));
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      Multiply<typename L::Weight, true, true>(out, weights[slice],
                                               tile.Plus(L::ValueAt(first + slice * 16)));
    }
  }
};

}  // namespace kernelserve::hopper
