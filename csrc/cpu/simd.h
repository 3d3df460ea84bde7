// The vector type, and the few operations that GCC's vector extensions do not express well. The sources that include
// this are compiled once per instruction set, so all that they define is in an unnamed namespace, and they call no
// `std::` function templates: the linker would keep one copy, perhaps the AVX-512 one.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include <type_traits>
#include <utility>

#include "core/span.h"
#include "cpu/kernels.h"

namespace openvmr::cpu {
namespace {

constexpr Isa kIsa = Isa::OPENVMR_ISA;
constexpr int kVectorBytes = kIsa == Isa::kAvx512 ? 64 : kIsa == Isa::kAvx2 ? 32 : 16;

template <typename T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <typename T>
using Vec = typename VectorOf<T, kVectorBytes>::type;
template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <typename T>
using Lanes = std::make_integer_sequence<int, kLanes<T>>;

// Signed integers as wide as T, and a vector of them. Comparing two vectors gives one, with -1 for true.
template <typename T>
using Int = Scalar<Bits<Vec<T>>>;
template <typename T>
using Ints = Vec<Int<T>>;

template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
OPENVMR_INLINE Vec<T> broadcast(T value) {
  return splat<Vec<T>>(value);
}

template <typename T>
OPENVMR_INLINE Span<Vec<T>> broadcast(Span<T> span) {
  return {broadcast(span.start), broadcast(span.end)};
}

template <typename T, int... I>
OPENVMR_INLINE Ints<T> lane_numbers(std::integer_sequence<int, I...>) {
  return Ints<T>{I...};
}

// first, first + 1, ...
template <typename T>
OPENVMR_INLINE Ints<T> counting_from(int64_t first) {
  return lane_numbers<T>(Lanes<T>{}) + Int<T>(first);
}

template <typename T>
OPENVMR_INLINE Vec<T> load(const T* from) {
  typedef Vec<T> Unaligned __attribute__((aligned(sizeof(T))));
  return *reinterpret_cast<const Unaligned*>(from);
}

template <typename T>
OPENVMR_INLINE void store(T* to, Vec<T> value) {
  typedef Vec<T> Unaligned __attribute__((aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

// Touches only the first `count` elements, which may be none or more than a vector holds. Missing lanes are zero.
template <typename T>
OPENVMR_INLINE Vec<T> load(const T* from, int64_t count) {
  if (__builtin_expect(count >= kLanes<T>, 1)) return load(from);
  const int words = count > 0 ? count * (sizeof(T) / 4) : 0;
#if defined(__AVX512F__)
  return (Vec<T>)_mm512_maskz_loadu_epi32((1u << words) - 1, from);
#elif defined(__AVX2__)
  return (Vec<T>)_mm256_maskload_epi32((const int*)from, (__m256i)(counting_from<float>(0) < words));
#else
  Vec<T> value{};
  for (int i = 0; i < words / int(sizeof(T) / 4); ++i) value[i] = from[i];
  return value;
#endif
}

template <typename T>
OPENVMR_INLINE void store(T* to, Vec<T> value, int64_t count) {
  if (__builtin_expect(count >= kLanes<T>, 1)) return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1u << (count > 0 ? count * (sizeof(T) / 4) : 0)) - 1, (__m512i)value);
#else
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = value[i];
  }
#endif
}

// Lane i of the result is lane I[i] of `a` followed by `b`.
template <int... I, typename V>
OPENVMR_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Bits<V>{I...});
#endif
}

// The even (Phase 0) or odd (Phase 1) lanes of `a` followed by `b`.
template <int Phase, typename V, int... I>
OPENVMR_INLINE V unzip(V a, V b, std::integer_sequence<int, I...>) {
  return shuffle<(2 * I + Phase)...>(a, b);
}

// The first (Half 0) or second (Half 1) half of a0 b0 a1 b1 ...
template <int Half, typename V, int... I>
OPENVMR_INLINE V zip(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int lanes = sizeof...(I);
  return shuffle<(I / 2 + Half * lanes / 2 + I % 2 * lanes)...>(a, b);
}

// Transposes kLanes<T> vectors in place.
template <typename T>
OPENVMR_INLINE void transpose_square(Vec<T>* square) {
  constexpr int lanes = kLanes<T>;
  Vec<T> zipped[lanes];
#pragma GCC unroll 4
  for (int round = 1; round < lanes; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < lanes / 2; ++i) {
      zipped[2 * i] = zip<0>(square[i], square[i + lanes / 2], Lanes<T>{});
      zipped[2 * i + 1] = zip<1>(square[i], square[i + lanes / 2], Lanes<T>{});
    }
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = zipped[i];
  }
}

// From and to `count` interleaved starts and ends.
template <typename T>
OPENVMR_INLINE Span<Vec<T>> load_spans(const T* from, int64_t count) {
  const Vec<T> low = load(from, 2 * count), high = load(from + kLanes<T>, 2 * count - kLanes<T>);
  return {unzip<0>(low, high, Lanes<T>{}), unzip<1>(low, high, Lanes<T>{})};
}

template <typename T>
OPENVMR_INLINE void store_spans(T* to, Span<Vec<T>> spans, int64_t count) {
  store(to, zip<0>(spans.start, spans.end, Lanes<T>{}), 2 * count);
  store(to + kLanes<T>, zip<1>(spans.start, spans.end, Lanes<T>{}), 2 * count - kLanes<T>);
}

template <int Distance, typename V, typename Combine, int... I>
OPENVMR_INLINE V fold(V value, Combine combine, std::integer_sequence<int, I...> lanes) {
  if constexpr (Distance == 0) {
    return value;
  } else {
    return fold<Distance / 2>(combine(value, shuffle<(I ^ Distance)...>(value, value)), combine, lanes);
  }
}

// Combines all lanes, and leaves the result in each.
template <typename V, typename Combine>
OPENVMR_INLINE V fold(V value, Combine combine) {
  return fold<kLanes<Scalar<V>> / 2>(value, combine, Lanes<Scalar<V>>{});
}

template <typename V>
OPENVMR_INLINE Scalar<V> lane_sum(V value) {
  return fold(value, [](V a, V b) { return a + b; })[0];
}
template <typename V>
OPENVMR_INLINE Scalar<V> lane_min(V value) {
  return fold(value, [](V a, V b) { return lesser(a, b); })[0];
}
template <typename V>
OPENVMR_INLINE Scalar<V> lane_max(V value) {
  return fold(value, [](V a, V b) { return greater(a, b); })[0];
}

}  // namespace
}  // namespace openvmr::cpu
