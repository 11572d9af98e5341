#pragma once

// Turning a packed weight's codes into tensor-core operands of type T, in registers. Each weight is
// the exact value rounded once to T, after division by its row's factor if T is float16.
//
// A codec's Prepare turns the record of 32 columns into Factors, and a 4-bit one's Decode turns a
// word of codes into four pairs.
#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/common/gemm_params.h"
#include "kernels/cuda/eight_elements.cuh"
#include "kernels/cuda/warp.cuh"

namespace kernelserve::codec {

using Pairs = std::array<uint32_t, 4>;

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half>;
template <typename T>
using Two = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;

template <typename To, typename From>
__device__ __forceinline__ To Bits(const From& from) {
  return reinterpret_cast<const To&>(from);
}

// (word & mask) | bits, in one instruction.
__device__ __forceinline__ uint32_t MaskAndSet(uint32_t word, uint32_t mask, uint32_t bits) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

struct Source {
  const WeightLayout& layout;
  uint32_t record, extra;
  int column;
  float inverse;  // Of the row's factor.
};

// Integers less a zero point. The scale is split in two, since T may not hold it.
template <typename T>
struct Int4 {
  static constexpr int kBits = 4;
  using Factors = std::array<uint32_t, 2>;

  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    const Record kind = from.layout.record;
    const bool joined = kind == Record::kScaleAndZero;
    const float scale = __uint_as_float(from.record & (joined ? ~0xFFU : ~0U)) * from.inverse;
    const uint32_t zero = joined ? from.record & 0xFF
                          : kind == Record::kScaleThenZero
                              ? __float2uint_rn(__uint_as_float(from.extra))
                              : from.layout.zero;
    return {Pack<T>(scale, scale - Unpack<T>(Pack<T>(scale, 0)).x), kMagic + zero * 0x10001};
  }

  static __device__ __forceinline__ Pairs Decode(uint32_t word, const Factors& f,
                                                 const float* /*table*/) {
    const auto scales = Bits<Two<T>>(f[0]);
    const Two<T> high{scales.x, scales.x}, low{scales.y, scales.y};
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Two<T> value =
          __hsub2(Bits<Two<T>>(MaskAndSet(word >> 4 * j, 0x000F000F, kMagic)), Bits<Two<T>>(f[1]));
      pairs[j] = Bits<uint32_t>(__hfma2(value, high, __hmul2(value, low)));
    }
    return pairs;
  }

  // The power of 2 whose last place is 1.
  static constexpr uint32_t kMagic = kIsHalf<T> ? 0x64006400 : 0x43004300;
};

// Moved into T's fields, a code reads as its value times a tiny power of 2.
template <typename T>
struct Float4 {
  static constexpr int kBits = 4;
  using Factors = std::array<uint32_t, 1>;

  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    const float scale = ScaleOfExponent(from.record >> from.column / 32 * 8 & 255) * from.inverse;
    return {Pack<T>(scale, scale)};
  }

  static __device__ __forceinline__ Pairs Decode(uint32_t word, const Factors& f,
                                                 const float* /*table*/) {
    constexpr int kLowestBit = kIsHalf<T> ? 9 : 6;
    constexpr uint32_t kUnit = kIsHalf<T> ? 0x74007400 : 0x7E807E80;
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int shift = kLowestBit - 4 * j;
      const uint32_t size = shift >= 0 ? word << shift : word >> -shift;
      const uint32_t tiny =
          MaskAndSet(size, 0x00070007 << kLowestBit, word << (12 - 4 * j) & 0x80008000);
      const uint32_t unit = kUnit;
      pairs[j] = Bits<uint32_t>(
          __hmul2(__hmul2(Bits<Two<T>>(tiny), Bits<Two<T>>(unit)), Bits<Two<T>>(f[0])));
    }
    return pairs;
  }
};

// A scale and an offset for each 16 columns, applied in float32.
template <typename T>
struct Affine {
  using Factors = std::array<uint32_t, 4>;

  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    Factors f;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Group group = DecodeGroup(from.layout, from.record, from.extra, 16 * half);
      f[2 * half] = __float_as_uint(group.scale * from.inverse);
      f[2 * half + 1] = __float_as_uint(group.Apply(0) * from.inverse);
    }
    return f;
  }

  static __device__ __forceinline__ uint32_t Apply(float2 values, const Factors& f, int half) {
    const float scale = __uint_as_float(f[2 * half]), offset = __uint_as_float(f[2 * half + 1]);
    return Pack<T>(fmaf(values.x, scale, offset), fmaf(values.y, scale, offset));
  }
};

template <typename T>
struct Affine4 : Affine<T> {
  static constexpr int kBits = 4;

  static __device__ __forceinline__ Pairs Decode(uint32_t word,
                                                 const typename Affine<T>::Factors& f,
                                                 const float* /*table*/) {
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      // Under this exponent the nibble, where it lies, counts in ones.
      const uint32_t magic = (127 + 23 - 4 * j) << 23;
      const auto value = [&](uint32_t codes) {
        return __uint_as_float(MaskAndSet(codes, 15 << 4 * j, magic)) - __uint_as_float(magic);
      };
      pairs[j] = Affine<T>::Apply({value(word), value(word >> 16)}, f, j / 2);
    }
    return pairs;
  }
};

// `table` is in shared memory.
template <typename T>
struct Table4 {
  static constexpr int kBits = 4;
  using Factors = std::array<uint32_t, 1>;

  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    return {__float_as_uint(__uint_as_float(from.record) * from.inverse)};
  }

  static __device__ __forceinline__ Pairs Decode(uint32_t word, const Factors& f,
                                                 const float* table) {
    // The byte offsets of the even nibbles' values, and of the odd ones'.
    const uint32_t offsets[] = {word << 2 & 0x3C3C3C3C, word >> 2 & 0x3C3C3C3C};
    const auto value = [&](int nibble) {
      const uint32_t offset = __byte_perm(offsets[nibble % 2], 0, 0x4440 + nibble / 2);
      return *reinterpret_cast<const float*>(reinterpret_cast<const char*>(table) + offset) *
             __uint_as_float(f[0]);
    };
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) pairs[j] = Pack<T>(value(j), value(j + 4));
    return pairs;
  }
};

template <typename T>
struct Byte : Affine<T> {
  static constexpr int kBits = 8;
};

// The weights are T already.
struct Plain {
  static constexpr int kBits = 16;
};

// The factors that lane `owner` of this quad prepared.
template <size_t kWords>
__device__ __forceinline__ std::array<uint32_t, kWords> FromQuad(std::array<uint32_t, kWords> f,
                                                                 int owner) {
#pragma unroll
  for (size_t i = 0; i < kWords; ++i) f[i] = __shfl_sync(kWholeWarp, f[i], owner, 4);
  return f;
}

// b as a weight, whether it is packed or not. Unpacked, it may lie in rows along n.
inline PackedView WeightOf(const GemmParams& p) {
  if (p.packed.present()) return p.packed;
  return {.layout = {.n = p.n, .k = p.k, .code = CodeOf(p.b.dtype)},
          .codes = static_cast<uint8_t*>(p.b.data),
          .row_bytes = 2 * (p.b.row_stride == 1 ? p.b.column_stride : p.b.row_stride),
          .matrix_bytes = 2 * p.b.batch_strides[0]};
}

// Returns launch.operator()<T, Codec>().
template <typename Launch>
cudaError_t Dispatch(DType dtype, const WeightLayout& layout, Launch launch) {
  const auto with = [&]<typename T>() {
    if (layout.bits() == 16) return launch.template operator()<T, Plain>();
    if (layout.bits() == 8) return launch.template operator()<T, Byte<T>>();
    if (layout.code == Code::kFloat4) return launch.template operator()<T, Float4<T>>();
    if (layout.code == Code::kTable4) return launch.template operator()<T, Table4<T>>();
    if (layout.record > Record::kScaleThenZero) return launch.template operator()<T, Affine4<T>>();
    return launch.template operator()<T, Int4<T>>();
  };
  return dtype == DType::kFloat16 ? with.template operator()<__half>()
                                  : with.template operator()<__nv_bfloat16>();
}

}  // namespace kernelserve::codec
