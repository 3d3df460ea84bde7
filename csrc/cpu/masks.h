// Lane masks: to and from torch's one-byte bools, and packing the lanes that a mask selects.
#pragma once

#include "cpu/simd.h"

namespace openvmr::cpu {
namespace {

// One lane for each of the first `count` bytes: zero where the byte is zero or missing.
template <typename T>
OPENVMR_INLINE Ints<T> load_flags(const uint8_t* from, int64_t count) {
#if defined(__AVX512F__)
  const __m128i bytes = _mm_maskz_loadu_epi8(count >= kLanes<T> ? (1u << kLanes<T>)-1 : (1u << count) - 1, from);
  return (Ints<T>)(sizeof(T) == 4 ? _mm512_maskz_cvtepu8_epi32(-1, bytes) : _mm512_maskz_cvtepu8_epi64(-1, bytes));
#else
  uint64_t bytes = 0;
  count >= kLanes<T> ? memcpy(&bytes, from, kLanes<T>) : memcpy(&bytes, from, count);
#if defined(__AVX2__)
  const __m128i packed = _mm_cvtsi64_si128(bytes);
  return (Ints<T>)(sizeof(T) == 4 ? _mm256_cvtepu8_epi32(packed) : _mm256_cvtepu8_epi64(packed));
#else
  return Int<T>(bytes) & (broadcast(Int<T>(0xff)) << (counting_from<T>(0) * 8));
#endif
#endif
}

// Bit i is set where lane i of a comparison is true.
template <typename M>
OPENVMR_INLINE unsigned bitmask(M mask) {
  constexpr bool narrow = sizeof(Scalar<M>) == 4;
#if defined(__AVX512F__)
  return narrow ? _mm512_movepi32_mask((__m512i)mask) : _mm512_movepi64_mask((__m512i)mask);
#elif defined(__AVX2__)
  return narrow ? _mm256_movemask_ps((__m256)mask) : _mm256_movemask_pd((__m256d)mask);
#elif defined(__SSE2__)
  return narrow ? _mm_movemask_ps((__m128)mask) : _mm_movemask_pd((__m128d)mask);
#else
  return lane_sum(mask & ((M{} + 1) << counting_from<std::conditional_t<narrow, float, double> >(0)));
#endif
}

OPENVMR_INLINE int count_lanes(unsigned bits) {
  return kIsa == Isa::kBaseline ? (0x4332322132212110ull >> (4 * bits)) & 7 : __builtin_popcount(bits);
}

// Writes 0 or 1 to each of the first `count` bytes.
template <typename T>
OPENVMR_INLINE void store_flags(uint8_t* to, unsigned bits, int64_t count) {
#if defined(__AVX512F__)
  _mm_mask_storeu_epi8(to, count >= kLanes<T> ? (1u << kLanes<T>)-1 : (1u << count) - 1, _mm_maskz_set1_epi8(bits, 1));
#else
  const uint64_t spread = (bits * 0x0101010101010101ull) & 0x8040201008040201ull;  // byte i keeps bit i
  const uint64_t bytes = ((spread + 0x7f7f7f7f7f7f7f7full) >> 7) & 0x0101010101010101ull;
  count >= kLanes<T> ? memcpy(to, &bytes, kLanes<T>) : memcpy(to, &bytes, count);
#endif
}

// For each mask, the 32-bit words of its selected lanes, in order.
template <int LaneCount>
struct PackTable {
  uint8_t words[1 << LaneCount][8] = {};
  constexpr PackTable() {
    for (int bits = 0; bits < 1 << LaneCount; ++bits) {
      for (int word = 0, filled = 0; word < 8; ++word) {
        if (bits >> (word * LaneCount / 8) & 1) words[bits][filled++] = word;
      }
    }
  }
};

// Writes the selected lanes side by side at `to`, and anything to the rest of a whole vector there.
template <typename T>
OPENVMR_INLINE void store_packed(T* to, Vec<T> value, unsigned bits) {
#if defined(__AVX512F__)
  const __m512i raw = (__m512i)value;
  store(to, (Vec<T>)(sizeof(T) == 4 ? _mm512_mask_compress_epi32(raw, bits, raw)
                                    : _mm512_mask_compress_epi64(raw, bits, raw)));
#elif defined(__AVX2__)
  static constexpr PackTable<kLanes<T> > table;
  const __m256i words = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)table.words[bits]));
  store(to, (Vec<T>)_mm256_permutevar8x32_epi32((__m256i)value, words));
#else
  for (int i = 0; i < kLanes<T>; ++i) {
    *to = value[i];
    to += bits >> i & 1;
  }
#endif
}

}  // namespace
}  // namespace openvmr::cpu
