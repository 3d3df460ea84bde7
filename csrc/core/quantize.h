// Rows of floats to 8-bit codes, for integer matrix products. There is a CPU kernel only.
#pragma once

#include "core/math.h"

namespace openvmr {

constexpr int kRotated = 64;                       // Columns are rotated in groups of this many.
constexpr uint64_t kFlipped = 0x2d358dccaa6c78a5;  // Bit i: column i of each group changes sign before the rotation.

// All arrays are contiguous.
template <typename T>
struct QuantizeArgs {
  const T* x;      // (rows, columns)
  uint8_t* codes;  // (rows, columns rounded up to whole groups), in which 128 stands for zero
  T* steps;        // (rows): the value of one step between a row's codes
  int64_t rows, columns;
  int64_t limit;  // the most steps from zero
  bool gelu;
};

// GELU in its tanh form, written as x sigmoid(2u).
template <typename V>
OPENVMR_INLINE V gelu(V x) {
  using T = Scalar<V>;
  const V exponent = x * (x * x * T(-0.07135481627) + T(-1.59576912161));
  return x / (exponential(lesser(splat<V>(T(80)), exponent)) + T(1));
}

}  // namespace openvmr
