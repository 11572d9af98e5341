#pragma once

#include "kernels/cuda/tensor/runs.cuh"

// Elements as bits, whose size is known only at run time.
namespace kernelserve::tensor_ops {

template <typename Bits>
__device__ __forceinline__ Bits LoadBits(int bytes, const void* data, int64_t i) {
  if (bytes == 2) return static_cast<const uint16_t*>(data)[i];
  if (bytes == 4) return static_cast<const uint32_t*>(data)[i];
  if (sizeof(Bits) == 8 && bytes == 8) return static_cast<const Bits*>(data)[i];
  return static_cast<const uint8_t*>(data)[i];
}

__device__ __forceinline__ void StoreBits(int bytes, void* data, int64_t i, uint64_t bits) {
  if (bytes == 1) static_cast<uint8_t*>(data)[i] = static_cast<uint8_t>(bits);
  if (bytes == 2) static_cast<uint16_t*>(data)[i] = static_cast<uint16_t>(bits);
  if (bytes == 4) static_cast<uint32_t*>(data)[i] = static_cast<uint32_t>(bits);
  if (bytes == 8) static_cast<uint64_t*>(data)[i] = bits;
}

// Maps the bits of a real dtype to unsigned keys in the same order. -0 is 0, and NaN is the
// largest.
struct KeyOrder {
  KeyOrder(DType dtype, bool descending)
      : bytes(ElementBits(dtype) / 8),
        all(~uint64_t{0} >> (64 - 8 * bytes)),
        sign(dtype == DType::kBool || dtype == DType::kUInt8 ? 0 : all / 2 + 1),
        infinity(dtype == DType::kFloat16    ? 0x7C00
                 : dtype == DType::kBFloat16 ? 0x7F80
                 : dtype == DType::kFloat32  ? 0x7F800000
                 : dtype == DType::kFloat64  ? uint64_t{0x7FF} << 52
                                             : 0),
        flip(descending ? all : 0) {}

  template <typename Bits>
  __device__ __forceinline__ Bits KeyOf(Bits bits) const {
    const auto top = static_cast<Bits>(sign), ones = static_cast<Bits>(all);
    const Bits size = bits & ~top;
    const Bits key = infinity == 0                        ? bits ^ top
                     : size > static_cast<Bits>(infinity) ? ones
                     : bits > top                         ? bits ^ ones
                                                          : size | top;
    return key ^ static_cast<Bits>(flip);
  }

  // False for zeros and NaNs, which share their keys.
  __device__ __forceinline__ bool Decode(uint64_t key, uint64_t& bits) const {
    key = (key ^ flip) & all;
    bits = infinity == 0 || key >= sign ? key ^ sign : key ^ all;
    return infinity == 0 || (key != all && key != sign);
  }

  int bytes;
  uint64_t all, sign, infinity, flip;
};

}  // namespace kernelserve::tensor_ops
