#pragma once

// Turning a packed weight's codes into tensor-core operands of type T, in registers. Scales keep
// more bits than T has, so a weight is within about one rounding of its exact value. Where T's
// range could be too small, weights are first divided by their row's factor.
//
// A codec's Prepare turns the record of 32 columns into Factors, and a 4-bit one's Decode turns a
// word of codes into four pairs.
#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/common/params/gemm_params.h"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/warp.cuh"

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

// From here up, float32 holds only whole numbers.
inline constexpr float kWhole = 0x1p23F;

// What the codecs ask of a layout, in words that a loop keeps in registers and need not branch on.
struct Reading {
  __device__ __forceinline__ explicit Reading(const WeightLayout& layout)
      : zero_mask(layout.record == Record::kScaleAndZero ? 0xFF : 0),
        zero(zero_mask != 0 || layout.record == Record::kScaleThenZero ? 0 : layout.zero),
        raised_zero(kWhole + zero),
        two_level(layout.record == Record::kBytePairs ? ~0U : 0) {
    asm volatile("" : "+r"(zero_mask), "+r"(zero), "+f"(raised_zero), "+r"(two_level));
  }

  uint32_t zero_mask;  // The record's bits that hold a zero point.
  int zero;            // The zero point, where neither record nor extra has one.
  float raised_zero;
  uint32_t two_level;  // All ones or none.
};

struct Source {
  const WeightLayout& layout;
  Reading reading;
  uint32_t record, extra;  // extra is 0 if the layout has none.
  int column;
  float inverse;  // Of the row's factor.
};

// The power of 2 whose last place is 1, twice.
template <typename T>
inline constexpr uint32_t kMagic = kIsHalf<T> ? 0x64006400 : 0x43004300;

// Pair j of a word of codes, less a zero point that has kMagic added.
template <typename T>
__device__ __forceinline__ Two<T> LessZero(uint32_t word, int j, Two<T> zero) {
  return __hsub2(Bits<Two<T>>(MaskAndSet(word >> 4 * j, 0x000F000F, kMagic<T>)), zero);
}

// As a sum of two T, the larger first.
template <typename T>
__device__ __forceinline__ uint32_t Split(float value) {
  return Pack<T>(value, value - Unpack<T>(Pack<T>(value, 0)).x);
}

// Integers less a zero point.
template <typename T>
struct Int4 {
  static constexpr int kBits = 4;
  using Factors = std::array<uint32_t, 2>;

  static __device__ __forceinline__ float Scale(const Source& from) {
    return __uint_as_float(from.record & ~from.reading.zero_mask) * from.inverse;
  }
  static __device__ __forceinline__ uint32_t Zero(const Source& from) {
    const uint32_t zero = (from.record & from.reading.zero_mask) + from.reading.zero +
                          __float2uint_rn(__uint_as_float(from.extra));
    return kMagic<T> + zero * 0x10001;
  }
  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    return {Split<T>(Scale(from)), Zero(from)};
  }

  static __device__ __forceinline__ Pairs Decode(uint32_t word, const Factors& f,
                                                 const float* /*table*/) {
    const auto scales = Bits<Two<T>>(f[0]);
    const Two<T> high{scales.x, scales.x}, low{scales.y, scales.y};
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Two<T> value = LessZero<T>(word, j, Bits<Two<T>>(f[1]));
      pairs[j] = Bits<uint32_t>(__hfma2(value, high, __hmul2(value, low)));
    }
    return pairs;
  }
};

// Moved into T's fields, a code reads as its value times a tiny power of 2.
template <typename T>
struct Float4 {
  static constexpr int kBits = 4;
  using Factors = std::array<uint32_t, 1>;

  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    float scale = ScaleOfExponent(from.record >> from.column / 32 * 8 & 255) * from.inverse;
    if constexpr (!kIsHalf<T>) scale *= 0x1p126F;  // RowFactor leaves room for it.
    return {Pack<T>(scale, scale)};
  }

  static __device__ __forceinline__ Pairs Decode(uint32_t word, const Factors& f,
                                                 const float* /*table*/) {
    constexpr int kLowestBit = kIsHalf<T> ? 9 : 6;
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      // One product puts a copy of each code at the sign, and another at the exponent's end. In
      // float16 they would overlap.
      constexpr uint32_t kCopies = 1 << 12 | 1 << kLowestBit;
      const uint32_t codes = word >> j / 2 * 8 & 0x000F000F << j % 2 * 4;
      const uint32_t fields = 0x80008000 | 0x00070007 << kLowestBit;
      const uint32_t tiny = kIsHalf<T> ? MaskAndSet(codes << (kLowestBit - j % 2 * 4), 0x0E000E00,
                                                    codes << (12 - j % 2 * 4) & 0x80008000)
                                       : codes * (kCopies >> j % 2 * 4) & fields;
      Two<T> value = Bits<Two<T>>(tiny);
      if constexpr (kIsHalf<T>) value = __hmul2(value, __float2half2_rn(0x1p14F));
      pairs[j] = Bits<uint32_t>(__hmul2(value, Bits<Two<T>>(f[0])));
    }
    return pairs;
  }
};

// Bytes, with a scale and an offset for each 16 columns that are applied in float32.
template <typename T>
struct Byte {
  static constexpr int kBits = 8;
  using Factors = std::array<uint32_t, 4>;

  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    Factors f;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Group group =
          DecodeGroup(from.layout.record, from.layout.zero, from.record, from.extra, 16 * half);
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

// A scale and a minimum for each 16 columns. Most of the minimum becomes a whole zero point, and
// what is left is too small for its rounding to matter.
template <typename T>
struct Affine4 {
  static constexpr int kBits = 4;
  using Factors = std::array<uint32_t, 4>;

  static __device__ __forceinline__ Factors Prepare(const Source& from) {
    const uint32_t two_level = from.reading.two_level;
    const float2 units = Unpack<__half>(from.extra | (from.record ^ 0x80000000) & ~two_level);
    const uint32_t bytes = from.record & two_level | 0x01010101 & ~two_level;
    const float given = from.reading.raised_zero;
    Factors f;
    const auto prepare = [&](int half) {
      const float scale =
          units.x * from.inverse * static_cast<float>(static_cast<int8_t>(bytes >> 16 * half));
      const float minimum = units.y * from.inverse *
                            static_cast<float>(static_cast<uint8_t>(bytes >> (16 * half + 8)));
      float reciprocal;
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(scale));
      const float zero = fminf(fmaxf(fmaf(minimum, reciprocal, given), kWhole), kWhole + 127);
      f[2 * half] = Split<T>(scale);
      f[2 * half + 1] =
          Pack<T>(zero - (kWhole - (kIsHalf<T> ? 1024 : 128)), fmaf(zero - given, scale, -minimum));
    };
    prepare(0);
    f[2] = f[0];
    f[3] = f[1];
    if (__any_sync(kWholeWarp, bytes >> 16 != (bytes & 0xFFFF))) prepare(1);
    return f;
  }

  static __device__ __forceinline__ Pairs Decode(uint32_t word, const Factors& f,
                                                 const float* /*table*/) {
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto scales = Bits<Two<T>>(f[j / 2 * 2]), shifts = Bits<Two<T>>(f[j / 2 * 2 + 1]);
      const Two<T> value = LessZero<T>(word, j, {shifts.x, shifts.x});
      const Two<T> small = __hfma2(value, Two<T>{scales.y, scales.y}, Two<T>{shifts.y, shifts.y});
      pairs[j] = Bits<uint32_t>(__hfma2(value, Two<T>{scales.x, scales.x}, small));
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

// The weights are T already.
struct Plain {
  static constexpr int kBits = 16;
};

template <typename T, typename Codec>
inline constexpr bool kHasRowFactors =
    Codec::kBits < 16 && (kIsHalf<T> || std::is_same_v<Codec, Float4<T>>);

// From the stored one, which brings weights under 2^15. Float4 needs bfloat16 scales of at most 2.
template <typename T>
__device__ __forceinline__ float RowFactor(float stored) {
  return kIsHalf<T> ? stored : stored * 0x1p11F;
}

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
