#pragma once

// NVRTC has no headers, and a server's machine may have none either. This stands in for each
// <header> that the formulas include, with just what they use.

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

#define INT64_MAX 0x7FFFFFFFFFFFFFFFL
#define INT64_MIN (-INT64_MAX - 1)
#define NAN __builtin_bit_cast(float, 0x7FC00000)

namespace std {

using ::abs, ::cos, ::erf, ::exp, ::fabs, ::fmax, ::fmin, ::hypot, ::isfinite, ::isinf, ::isnan,
    ::pow, ::rint, ::sin, ::sqrt, ::tanh, ::trunc;

template <typename A, typename B>
inline constexpr bool is_same_v = false;
template <typename A>
inline constexpr bool is_same_v<A, A> = true;

template <typename T>
inline constexpr bool is_floating_point_v = is_same_v<T, float> || is_same_v<T, double>;
template <typename T>
inline constexpr bool is_integral_v = requires(T value) { value % value; };
template <typename Base, typename Derived>
inline constexpr bool is_base_of_v = __is_base_of(Base, Derived);

template <bool kCondition, typename Then, typename Else>
struct conditional {
  using type = Then;
};
template <typename Then, typename Else>
struct conditional<false, Then, Else> {
  using type = Else;
};
template <bool kCondition, typename Then, typename Else>
using conditional_t = typename conditional<kCondition, Then, Else>::type;

template <typename To, typename From>
constexpr To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

template <typename T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}
template <typename T>
constexpr T clamp(T value, T least, T most) {
  return min(max(value, least), most);
}

template <typename T, size_t kSize>
struct array {
  T elements[kSize];

  constexpr T& operator[](size_t i) { return elements[i]; }
  constexpr const T& operator[](size_t i) const { return elements[i]; }
  constexpr const T* begin() const { return elements; }
  constexpr const T* end() const { return elements + kSize; }
};
template <typename T, typename... More>
array(T, More...) -> array<T, 1 + sizeof...(More)>;

template <typename T, T... kValues>
struct integer_sequence {};
template <typename T, size_t kLeft, T... kValues>
struct counted_sequence : counted_sequence<T, kLeft - 1, static_cast<T>(kLeft - 1), kValues...> {};
template <typename T, T... kValues>
struct counted_sequence<T, 0, kValues...> {
  using type = integer_sequence<T, kValues...>;
};
template <typename T, T kCount>
using make_integer_sequence = typename counted_sequence<T, kCount>::type;
template <size_t... kValues>
using index_sequence = integer_sequence<size_t, kValues...>;
template <size_t kCount>
using make_index_sequence = make_integer_sequence<size_t, kCount>;

template <typename T>
struct numeric_limits {
  static constexpr T infinity() { return __builtin_bit_cast(float, 0x7F800000); }
  static constexpr T quiet_NaN() { return NAN; }
  static constexpr T lowest() { return sizeof(T) == 4 ? -0x1.FFFFFEp127 : -0x1.FFFFFFFFFFFFFp1023; }
};

// Only named: complex numbers are left to the generic kernel.
template <typename T>
struct complex {
  complex(T real, T imaginary);
  T real() const;
  T imag() const;
};

namespace numbers {
template <typename T>
inline constexpr T pi_v = 3.141592653589793;
inline constexpr double ln2 = 0.6931471805599453, sqrt2 = 1.4142135623730951,
                        inv_sqrtpi = 0.5641895835477563;
}  // namespace numbers

}  // namespace std

// The 16-bit floats, as their bits.
inline uint16_t __ushort_as_half(uint16_t bits) { return bits; }
inline uint16_t __half_as_ushort(uint16_t bits) { return bits; }
inline uint16_t __ushort_as_bfloat16(uint16_t bits) { return bits; }
inline uint16_t __bfloat16_as_ushort(uint16_t bits) { return bits; }

inline float __half2float(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
inline uint16_t __float2half_rn(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
inline float __bfloat162float(uint16_t bits) { return __uint_as_float(uint32_t{bits} << 16); }
inline uint16_t __float2bfloat16_rn(float value) {
#if __CUDA_ARCH__ >= 800
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t bits = __float_as_uint(value);
  return isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}
