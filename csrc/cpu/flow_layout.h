// What the flow's forward and backward kernels share: where its matrices lie, and the order of its layers.
#pragma once

#include "cpu/matmul.h"

namespace openvmr::cpu {
namespace {

// Reading a weight costs about as much as using it on three rows.
inline int useful_threads(FlowShape shape, int threads) {
  constexpr double products_per_thread = 1 << 17;
  return team_size(threads, double(shape.batch + 3) * 3 * half_of(shape) * shape.hidden, products_per_thread);
}

// A row step that is no multiple of a large power of two, so that neighbouring rows fall in different cache sets.
template <typename T>
int64_t padded(int64_t width) {
  constexpr int64_t line = kCacheLine / sizeof(T);
  return (ceil_div(width, line) | 1) * line;
}

template <typename T>
Matrix<T> take_matrix(Arena& arena, int64_t rows, int64_t width) {
  return {arena.take<T>(rows * padded<T>(width)), padded<T>(width)};
}

template <typename T>
Matrix<T> slice(T* stack, int64_t index, int64_t rows, int64_t width) {
  return {stack + index * rows * width, width};
}

// Where a link of the chain lies in a block of (batch, dim) rows.
template <typename T>
Matrix<T> part_of(T* rows, FlowShape shape, Range block, int64_t link) {
  return Matrix<T>{rows, shape.dim}.from(block.begin, link_offset(shape, link));
}

// Copies `width` columns of some rows, and fills the rest of `filled` columns with zeros.
template <typename T, typename Source>
void copy_rows(Matrix<T> to, Matrix<Source> from, Range rows, int64_t width, int64_t filled) {
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    for (int64_t j = 0; j < filled; j += kLanes<T>) store(to.at(r, j), load<T>(from.at(r, j), width - j), filled - j);
  }
}

// The layer taken at each step, and the links of the chain that it reads and writes.
struct Step {
  int64_t layer, source, result;
  Step(FlowShape shape, bool inverse, int64_t step)
      : layer(inverse ? shape.layers - 1 - step : step), source(layer + 2 * inverse), result(layer + 2 * !inverse) {}
};

template <typename T>
auto make_panels(int threads) {
  return Scratch(threads, [](Arena& arena) { return arena.take<T>(kPanelSize<T>); });
}

}  // namespace
}  // namespace openvmr::cpu
