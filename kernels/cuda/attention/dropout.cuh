#pragma once

// AttentionHead::DropoutWords for kernels whose time goes on it.
#include <cstdint>

#include "kernels/common/numeric/philox.h"
#include "kernels/common/params/attention_params.h"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve {

// The whole warp calls this. The reductions leave a stored seed in uniform registers.
__device__ __forceinline__ uint2 SeedOf(const Dropout& dropout) {
  const auto halves = [](uint64_t seed) {
    return uint2{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
  };
  if (dropout.stored_seed == nullptr) return halves(dropout.seed);
  const uint2 seed = halves(__ldg(dropout.stored_seed));
#if __CUDA_ARCH__ >= 800
  return {__reduce_or_sync(kWholeWarp, seed.x), __reduce_or_sync(kWholeWarp, seed.y)};
#else
  return seed;
#endif
}

// Philox, with its products spelled out. From C++, ptxas 13.0 adds a zero to each one's high half.
__device__ __forceinline__ PhiloxWords DrawDropout(uint2 seed, uint32_t key_group, uint32_t query,
                                                   uint32_t head, uint32_t batch) {
  const auto multiply = [](uint32_t left, uint32_t right) {
    uint2 product;
    asm("{.reg .b64 wide; mul.wide.u32 wide, %2, %3; mov.b64 {%0, %1}, wide;}"
        : "=r"(product.x), "=r"(product.y)
        : "r"(left), "r"(right));
    return product;
  };
  PhiloxWords words = {key_group, query, head, batch};
#pragma unroll
  for (uint32_t round = 0; round < 10; ++round) {
    const uint2 first = multiply(words[0], 0xD2511F53), second = multiply(words[2], 0xCD9E8D57);
    const uint32_t key_low = seed.x + round * 0x9E3779B9;
    const uint32_t key_high = seed.y + round * 0xBB67AE85;
    words = {second.y ^ words[1] ^ key_low, second.x, first.y ^ words[3] ^ key_high, first.x};
  }
  return words;
}

// Shifts `bits` up by one, and sets the lowest if `word` keeps its weight. That is the carry of a
// sum, which takes fewer instructions than a comparison. The dropout is present.
__device__ __forceinline__ void ShiftInKept(const Dropout& dropout, uint32_t word, uint32_t& bits) {
  asm("{.reg .u32 unused; add.cc.u32 unused, %1, %2; addc.u32 %0, %0, %0;}"
      : "+r"(bits)
      : "r"(word), "r"(0 - dropout.threshold));
}

// The same for four, of which word w ends up in bit w.
__device__ __forceinline__ void ShiftInKept(const Dropout& dropout, const PhiloxWords& words,
                                            uint32_t& bits) {
#pragma unroll
  for (int w = 3; w >= 0; --w) ShiftInKept(dropout, words[w], bits);
}

}  // namespace kernelserve
