#pragma once

// float32 products on the tensor cores of sm_80 and later, by "3xTF32": each number is split into
// two that TF32 holds, and three of the four products of those give float32's accuracy.
#include <cstdint>

namespace kernelserve::flash {

struct Split {
  uint32_t high, low;
};

// Tensor cores ignore a number's last 13 bits.
__device__ __forceinline__ Split SplitOf(float value) {
  const uint32_t high = (__float_as_uint(value) + 0x1000) & ~0x1FFFU;
  return {high, __float_as_uint(value - __uint_as_float(high))};
}

// Adds a[16 x 8] * b[8 x 8] in three terms, which may go to the same sum: that of the high parts,
// that of a's low part, and that of b's.
__device__ __forceinline__ void MultiplySplit(float (&large)[4], float (&of_low_a)[4],
                                              float (&of_low_b)[4], const Split (&a)[4], float b0,
                                              float b1) {
  const Split b[2] = {SplitOf(b0), SplitOf(b1)};
  const auto multiply = [&](float(&sum)[4], uint32_t Split::* of_a, uint32_t Split::* of_b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0].*of_a), "r"(a[1].*of_a), "r"(a[2].*of_a), "r"(a[3].*of_a), "r"(b[0].*of_b),
          "r"(b[1].*of_b));
  };
  multiply(of_low_a, &Split::low, &Split::high);
  multiply(large, &Split::high, &Split::high);
  multiply(of_low_b, &Split::high, &Split::low);
}

}  // namespace kernelserve::flash
