#pragma once

// Turning a packed weight's codes into tensor-core operands of type T, in registers. Scales keep
// more bits than T has, so a weight is within about one rounding of its exact value. Where T's
// range could be too small, weights are first divided by their row's factor.
//
// Pieces and shares are those of packed_weight.h. A codec's Prepare turns the record of a piece
// into Factors, and its Pair gives the two weights of a share in the piece's j-th run of 8 columns.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "kernels/common/params/gemm_params.h"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::codec {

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

template <typename Pair>
__device__ __forceinline__ Pair Fma(Pair a, Pair b, Pair c) {
#if __CUDA_ARCH__ >= 800
  return __hfma2(a, b, c);
#else  // Older cards lack it in bfloat16.
  return Pair(fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y));
#endif
}

// Exact for a power of 2.
__device__ __forceinline__ float Reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// What the kernels ask of a layout, worked out on the host.
struct Reading {
  Record record;
  bool one_scale_in_a_block;  // And no minimum or extra.
  int zero;                   // Where neither record nor extra has one.
  uint32_t zero_mask;         // The record's bits that hold a zero point.
  int low_bits, high_bits;    // Of the two planes.
  uint32_t low_mask, code_mask;
  int record_rows, extra_rows;  // The words of each that a row has in a block.

  static Reading Of(const WeightLayout& layout) {
    const bool has_own_zero =
        layout.record == Record::kScaleAndZero || layout.record == Record::kScaleThenZero;
    const int record_rows = std::max(kWeightBlock >> layout.span_shift, 1);
    const Plane low = Plane::Low(layout.bits());
    return {
        .record = layout.record,
        .one_scale_in_a_block = record_rows == 1 && layout.record <= Record::kScaleAndZero,
        .zero = has_own_zero ? 0 : layout.zero,
        .zero_mask = layout.record == Record::kScaleAndZero ? 0xFFU : 0,
        .low_bits = low.bits,
        .high_bits = Plane::High(layout.bits()).bits,
        .low_mask = low.mask() * 0x01010101,
        .code_mask = ((1U << layout.bits()) - 1) * 0x10001,
        .record_rows = record_rows,
        .extra_rows = layout.extras() == 0 ? 0 : std::max(kWeightBlock >> layout.extra_shift(), 1)};
  }
};

// Of one piece.
struct Source {
  uint32_t record, extra;  // extra is 0 if the layout has none.
  int column;              // In its block.
  float inverse;           // Of the row's factor.

  template <Record kKind>
  __device__ __forceinline__ Group GroupAt(const Reading& reading, int offset = 0) const {
    return DecodeGroup(kKind, reading.zero, record, extra, (column & 96) | offset);
  }
};

// The kinds of record that a codec meets, the commonest first.
template <Record kFirst, Record... kOthers>
struct Records {
  template <typename Body>
  static __device__ __forceinline__ void Visit(Record kind, Body body) {
    if constexpr (sizeof...(kOthers) > 0) {
      if (kind != kFirst) return Records<kOthers...>::Visit(kind, body);
    }
    body(std::integral_constant<Record, kFirst>());
  }
};

// For two rows, with one branch.
template <typename Codec>
__device__ __forceinline__ std::array<typename Codec::Factors, 2> PrepareRows(
    const Reading& reading, const Source& upper, const Source& lower) {
  std::array<typename Codec::Factors, 2> factors;
  Codec::Kinds::Visit(reading.record, [&](auto kind) {
    factors = {Codec::template Prepare<kind.value>(reading, upper),
               Codec::template Prepare<kind.value>(reading, lower)};
  });
  return factors;
}

// The three ways in which codes are stored. kBandBytes is the most that 8 rows of a block take.
struct InNibbles {
  static constexpr int kBandBytes = 512;
  using Share = uint32_t;

  static __device__ __forceinline__ std::array<Share, 4> PieceAt(const Reading& /*reading*/,
                                                                 const uint8_t* cell, int slot) {
    const uint4 words = reinterpret_cast<const uint4*>(cell)[slot];
    return {words.x, words.y, words.z, words.w};
  }
};

struct InPlanes {
  static constexpr int kBandBytes = 768;
  using Share = std::array<uint32_t, 2>;  // A byte for each even nibble, and for each odd one.

  // From words whose nibbles start with the share's bits. The bits above a code are left dirty.
  static __device__ __forceinline__ Share Join(const Reading& reading, uint32_t low,
                                               uint32_t high) {
    const auto select = [&](uint32_t a, uint32_t b) {
      return (a & reading.low_mask) | (b & ~reading.low_mask);
    };
    return {select(low, high << reading.low_bits),
            select(low >> 4, high >> (4 - reading.low_bits))};
  }

  static __device__ __forceinline__ std::array<Share, 4> PieceAt(const Reading& reading,
                                                                 const uint8_t* cell, int slot) {
    const auto of_two_bits = [&](const uint8_t* plane) {
      const uint2 words = reinterpret_cast<const uint2*>(plane)[slot];
      return uint4{words.x, words.x >> 2, words.y, words.y >> 2};
    };
    const uint4 low =
        reading.low_bits == 4 ? reinterpret_cast<const uint4*>(cell)[slot] : of_two_bits(cell);
    const uint8_t* const rest = cell + kWeightBlock * reading.low_bits;
    uint4 high = {};
    if (reading.high_bits == 2) {
      high = of_two_bits(rest);
    } else if (reading.high_bits == 1) {
      const uint32_t word = reinterpret_cast<const uint32_t*>(rest)[slot];
      high = {word, word >> 1, word >> 2, word >> 3};
    }
    return {Join(reading, low.x, high.x), Join(reading, low.y, high.y),
            Join(reading, low.z, high.z), Join(reading, low.w, high.w)};
  }
};

struct InBytes {
  static constexpr int kBandBytes = 1024;
  using Share = std::array<uint32_t, 4>;  // Each pair, in the low half of a word.

  static __device__ __forceinline__ std::array<Share, 4> PieceOf(uint4 first, uint4 second) {
    return {Share{first.x, first.z, second.x, second.z},
            {first.x >> 16, first.z >> 16, second.x >> 16, second.z >> 16},
            {first.y, first.w, second.y, second.w},
            {first.y >> 16, first.w >> 16, second.y >> 16, second.w >> 16}};
  }
};

template <typename Codec, typename Storage>
inline constexpr bool kLies = std::is_base_of_v<Storage, Codec>;

// The power of 2 whose last place is 1, twice.
template <typename T>
inline constexpr uint32_t kMagic = kIsHalf<T> ? 0x64006400 : 0x43004300;

// A scale, a zero point and a minimum for codes of under 8 bits. Most of the minimum becomes a
// whole zero point, and what is left is too small for its rounding to matter.
template <typename T>
struct Affine {
  uint32_t scales;  // A sum of two T, the larger first.
  uint32_t shifts;  // The zero point with kMagic added, and what is left to add.

  template <Record kKind>
  static __device__ __forceinline__ Affine Of(const Group& group, float inverse) {
    constexpr float kRaised = kIsHalf<T> ? 1024 : 128;
    const float scale = group.scale * inverse;
    const uint32_t scales = Pack<T>(scale, scale - Unpack<T>(Pack<T>(scale, 0)).x);
    if constexpr (kKind != Record::kHalvesWithOffset && kKind < Record::kBytePairs) {
      return {scales, Pack<T>(group.zero + kRaised, 0)};
    } else {
      constexpr float kWhole = 0x1p23F;  // From here up, float32 holds only whole numbers.
      const float minimum = group.minimum * inverse, given = kWhole + group.zero;
      const float zero =
          fminf(fmaxf(fmaf(minimum, Reciprocal(scale), given), kWhole), kWhole + 127);
      return {scales, Pack<T>(zero - (kWhole - kRaised), fmaf(zero - given, scale, -minimum))};
    }
  }

  // To two codes with kMagic added.
  __device__ __forceinline__ uint32_t Apply(uint32_t raised) const {
    const auto s = Bits<Two<T>>(scales), z = Bits<Two<T>>(shifts);
    const Two<T> value = __hsub2(Bits<Two<T>>(raised), Two<T>{z.x, z.x});
    const Two<T> small = Fma(value, Two<T>{s.y, s.y}, Two<T>{z.y, z.y});
    return Bits<uint32_t>(Fma(value, Two<T>{s.x, s.x}, small));
  }
};

template <typename T>
struct Int4 : InNibbles {
  using Kinds = Records<Record::kBytePairs, Record::kHalves, Record::kScaleAndZero, Record::kScale,
                        Record::kHalvesWithOffset, Record::kScaleThenZero>;
  using Factors = std::array<uint32_t, 2>;

  template <Record kKind>
  static __device__ __forceinline__ Factors Prepare(const Reading& reading, const Source& from) {
    return std::bit_cast<Factors>(
        Affine<T>::template Of<kKind>(from.GroupAt<kKind>(reading), from.inverse));
  }
  static __device__ __forceinline__ uint32_t Pair(const Reading& /*reading*/, Share share, int j,
                                                  const Factors& f, uint32_t /*table*/) {
    return Affine<T>{f[0], f[1]}.Apply(Raised(share, j));
  }

  // With one_scale_in_a_block and few tokens, there are fewer sums to scale than weights.
  static __device__ __forceinline__ float Scale(const Reading& reading, const Source& from) {
    return __uint_as_float(from.record & ~reading.zero_mask) * from.inverse;
  }
  static __device__ __forceinline__ uint32_t Zero(const Reading& reading, const Source& from) {
    return (from.record & reading.zero_mask) * 0x10001 + (kMagic<T> + reading.zero * 0x10001);
  }
  static __device__ __forceinline__ uint32_t Unscaled(Share share, int j, uint32_t zero) {
    return Bits<uint32_t>(__hsub2(Bits<Two<T>>(Raised(share, j)), Bits<Two<T>>(zero)));
  }

 private:
  static __device__ __forceinline__ uint32_t Raised(Share share, int j) {
    return MaskAndSet(share >> 4 * j, 0x000F000F, kMagic<T>);
  }
};

// Integers of 2, 3, 5 or 6 bits.
template <typename T>
struct OddInt : InPlanes {
  using Kinds =
      Records<Record::kByteScales, Record::kBytePairs, Record::kNibblePairs, Record::kHalves,
              Record::kScaleAndZero, Record::kHalvesWithOffset, Record::kScaleThenZero>;
  using Factors = std::array<uint32_t, 4>;

  template <Record kKind>
  static __device__ __forceinline__ Factors Prepare(const Reading& reading, const Source& from) {
    const auto at = [&](int offset) {
      return Affine<T>::template Of<kKind>(from.GroupAt<kKind>(reading, offset), from.inverse);
    };
    const Affine<T> first = at(0), second = at(16);
    return {first.scales, first.shifts, second.scales, second.shifts};
  }
  static __device__ __forceinline__ uint32_t Pair(const Reading& reading, const Share& share, int j,
                                                  const Factors& f, uint32_t /*table*/) {
    return Affine<T>{f[j / 2 * 2], f[j / 2 * 2 + 1]}.Apply(
        MaskAndSet(share[j % 2] >> j / 2 * 8, reading.code_mask, kMagic<T>));
  }
};

// Moved into T's fields, a code reads as its value times a tiny power of 2.
template <typename T>
struct Float4 : InNibbles {
  using Kinds = Records<Record::kExponents, Record::kFloat8Scales>;
  using Factors = std::array<uint32_t, 1>;  // A scale for each 16 columns.

  template <Record kKind>
  static __device__ __forceinline__ Factors Prepare(const Reading& reading, const Source& from) {
    constexpr float kUntiny = kIsHalf<T> ? 1 : 0x1p126F;  // RowFactor leaves room for it.
    if constexpr (kKind == Record::kExponents) {
      const float scale = from.GroupAt<kKind>(reading).scale * from.inverse * kUntiny;
      return {Pack<T>(scale, scale)};
    } else {
      const float2 scales =
          Unpack<__half>(WidenPair<DType::kFloat8E4M3, 0>(from.record >> (from.column & 32) / 2));
      const float unit = __uint_as_float(from.extra) * from.inverse * kUntiny;
      return {Pack<T>(scales.x * unit, scales.y * unit)};
    }
  }

  static __device__ __forceinline__ uint32_t Pair(const Reading& /*reading*/, Share share, int j,
                                                  const Factors& f, uint32_t /*table*/) {
    // One product puts a copy of each code at the sign, and another at the exponent's end. In
    // float16 they would overlap.
    constexpr int kLowestBit = kIsHalf<T> ? 9 : 6;
    constexpr uint32_t kCopies = 1 << 12 | 1 << kLowestBit;
    const uint32_t codes = share >> j / 2 * 8 & 0x000F000F << j % 2 * 4;
    const uint32_t fields = 0x80008000 | 0x00070007 << kLowestBit;
    const uint32_t tiny = kIsHalf<T> ? MaskAndSet(codes << (kLowestBit - j % 2 * 4), 0x0E000E00,
                                                  codes << (12 - j % 2 * 4) & 0x80008000)
                                     : codes * (kCopies >> j % 2 * 4) & fields;
    Two<T> value = Bits<Two<T>>(tiny);
    if constexpr (kIsHalf<T>) value = __hmul2(value, __float2half2_rn(0x1p14F));
    const auto scales = Bits<Two<T>>(f[0]);
    const T scale = j < 2 ? scales.x : scales.y;
    return Bits<uint32_t>(__hmul2(value, Two<T>{scale, scale}));
  }
};

// `table` is an address in shared memory, a multiple of kTableAlignment.
inline constexpr int kTableAlignment = 256;

template <typename T>
struct Table4 : InNibbles {
  using Kinds = Records<Record::kScale, Record::kBytePairs, Record::kHalves>;
  using Factors = std::array<uint32_t, 1>;

  template <Record kKind>
  static __device__ __forceinline__ Factors Prepare(const Reading& reading, const Source& from) {
    return {__float_as_uint(from.GroupAt<kKind>(reading).scale * from.inverse)};
  }

  static __device__ __forceinline__ uint32_t Pair(const Reading& /*reading*/, Share share, int j,
                                                  const Factors& f, uint32_t table) {
    const uint32_t offsets = (j % 2 == 0 ? share << 2 : share >> 2) & 0x3C3C3C3C;
    const auto value = [&](int byte) {
      float entry;
      asm volatile("{.reg .b32 at; prmt.b32 at, %1, %2, %3; ld.shared.f32 %0, [at];}"
                   : "=f"(entry)
                   : "r"(offsets), "r"(table), "r"(0x7650 + byte));
      return entry * __uint_as_float(f[0]);
    };
    return Pack<T>(value(j / 2), value(j / 2 + 2));
  }
};

// Bytes, with a scale and an offset that are applied in float32.
template <typename T, DType kDType>
struct Byte : InBytes {
  static constexpr bool kIntegers = kDType == DType::kInt8;
  using Kinds = std::conditional_t<
      kIntegers,
      Records<Record::kScale, Record::kHalves, Record::kScaleAndZero, Record::kScaleThenZero>,
      Records<Record::kScale, Record::kExponents>>;
  using Factors = std::array<uint32_t, kIntegers ? 2 : 1>;

  template <Record kKind>
  static __device__ __forceinline__ Factors Prepare(const Reading& reading, const Source& from) {
    const Group group = from.GroupAt<kKind>(reading);
    const float scale = group.scale * from.inverse;
    Factors f = {__float_as_uint(scale)};
    if constexpr (kIntegers) f[1] = __float_as_uint(-group.zero * scale);
    return f;
  }

  static __device__ __forceinline__ uint32_t Pair(const Reading& /*reading*/, const Share& share,
                                                  int j, const Factors& f, uint32_t /*table*/) {
    const float2 values = Unpack<__half>(WidenPair<kDType, 0>(share[j]));
    const float scale = __uint_as_float(f[0]), offset = kIntegers ? __uint_as_float(f.back()) : 0;
    return Pack<T>(fmaf(values.x, scale, offset), fmaf(values.y, scale, offset));
  }
};

template <typename T, typename Codec>
inline constexpr bool kHasRowFactors = kIsHalf<T> || std::is_same_v<Codec, Float4<T>>;

// From the stored one, which brings weights under 2^15. Float4 needs bfloat16 scales of at most 2.
template <typename T>
__device__ __forceinline__ float RowFactor(float stored) {
  return kIsHalf<T> ? stored : stored * 0x1p11F;
}

// Copies the table to shared memory, if the codec has one. A barrier must follow.
template <typename T, typename Codec>
__device__ __forceinline__ void StageTable(const PackedView& weight, uint32_t table) {
  if (std::is_same_v<Codec, Table4<T>> && threadIdx.x < 16)
    SharedAt<float>(table + 4 * threadIdx.x) = weight.table[threadIdx.x];
}

// b as a weight, whether it is packed or not. Unpacked, it may lie in rows along n.
inline PackedView WeightOf(const GemmParams& p) {
  if (p.packed.present()) return p.packed;
  return {.layout = {.n = p.n, .k = p.k, .code = CodeOf(p.b.dtype)},
          .codes = static_cast<uint8_t*>(p.b.data),
          .row_bytes = 2 * (p.b.row_stride == 1 ? p.b.column_stride : p.b.row_stride),
          .matrix_bytes = 2 * p.b.batch_strides[0]};
}

// Returns launch.operator()<T, Codec>(), for codes of 2 to 8 bits.
template <typename Launch>
cudaError_t Dispatch(DType dtype, const WeightLayout& layout, Launch launch) {
  const auto with = [&]<typename T>() {
    switch (layout.code) {
      case Code::kUInt4:
        return launch.template operator()<T, Int4<T>>();
      case Code::kFloat4:
        return launch.template operator()<T, Float4<T>>();
      case Code::kTable4:
        return launch.template operator()<T, Table4<T>>();
      case Code::kInt8:
        return launch.template operator()<T, Byte<T, DType::kInt8>>();
      case Code::kFloat8E4M3:
        return launch.template operator()<T, Byte<T, DType::kFloat8E4M3>>();
      case Code::kFloat8E5M2:
        return launch.template operator()<T, Byte<T, DType::kFloat8E5M2>>();
      default:
        return launch.template operator()<T, OddInt<T>>();
    }
  };
  return dtype == DType::kFloat16 ? with.template operator()<__half>()
                                  : with.template operator()<__nv_bfloat16>();
}

}  // namespace kernelserve::codec
