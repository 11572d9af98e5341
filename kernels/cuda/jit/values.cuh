#pragma once

// A step's values in one thread's registers. Each type here has kDType; kItems and kElements, which
// are 1 where the values do not differ that way; and At(chunk, element), which gives what a tensor
// of kDType would hold.
#include "kernels/common/elementwise/formulas.h"
#include "kernels/cuda/jit/places.cuh"

namespace kernelserve::jit {

template <int kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

template <DType kDType>
using Bits = Unsigned<ElementBits(kDType) / 8>;

// What a dtype's arithmetic is done in.
template <DType kDType>
using Wide = std::conditional_t<ArithmeticOf(kDType) == Arithmetic::kInt64, int64_t,
                                std::conditional_t<kDType == DType::kFloat64, double, float>>;

template <DType kDType>
__forceinline__ Wide<kDType> Decode(Bits<kDType> bits) {
  if constexpr (kDType == DType::kFloat32 || kDType == DType::kFloat64) {
    return std::bit_cast<Wide<kDType>>(bits);
  } else if constexpr (ArithmeticOf(kDType) == Arithmetic::kInt64) {
    return Wrapped(kDType, bits);
  } else if constexpr (IsFloat8(kDType)) {
    return FromQuantized(kDType, bits);
  } else {
    return kDType == DType::kFloat16 ? __half2float(bits) : __bfloat162float(bits);
  }
}

// As StoreAs.
template <DType kDType, typename T>
__forceinline__ Bits<kDType> Encode(T value) {
  if constexpr (kDType == DType::kFloat32 || kDType == DType::kFloat64) {
    return std::bit_cast<Bits<kDType>>(static_cast<Wide<kDType>>(value));
  } else if constexpr (kDType == DType::kBool) {
    return value != 0;
  } else if constexpr (IsInteger(kDType)) {
    return Saturated(kDType, Convert<int64_t>(value));
  } else if constexpr (IsFloat8(kDType)) {
    return ToQuantized(kDType, OnTheWayTo(kDType, value));
  } else if constexpr (kDType == DType::kFloat16) {
    return __float2half_rn(OnTheWayTo(kDType, value));
  } else {
    return __float2bfloat16_rn(OnTheWayTo(kDType, value));
  }
}

// Two floats in one instruction.
template <DType kDType, typename T>
inline constexpr bool kEncodesPairs = __CUDA_ARCH__ >= 800 && std::is_same_v<T, float> &&
                                      (kDType == DType::kFloat16 || kDType == DType::kBFloat16);

template <DType kDType>
__forceinline__ uint32_t EncodePair(float low, float high) {
  uint32_t bits;
  if constexpr (kDType == DType::kFloat16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

// Neighbouring elements, as they lie in memory.
template <DType kDType, int kCount>
struct alignas(std::min(kCount* ElementBits(kDType) / 8, 16)) Vector {
  static constexpr int kBits = ElementBits(kDType);
  static constexpr int kPerWord = std::clamp(32 / kBits, 1, kCount);
  using Word = Unsigned<kPerWord * kBits / 8>;

  Word words[kCount / kPerWord];

  Bits<kDType> Get(int i) const { return words[i / kPerWord] >> i % kPerWord * kBits; }

  // Once for each element, from zeros.
  void Put(int i, Bits<kDType> bits) { words[i / kPerWord] |= Word{bits} << i % kPerWord * kBits; }
};

template <DType kOf, int kItemCount, int kElementCount, bool kTransposed>
struct Loaded {
  static constexpr DType kDType = kOf;
  static constexpr int kItems = kItemCount, kElements = kElementCount;
  using Part = Vector<kDType, kTransposed ? kItems : kElements>;

  Part parts[kTransposed ? kElements : kItems];

  Wide<kDType> Unrounded(int chunk, int element) const { return At(chunk, element); }
  Wide<kDType> At(int chunk, int element) const {
    chunk %= kItems;
    element %= kElements;
    return Decode<kDType>(kTransposed ? parts[element].Get(chunk) : parts[chunk].Get(element));
  }
};

// Rounds as it is read, so that values which are only stored are rounded once.
template <DType kOf, typename T, int kItemCount, int kElementCount>
struct Computed {
  static constexpr DType kDType = kOf;
  static constexpr int kItems = kItemCount, kElements = kElementCount;

  T values[kItems][kElements];

  T Unrounded(int chunk, int element) const { return values[chunk % kItems][element % kElements]; }
  Wide<kDType> At(int chunk, int element) const {
    const T value = Unrounded(chunk, element);
    if constexpr (kDType == DType::kBFloat16 && kEncodesPairs<kDType, T>) {
      return __uint_as_float(EncodePair<kDType>(0, value));
    } else {
      return Decode<kDType>(Encode<kDType>(value));
    }
  }
};

// A number, which keeps the precision of its arithmetic.
template <typename T>
struct Constant {
  static constexpr DType kDType = DType::kNone;
  static constexpr int kItems = 1, kElements = 1;

  explicit Constant(uint64_t bits)
      : value(std::bit_cast<T>(static_cast<Unsigned<sizeof(T)>>(bits))) {}
  T At(int /*chunk*/, int /*element*/) const { return value; }

  T value;
};

template <DType kDType, unsigned kDims, Access kAccess>
__forceinline__ Bits<kDType>* AddressOf(const View& view, const Place& place, int element = 0) {
  Index offset = 0;
#pragma unroll
  for (int dim = 0; dim < kRank; ++dim) {
    if ((kDims >> dim & 1) == 0) continue;
    const bool is_unit =
        kAccess == Access::kVector ? dim == kLast : kAccess == Access::kAcross && dim == kAcross;
    offset += (place.index[dim] + (dim == kLast ? element : 0)) *
              (is_unit ? 1 : static_cast<Index>(view.strides[dim]));
  }
  return static_cast<Bits<kDType>*>(view.data) + offset;
}

// kDims are those along which the tensor varies.
template <DType kDType, unsigned kDims, Access kAccess, int kCount>
__forceinline__ auto Load(const View& view, const Places<kCount>& places) {
  using Result = Loaded<kDType, (kDims & kChunkDims) != 0 ? kCount : 1,
                        kAccess == Access::kUniform ? 1 : kWidth, kAccess == Access::kAcross>;
  using Part = typename Result::Part;
  const auto address = [&](int chunk, int element) {
    return AddressOf<kDType, kDims, kAccess>(view, places.at[chunk], element);
  };
  Result result = {};
  if constexpr (kAccess == Access::kAcross) {
#pragma unroll
    for (int element = 0; element < kWidth; ++element)
      result.parts[element] = *reinterpret_cast<const Part*>(address(0, element));
  } else {
#pragma unroll
    for (int chunk = 0; chunk < Result::kItems; ++chunk) {
      const bool is_whole =
          !kRagged || kAccess == Access::kUniform || places.at[chunk].count == kWidth;
      if (kAccess != Access::kStrided && is_whole) {
        result.parts[chunk] = *reinterpret_cast<const Part*>(address(chunk, 0));
        continue;
      }
#pragma unroll
      for (int element = 0; element < Result::kElements; ++element) {
        if (is_whole || places.at[chunk].Has(element))
          result.parts[chunk].Put(element, *address(chunk, element));
      }
    }
  }
  return result;
}

template <int kElements, typename Values>
__forceinline__ auto Encoded(const Values& values, int chunk) {
  constexpr DType kDType = Values::kDType;
  Vector<kDType, kElements> vector = {};
  if constexpr (std::is_same_v<Values, Loaded<kDType, Values::kItems, kElements, false>>) {
    vector = values.parts[chunk % Values::kItems];
  } else if constexpr (kElements > 1 && kEncodesPairs<kDType, decltype(values.Unrounded(0, 0))>) {
#pragma unroll
    for (int i = 0; i < kElements; i += 2)
      vector.words[i / 2] =
          EncodePair<kDType>(values.Unrounded(chunk, i), values.Unrounded(chunk, i + 1));
  } else {
#pragma unroll
    for (int i = 0; i < kElements; ++i) vector.Put(i, Encode<kDType>(values.Unrounded(chunk, i)));
  }
  return vector;
}

template <DType kDType, unsigned kDims, Access kAccess, int kCount, typename Values>
__forceinline__ void Store(const View& view, const Places<kCount>& places, const Values& values) {
  static_assert(kDType == Values::kDType);
  constexpr int kElements = kAccess == Access::kUniform ? 1 : kWidth;
#pragma unroll
  for (int chunk = 0; chunk < ((kDims & kChunkDims) != 0 ? kCount : 1); ++chunk) {
    const Place& place = places.at[chunk];
    bool writes = place.count > 0;  // Of the threads that have one value, the first.
#pragma unroll
    for (int dim = 0; dim < kRank; ++dim)
      writes &= (kDims >> dim & 1) != 0 || place.index[dim] == 0;
    const auto vector = Encoded<kElements>(values, chunk);
    if (!writes) continue;
    if (kAccess != Access::kStrided && (!kRagged || place.count >= kElements)) {
      *reinterpret_cast<Vector<kDType, kElements>*>(
          AddressOf<kDType, kDims, kAccess>(view, place)) = vector;
      continue;
    }
#pragma unroll
    for (int element = 0; element < kElements; ++element) {
      if (place.Has(element))
        *AddressOf<kDType, kDims, kAccess>(view, place, element) = vector.Get(element);
    }
  }
}

template <int kId, typename First, typename... Rest>
auto FormulaIn(FormulaList<First, Rest...> /*list*/) {
  if constexpr (kId == 0) {
    return First();
  } else {
    return FormulaIn<kId - 1>(FormulaList<Rest...>());
  }
}

template <typename T, DType kCommon, typename Values>
__forceinline__ T CastTo(const Values& values, int chunk, int element) {
  const T value = Convert<T>(values.At(chunk, element));
  if constexpr (kCommon == DType::kNone || Values::kDType == DType::kNone ||
                Values::kDType == kCommon) {
    return value;
  } else {
    return Narrowed(kCommon, value);
  }
}

template <typename... Counts>
constexpr int Largest(Counts... counts) {
  int largest = 1;
  ((largest = std::max(largest, counts)), ...);
  return largest;
}

// Some formulas take two 16-bit floats in one instruction. float32 has so many more bits that
// rounding a sum or a product to it first would change nothing.
template <DType kDType>
__forceinline__ uint32_t OfPairs(formulas::Add /*formula*/, uint32_t a, uint32_t b) {
  if constexpr (kDType == DType::kFloat16) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(a) : "r"(b), "r"(0x3F803F80));  // a * 1 + b
  }
  return a;
}
template <DType kDType>
__forceinline__ uint32_t OfPairs(formulas::Multiply /*formula*/, uint32_t a, uint32_t b) {
  if constexpr (kDType == DType::kFloat16) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));  // a * b - 0
  }
  return a;
}
template <DType kDType>
__forceinline__ uint32_t OfPairs(formulas::Neg /*formula*/, uint32_t x) {
  return x ^ 0x80008000;
}
template <DType kDType>
__forceinline__ uint32_t OfPairs(formulas::Abs /*formula*/, uint32_t x) {
  return x & 0x7FFF7FFF;
}
template <DType kDType>
__forceinline__ uint32_t OfPairs(formulas::Subtract /*formula*/, uint32_t a, uint32_t b) {
  return OfPairs<kDType>(formulas::Add(), a, OfPairs<kDType>(formulas::Neg(), b));
}
template <DType kDType>
__forceinline__ uint32_t OfPairs(formulas::Square /*formula*/, uint32_t x) {
  return OfPairs<kDType>(formulas::Multiply(), x, x);
}

template <typename Formula, DType kDType, typename... Operands>
__forceinline__ auto ApplyToPairs(const Operands&... operands) {
  Loaded<kDType, Largest(Operands::kItems...), kWidth, false> result;
#pragma unroll
  for (int chunk = 0; chunk < result.kItems; ++chunk) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      result.parts[chunk].words[i] =
          OfPairs<kDType>(Formula(), Encoded<kWidth>(operands, chunk).words[i]...);
    }
  }
  return result;
}

template <typename Formula, typename T, DType kCommon, DType kDType, typename... Operands>
__forceinline__ auto ApplyToEach(const Operands&... operands) {
  using Result = Computed<kDType, T, Largest(Operands::kItems...), Largest(Operands::kElements...)>;
  Result result;
#pragma unroll
  for (int chunk = 0; chunk < Result::kItems; ++chunk) {
#pragma unroll
    for (int element = 0; element < Result::kElements; ++element) {
      T value = Evaluate<Formula, T>(kCommon, CastTo<T, kCommon>(operands, chunk, element)...);
      if constexpr (std::is_integral_v<T> && kCommon != DType::kNone)
        value = Wrapped(kCommon, value);
      result.values[chunk][element] = value;
    }
  }
  return result;
}

// As ComputeRun. The operands are the formula's inputs, and then its attributes.
template <int kFormula, typename T, DType kCommon, DType kDType, typename... Operands>
__forceinline__ auto Apply(const Operands&... operands) {
  using Formula = decltype(FormulaIn<kFormula>(ElementwiseFormulas()));
  constexpr bool kHasPairs = kEncodesPairs<kDType, T> && Largest(Operands::kElements...) > 1 &&
                             ((Operands::kDType == kDType) && ...);
  if constexpr (kHasPairs && requires { OfPairs<kDType>(Formula(), Operands::kItems...); }) {
    return ApplyToPairs<Formula, kDType>(operands...);
  } else {
    return ApplyToEach<Formula, T, kCommon, kDType>(operands...);
  }
}

}  // namespace kernelserve::jit
