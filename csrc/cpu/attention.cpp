// Each thread takes whole heads. It packs a head's keys and values once, and then takes a few queries at a time through
// their scores, the softmax and the weighted sum, so that no matrix of scores leaves the first caches.
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace openvmr::cpu {
namespace {

// A tile of sums fills most of the registers, and a block of tiles shares each panel of keys.
constexpr int kTileRows = 6, kTileVectors = kIsa == Isa::kAvx512 ? 4 : 2, kBlockRows = 4 * kTileRows;

template <typename T>
struct Matrix {
  T* data;
  int64_t stride;
  T* operator[](int64_t row) const { return data + row * stride; }
};

template <int Vectors, typename T>
OPENVMR_INLINE void multiply_tile(Matrix<T> a, Matrix<T> b, int64_t depth, Matrix<T> out) {
  Vec<T> sums[kTileRows][Vectors] = {};
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 6
    for (int row = 0; row < kTileRows; ++row) {
      const Vec<T> factor = broadcast(a[row][k]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[row][v] += factor * load(b[k] + v * kLanes<T>);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) store(out[row] + v * kLanes<T>, sums[row][v]);
  }
}

// out = a b, in whole tiles of rows and whole vectors of columns. `panels` holds b a tile's width at a time.
template <int Vectors = kTileVectors, typename T>
void multiply(Matrix<T> a, T* panels, int64_t rows, int64_t depth, int64_t columns, Matrix<T> out) {
  constexpr int64_t panel = kTileVectors * kLanes<T>;
  for (; columns >= Vectors * kLanes<T>; columns -= panel, panels += depth * panel, out.data += panel) {
    for (int64_t row = 0; row < rows; row += kTileRows) {
      multiply_tile<Vectors, T>({a[row], a.stride}, {panels, panel}, depth, {out[row], out.stride});
    }
  }
  if constexpr (Vectors > 1) multiply<Vectors - 1>(a, panels, rows, depth, columns, out);
}

// Where entry (k, column) of a matrix with `depth` rows lies among its panels.
template <typename T>
OPENVMR_INLINE T* in_panels(T* panels, int64_t depth, int64_t k, int64_t column) {
  constexpr int64_t panel = kTileVectors * kLanes<T>;
  return panels + (column / panel * depth + k) * panel + column % panel;
}

template <typename T>
void pack_transposed(Matrix<const T> keys, int64_t length, int64_t width, T* panels) {
  constexpr int lanes = kLanes<T>;
  for (int64_t token = 0; token < length; token += lanes) {
    for (int64_t first = 0; first < width; first += lanes) {
      Vec<T> square[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) square[i] = load(keys[lesser(token + i, length - 1)] + first, width - first);
      transpose_square<T>(square);
      for (int i = 0; i < lanes && first + i < width; ++i) store(in_panels(panels, width, first + i, token), square[i]);
    }
  }
}

// Turns scores into weights in place, and returns their sum. The padding repeats the last score.
template <typename T>
T exponentiate(T* scores, int64_t length) {
  Vec<T> largest = load(scores), sum{};
  for (int64_t i = kLanes<T>; i < length; i += kLanes<T>) largest = greater(largest, load(scores + i));
  const T shift = lane_max(largest);
  for (int64_t i = 0; i < length; i += kLanes<T>) {
    // Weights are kept well above the subnormal numbers, which are slow to multiply.
    const Vec<T> weights = exponential(greater(broadcast(T(-50)), load(scores + i) - shift));
    store(scores + i, weights);
    sum += counting_from<T>(i) < Int<T>(length) ? weights : Vec<T>{};
  }
  return lane_sum(sum);
}

template <typename T>
struct Memory {
  T *keys, *values;
  Matrix<T> block, scores;  // `block` holds the queries, and later their results.
};

template <typename T>
void attend(const AttentionArgs<T>& args, int64_t sequence, int64_t head, const Memory<T>& memory) {
  const int64_t length = args.length, width = args.width, all = args.heads * width;
  const T* start = args.projected + sequence * length * 3 * all + head * width;
  const Matrix<const T> keys{start + all, 3 * all}, values{start + 2 * all, 3 * all};
  const Matrix<const T> queries{start + (length - args.queries) * 3 * all, 3 * all};
  const Matrix<T> attended{args.attended + sequence * args.queries * all + head * width, all};
  const auto each_vector = [&](int64_t rows, auto body) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < width; i += kLanes<T>) body(row, i);
    }
  };

  pack_transposed(keys, length, width, memory.keys);
  each_vector(length, [&](int64_t row, int64_t i) {
    store(in_panels(memory.values, length, row, i), load(values[row] + i, width - i));
  });
  const T scale = T(1 / sqrt(double(width)));
  for (int64_t first = 0; first < args.queries; first += kBlockRows) {
    const int64_t rows = lesser(int64_t{kBlockRows}, args.queries - first);
    each_vector(round_up(rows, kTileRows), [&](int64_t row, int64_t i) {
      store(memory.block[row] + i, row < rows ? load(queries[first + row] + i, width - i) * scale : Vec<T>{});
    });
    multiply(memory.block, memory.keys, rows, width, round_up(length, kLanes<T>), memory.scores);
    T shares[kBlockRows];
    for (int64_t row = 0; row < rows; ++row) shares[row] = 1 / exponentiate(memory.scores[row], length);
    multiply(memory.scores, memory.values, rows, length, memory.block.stride, memory.block);
    each_vector(rows, [&](int64_t row, int64_t i) {
      store(attended[first + row] + i, load(memory.block[row] + i) * shares[row], width - i);
    });
  }
}

template <typename T>
void compute(const AttentionArgs<T>& args, int threads) {
  constexpr int64_t panel = kTileVectors * kLanes<T>;
  const int64_t tasks = args.batch * args.heads, width = round_up(args.width, kLanes<T>);
  const int64_t scores = round_up(args.length, kLanes<T>) | 16;  // Rows a power of two apart would share cache sets.
  const int size = team_size(threads, double(tasks) * args.queries * args.length * width, 2e5, tasks);
  const Scratch scratch(size, [&](Arena& arena) {
    return Memory<T>{arena.take<T>(width * round_up(args.length, panel)),
                     arena.take<T>(args.length * round_up(width, panel)),
                     {arena.take<T>(kBlockRows * width), width},
                     {arena.take<T>(kBlockRows * scores), scores}};
  });
  in_team(size, [&](Member member) {
    const Range own = member.share_of(tasks);
    for (int64_t task = own.begin; task < own.end; ++task) {
      attend(args, task / args.heads, task % args.heads, scratch[member.rank]);
    }
  });
}

}  // namespace

OPENVMR_EXPORT_KERNEL(AttentionArgs)

}  // namespace openvmr::cpu
