// Matrix products for the flow. A tile of the result stays in registers while one operand is broadcast and the other is
// read in vectors. Each element is summed in order of depth, however the work is cut up, so a row's result does not
// depend on the batch around it or on the number of threads.
#pragma once

#include "core/flow.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace openvmr::cpu {
namespace {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kIsa == Isa::kAvx512 ? 4 : 2;  // with the rows, 24 of 32 registers or 12 of 16
template <typename T>
constexpr int64_t kTileColumns = kTileVectors * kLanes<T>;
constexpr int64_t kPanelDepth = 512;         // a packed panel stays in L2
constexpr int64_t kCachedBytes = 1 << 18;    // a flow's worth of larger matrices overflows L2 by far
constexpr int64_t kFewRows = 8 * kTileRows;  // too few to repay packing

template <typename T>
constexpr int64_t kPanelSize = kPanelDepth * kTileColumns<T>;

template <typename T>
struct Matrix {
  T* data;
  int64_t row_step, column_step = 1;

  T* at(int64_t row, int64_t column) const { return data + row * row_step + column * column_step; }
  Matrix from(int64_t row, int64_t column) const { return {data ? at(row, column) : nullptr, row_step, column_step}; }
  Matrix transposed() const { return {data, column_step, row_step}; }
  operator Matrix<const T>() const { return {data, row_step, column_step}; }
};

// out = initial + a b, then the ReLU if asked. `out` and `initial` have unit column steps, and `b` has a unit step one
// way or the other. `initial` may be absent, `out` itself, or a bias with a row step of 0.
template <typename T>
struct Product {
  Matrix<const T> a, b, initial;
  Matrix<T> out;
  int64_t rows, depth, columns;
  bool relu = false;
};

// What the first tile of a strip may do besides: prefetch the next strip of `b`, or that and copy this one to a panel.
enum class Chore { kNone, kPrefetch, kPack };

// One tile: `p.columns` is at most its width, and exactly that if Whole.
template <int Rows, bool Whole, Chore C, typename T, int Vectors = kTileVectors>
__attribute__((noinline)) void tile(const Product<T>& p, T* panel) {
  constexpr int lanes = kLanes<T>;
  const auto count = [&](int v) { return Whole ? lanes : p.columns - v * lanes; };
  Vec<T> sums[Rows][Vectors];
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = p.initial.data ? load(p.initial.data + r * p.initial.row_step + v * lanes, count(v)) : Vec<T>{};
    }
  }
  const T *a = p.a.data, *b = p.b.data;
  const int64_t a_row = p.a.row_step, a_column = p.a.column_step, b_row = p.b.row_step;
  const auto step = [&]() __attribute__((always_inline)) {
    Vec<T> row[Vectors];
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) {
      row[v] = load(b + v * lanes, count(v));
      if (C == Chore::kPack) store(panel + v * lanes, row[v]);
      if (C != Chore::kNone) __builtin_prefetch(b + v * lanes + kTileColumns<T>, 0, 2);
    }
    if (C == Chore::kPack) panel += kTileColumns<T>;
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r) {
      const Vec<T> factor = broadcast(a[r * a_row]);
#pragma GCC unroll 16
      for (int v = 0; v < Vectors; ++v) sums[r][v] += factor * row[v];
    }
    a += a_column, b += b_row;
  };
  int64_t k = p.depth;
  if constexpr (Rows == kTileRows && Whole && C == Chore::kNone) {  // nearly all of a large product
    for (int i = 0; i < Rows; ++i) {
      for (int v = 0; v < Vectors * lanes; v += kCacheLine / sizeof(T)) __builtin_prefetch(p.out.at(i, v), 1);
    }
    for (; k >= 4; k -= 4) step(), step(), step(), step();
  }
  for (; k > 0; --k) step();
  T* const out = p.out.data;
  const int64_t out_row = p.out.row_step;
  const Vec<T> floor = broadcast(p.relu ? T(0) : T(-INFINITY));
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) store(out + r * out_row + v * lanes, greater(floor, sums[r][v]), count(v));
  }
}

// All the rows of one strip of columns, in tiles of near-equal height.
template <typename T>
void strip(Product<T> p, Chore chore, T* panel) {
  const bool whole = p.columns == kTileColumns<T>;
  for (int height = 0; (p.rows -= height) > 0; chore = Chore::kNone) {
    p.a = p.a.from(height, 0), p.initial = p.initial.from(height, 0), p.out = p.out.from(height, 0);
    height = int(p.rows >= 2 * kTileRows ? kTileRows : p.rows > kTileRows ? p.rows / 2 : p.rows);
    if (chore == Chore::kPack) {
      whole ? tile<kTileRows, true, Chore::kPack>(p, panel) : tile<kTileRows, false, Chore::kPack>(p, panel);
      p.b = {panel, kTileColumns<T>};
      continue;
    }
    with_constant<1, 2, 3, 4, 5, 6>(height, [&](auto rows) {
      if (!whole) return tile<rows(), false, Chore::kNone>(p, panel);
      chore == Chore::kNone ? tile<rows(), true, Chore::kNone>(p, panel)
                            : tile<rows(), true, Chore::kPrefetch>(p, panel);
    });
  }
}

// Packs a strip of a matrix whose columns, not rows, are contiguous.
template <typename T>
void pack_transposed(Matrix<const T> b, int64_t depth, int64_t columns, T* panel) {
  constexpr int lanes = kLanes<T>;
  for (int64_t j = 0; j < columns; j += lanes) {
    for (int64_t k = 0; k < depth; k += lanes) {
      Vec<T> block[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) block[i] = j + i < columns ? load(b.at(k, j + i), depth - k) : Vec<T>{};
      transpose_square<T>(block);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) store(panel + (k + i) * kTileColumns<T> + j, block[i]);
    }
  }
}

// A strip of a product, over part of its depth.
template <typename T>
Product<T> piece_of(const Product<T>& p, Range depth, Range columns) {
  const Matrix<T> out = p.out.from(0, columns.begin);
  return {p.a.from(0, depth.begin),
          p.b.from(depth.begin, columns.begin),
          depth.begin ? out : p.initial.from(0, columns.begin),
          out,
          p.rows,
          depth.size(),
          columns.size(),
          p.relu && depth.end == p.depth};
}

// Up to three rows are bound by reading `b`, so their spare registers go to wider tiles, which read longer runs of it.
// Returns the first column that is left.
template <int Rows, int Widening, typename T>
int64_t multiply_wide(const Product<T>& p, Range columns) {
  constexpr int64_t width = Widening * kTileColumns<T>;
  for (; columns.size() >= width; columns.begin += width) {
    const Product<T> piece = piece_of(p, {0, p.depth}, {columns.begin, columns.begin + width});
    tile<Rows, true, Chore::kNone, T, Widening * kTileVectors>(piece, nullptr);
  }
  return columns.begin;
}

// With narrow vectors even the widest tile reads short runs of `b`, so one row instead reads a few whole rows at a
// time. Returns the first column that is left.
template <typename T>
int64_t multiply_streaming(const Product<T> p, Range columns) {
  constexpr int kStreams = 4;
  const int64_t end = columns.begin + columns.size() / kLanes<T> * kLanes<T>;
  T* const out = p.out.data;
  for (int64_t j = columns.begin; j < end; j += kLanes<T>)
    store(out + j, p.initial.data ? load(p.initial.data + j) : Vec<T>{});
  const auto add_rows = [&](int64_t k, auto count) {
    Vec<T> factors[count()];
    for (int i = 0; i < count(); ++i) factors[i] = broadcast(*p.a.at(0, k + i));
    const T* const b = p.b.at(k, 0);
    for (int64_t j = columns.begin; j < end; j += kLanes<T>) {
      Vec<T> sum = load(out + j);
      for (int i = 0; i < count(); ++i) sum += factors[i] * load(b + i * p.b.row_step + j);
      store(out + j, sum);
    }
  };
  int64_t k = 0;
  for (; k + kStreams <= p.depth; k += kStreams) add_rows(k, std::integral_constant<int, kStreams>{});
  for (; k < p.depth; ++k) add_rows(k, std::integral_constant<int, 1>{});
  for (int64_t j = columns.begin; p.relu && j < end; j += kLanes<T>) store(out + j, relu(load(out + j)));
  return end;
}

// Computes the given columns of the product. `panel` is scratch for kPanelSize elements. Many rows copy each strip of
// `b` as they first read it, because its own rows may lie a power of two apart, and so share cache sets.
template <typename T>
void multiply(const Product<T>& p, Range columns, T* panel) {
  const bool transposed = p.b.column_step != 1;
  if (!transposed) {
    if (p.rows == 1 && kIsa != Isa::kAvx512 && columns.size() >= 32 * kLanes<T>)
      columns.begin = multiply_streaming(p, columns);
    if (p.rows == 1) columns.begin = multiply_wide<1, 4>(p, columns);
    with_constant<1, 2, 3>(p.rows, [&](auto rows) { columns.begin = multiply_wide<rows(), 2>(p, columns); });
  }
  const bool uncached = p.depth * p.columns * int64_t{sizeof(T)} > kCachedBytes;
  const Chore chore = p.rows > kFewRows ? Chore::kPack : uncached ? Chore::kPrefetch : Chore::kNone;
  for (int64_t k = 0; k < p.depth || k == 0; k += kPanelDepth) {
    for (int64_t j = columns.begin; j < columns.end; j += kTileColumns<T>) {
      Product<T> piece =
          piece_of(p, {k, lesser(k + kPanelDepth, p.depth)}, {j, lesser(j + kTileColumns<T>, columns.end)});
      if (transposed) {
        pack_transposed(piece.b, piece.depth, piece.columns, panel);
        piece.b = {panel, kTileColumns<T>};
      }
      strip(piece, transposed ? Chore::kNone : chore, panel);
    }
  }
}

}  // namespace
}  // namespace openvmr::cpu
