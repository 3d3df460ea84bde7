// Each thread takes whole rows. One pass rotates a row, a group at a time in registers, into scratch memory that stays
// in the first cache, and finds its largest entry. A second pass rounds it. So the input is read from memory only once.
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace openvmr::cpu {
namespace {

// The butterflies of the Walsh-Hadamard transform whose two ends lie in one vector.
template <int Distance, typename T, int... I>
OPENVMR_INLINE Vec<T> mix_lanes(Vec<T> value, std::integer_sequence<int, I...> lanes) {
  if constexpr (Distance == kLanes<T>) {
    return value;
  } else {
    constexpr Vec<T> signs{(I & Distance ? T(-1) : T(1))...};
    return mix_lanes<2 * Distance, T>(value * signs + shuffle<(I ^ Distance)...>(value, value), lanes);
  }
}

template <typename T, int... I>
OPENVMR_INLINE Vec<T> flips(int first, std::integer_sequence<int, I...>) {
  return Vec<T>{(kFlipped >> (first + I) & 1 ? T(-1) : T(1))...};
}

// Returns the largest magnitude, or NaN if any entry is not finite.
template <bool Gelu, typename T>
T rotate_row(const T* row, int64_t columns, T* rotated) {
  constexpr int lanes = kLanes<T>, vectors = kRotated / lanes;
  Vec<T> largest{}, poison{};
  for (int64_t first = 0; first < columns; first += kRotated) {
    Vec<T> group[vectors];
#pragma GCC unroll 32
    for (int v = 0; v < vectors; ++v) {
      const Vec<T> value = load(row + first + v * lanes, columns - first - v * lanes);
      group[v] = mix_lanes<1, T>((Gelu ? gelu(value) : value) * flips<T>(v * lanes, Lanes<T>{}), Lanes<T>{});
    }
#pragma GCC unroll 8
    for (int distance = 1; distance < vectors; distance *= 2) {
#pragma GCC unroll 32
      for (int v = 0; v < vectors; ++v) {
        if (v & distance) continue;
        const Vec<T> a = group[v], b = group[v + distance];
        group[v] = a + b;
        group[v + distance] = a - b;
      }
    }
    Vec<T> own{};
#pragma GCC unroll 32
    for (int v = 0; v < vectors; ++v) {
      store(rotated + first + v * lanes, group[v]);
      own = greater(own, magnitude(group[v]));
    }
    largest = greater(largest, own);
    poison += group[0] * T(0);  // Every entry of a group reaches all of its results.
  }
  return lane_max(largest) + lane_sum(poison);
}

// A plain loop, which compilers turn into better packing instructions than vector extensions give.
template <typename T>
void round_row(const T* __restrict rotated, int64_t width, T gain, uint8_t* __restrict codes) {
  // Adding this rounds to the nearest whole number, and leaves that number plus 128 in the lowest byte.
  constexpr T rounder = T(3) * T(int64_t{1} << (sizeof(T) == 8 ? 51 : 22)) + 128;
  for (int64_t i = 0; i < width; ++i) codes[i] = uint8_t(bit_cast<Bits<T>>(rotated[i] * gain + rounder));
}

template <typename T>
void compute(const QuantizeArgs<T>& args, int threads) {
  const int64_t width = round_up(args.columns, kRotated);
  const int size = team_size(threads, double(args.rows) * width, 2e4, args.rows);
  const Scratch scratch(size, [&](Arena& arena) { return arena.take<T>(width); });
  const auto rotate = args.gelu ? rotate_row<true, T> : rotate_row<false, T>;
  in_team(size, [&](Member member) {
    T* rotated = scratch[member.rank];
    const Range rows = member.share_of(args.rows);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const T largest = rotate(args.x + row * args.columns, args.columns, rotated);
      const T step = greater(T(1e-30), largest) / T(args.limit);
      round_row(rotated, width, 1 / step, args.codes + row * width);
      args.steps[row] = step / 8;  // The butterflies made the row sqrt(64) times longer.
    }
  });
}

}  // namespace

OPENVMR_EXPORT_KERNEL(QuantizeArgs)

}  // namespace openvmr::cpu
