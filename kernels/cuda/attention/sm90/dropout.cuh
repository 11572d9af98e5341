#pragma once

#include "kernels/cuda/attention/dropout.cuh"

namespace kernelserve::hopper {

// DrawDropout's words, with the high half of each product from Hopper's float64 units, which are
// faster than its wide integer multiplier.
//
// A word w is the low half of the double 2^52 + w. One fused multiply-add that rounds down takes
// that to 2^52 + floor(w * factor / 2^32), which has the same form.
__device__ __forceinline__ PhiloxWords DrawInDoubles(uint2 seed, uint32_t key_group, uint32_t query,
                                                     uint32_t head, uint32_t batch) {
  constexpr uint32_t kFirstFactor = 0xD2511F53, kSecondFactor = 0xCD9E8D57;
  const auto high_half = [](double word, uint32_t factor) {
    return __fma_rd(word, factor * 0x1p-32, 0x1p52 - factor * 0x1p20);
  };
  const auto word_of = [](double word) { return static_cast<uint32_t>(__double2loint(word)); };
  const auto flipped = [&](double word, uint32_t bits) {
    return __hiloint2double(__double2hiint(word), static_cast<int>(word_of(word) ^ bits));
  };
  double first = flipped(0x1p52, key_group), third = flipped(0x1p52, head);
  uint32_t second = query, fourth = batch;
#pragma unroll
  for (uint32_t round = 0; round < 10; ++round) {
    const double old_first = first, old_third = third;
    first = flipped(high_half(old_third, kSecondFactor), second ^ (seed.x + round * 0x9E3779B9));
    third = flipped(high_half(old_first, kFirstFactor), fourth ^ (seed.y + round * 0xBB67AE85));
    second = word_of(old_third) * kSecondFactor;
    fourth = word_of(old_first) * kFirstFactor;
  }
  return {word_of(first), second, word_of(third), fourth};
}

}  // namespace kernelserve::hopper
