// Maths that every kernel shares. `V` is float, double, or a GCC vector of either, so one definition serves a CUDA
// thread and a SIMD register, and both round alike. Everything has internal linkage: the CPU sources are compiled
// once per instruction set, and the linker must not merge their copies.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define OPENVMR_INLINE static __host__ __device__ __forceinline__
#else
#define OPENVMR_INLINE static inline __attribute__((always_inline))
#endif

namespace openvmr {

// The element type of V, and the signed integers of the same shape.
template <typename V>
struct Traits {
  using Scalar = decltype(V{}[0] + V{}[0]);
  using Bits = decltype(V{} < V{});
};
template <>
struct Traits<float> {
  using Scalar = float;
  using Bits = int32_t;
};
template <>
struct Traits<double> {
  using Scalar = double;
  using Bits = int64_t;
};
template <typename V>
using Scalar = typename Traits<V>::Scalar;
template <typename V>
using Bits = typename Traits<V>::Bits;

template <typename To, typename From>
OPENVMR_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <typename V, typename S>
OPENVMR_INLINE V splat(S value) {
  return value - V{};
}

// Both give `b` when either is NaN, as the x86 instructions do.
template <typename V>
OPENVMR_INLINE V lesser(V a, V b) {
  return a < b ? a : b;
}
template <typename V>
OPENVMR_INLINE V greater(V a, V b) {
  return a > b ? a : b;
}

template <typename V>
OPENVMR_INLINE V magnitude(V x) {
  return greater(x, -x);
}

// Zero where the denominator is zero.
template <typename V>
OPENVMR_INLINE V ratio(V numerator, V denominator) {
  const V quotient = numerator / denominator;
  return denominator != V{} ? quotient : V{};
}

OPENVMR_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
OPENVMR_INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// 1/Term! + x/(Term + 2)! + x^2/(Term + 4)! + ..., as far as Last!.
template <int Term, int Last, int64_t Factorial = 1, typename V>
OPENVMR_INLINE V alternate_terms(V x) {
  constexpr Scalar<V> coefficient = 1.0 / Factorial;
  if constexpr (Term + 2 > Last) {
    return splat<V>(coefficient);
  } else {
    return alternate_terms<Term + 2, Last, Factorial*(Term + 1) * (Term + 2)>(x) * x + coefficient;
  }
}

// exp(x) to about one unit in the last place, for x up to 80. Exactly 1 at 0, and 0 where it would be subnormal.
template <typename V>
OPENVMR_INLINE V exponential(V x) {
  using T = Scalar<V>;
  constexpr bool wide = sizeof(T) == 8;
  constexpr int mantissa = wide ? 52 : 23;
  constexpr T lowest = wide ? -708 : -87;
  // Adding this rounds to a whole number, and leaves that number plus the exponent's bias in the low bits.
  constexpr T rounder = T(3) * T(int64_t{1} << (mantissa - 1)) + (wide ? 1023 : 127);
  constexpr T ln2_head = wide ? 0.693147180369123816490 : 0.693359375;
  constexpr T ln2_tail = wide ? 1.90821492927058770002e-10 : -2.12194440e-4;
  constexpr int exponent_bits = wide ? 0x7ff : 0xff;

  const V shifted = x * T(1.4426950408889634) + rounder;
  const V whole = shifted - rounder;
  const V rest = (x - whole * ln2_head) - whole * ln2_tail;
  const V power = bit_cast<V>((bit_cast<Bits<V>>(shifted) & exponent_bits) << mantissa);
  // Taylor's series, with its even and odd terms apart so that they are summed side by side.
  constexpr int degree = wide ? 13 : 7;
  const V square = rest * rest;
  const V excess = alternate_terms<1, degree>(square) * rest + alternate_terms<2, degree, 2>(square) * square;
  return x < splat<V>(lowest) ? V{} : (excess + T(1)) * power;
}

// 1/Odd + x/(Odd + 2) + x^2/(Odd + 4) + ..., as far as the divisor Last.
template <int Odd, int Last, typename V>
OPENVMR_INLINE V atanh_series(V x) {
  constexpr Scalar<V> coefficient = 1.0 / Odd;
  if constexpr (Odd == Last) {
    return splat<V>(coefficient);
  } else {
    return atanh_series<Odd + 2, Last>(x) * x + coefficient;
  }
}

// log(1 + x) for x in [0, 1], as 2 atanh(x / (2 + x)).
template <typename V>
OPENVMR_INLINE V log_one_plus(V x) {
  using T = Scalar<V>;
  const V s = x / (x + T(2));
  return (s + s) * atanh_series<1, sizeof(T) == 8 ? 33 : 13>(s * s);
}

}  // namespace openvmr
