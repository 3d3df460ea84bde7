// An affine coupling flow, written as a chain of halves. With half = ceil(dim / 2):
//
//   h[0] = x[half:], h[1] = x[:half]
//   shift, raw = relu(h[l + 1] @ w1[l] + b1[l]) @ w2[l] + b2[l]      for each layer l
//   h[l + 2] = h[l] * exp(bounded(raw)) + shift
//
// Odd links of the chain are the left part of a row, and even links the right part, so z is h[layers] and
// h[layers + 1] put back in their places. The inverse walks the same chain from its other end. For an odd dim the right
// part is one short; the weights that would serve its missing feature are never read, and their gradients are zero.
#pragma once

#include <type_traits>

#include "core/math.h"

namespace openvmr {

constexpr double kLogScaleBound = 4;

// Weights are read in place on every call, so there is no packed copy to go stale.
template <typename T>
struct FlowWeights {
  T* w1;  // (layers, half, hidden)
  T* b1;  // (layers, hidden)
  T* w2;  // (layers, hidden, 2 * half): the columns of shift, then those of raw
  T* b2;  // (layers, 2 * half)
};

// What the backward pass needs. A missing feature's column holds zeros.
template <typename T>
struct FlowTrace {
  T* chain;       // (layers + 2, batch, half)
  T* hidden;      // (layers, batch, hidden), after the ReLU
  T* log_scales;  // (layers, batch, half), bounded, with the forward direction's sign
};

struct FlowShape {
  int64_t batch, dim, hidden, layers;
};

// All arrays are contiguous.
template <typename T>
struct FlowArgs {
  const T* input;  // (batch, dim)
  FlowWeights<const T> weights;
  T* output;   // (batch, dim)
  T* log_det;  // (batch), of the direction taken
  T* trace;    // the arrays of a FlowTrace, end to end; null when no gradient is wanted
  FlowShape shape;
  bool inverse;
};

// Every gradient is written in full.
template <typename T>
struct FlowBackwardArgs {
  const T* grad_output;
  const T* grad_log_det;
  FlowWeights<const T> weights;
  const T* trace;
  T* grad_input;
  FlowWeights<T> grad_weights;
  FlowShape shape;
  bool inverse;
};

OPENVMR_INLINE int64_t half_of(FlowShape shape) { return (shape.dim + 1) / 2; }

// All null for a null trace.
template <typename Args>
OPENVMR_INLINE auto trace_of(const Args& args) {
  using Trace = FlowTrace<std::remove_pointer_t<decltype(args.trace)>>;
  if (!args.trace) return Trace{};
  const FlowShape shape = args.shape;
  const auto hidden = args.trace + (shape.layers + 2) * shape.batch * half_of(shape);
  return Trace{args.trace, hidden, hidden + shape.layers * shape.batch * shape.hidden};
}

// The width of a link of the chain, and where it lies in a row.
OPENVMR_INLINE int64_t link_width(FlowShape shape, int64_t link) { return (shape.dim + link % 2) / 2; }
OPENVMR_INLINE int64_t link_offset(FlowShape shape, int64_t link) { return link % 2 ? 0 : half_of(shape); }

template <typename V>
OPENVMR_INLINE V relu(V x) {
  return greater(V{}, x);  // keeps NaN
}

template <typename V>
OPENVMR_INLINE V bounded(V raw) {
  using T = Scalar<V>;
  return raw / (magnitude(raw) * T(1 / kLogScaleBound) + T(1));
}

template <typename V>
OPENVMR_INLINE V couple(bool inverse, V source, V shift, V log_scale) {
  return inverse ? (source - shift) * exponential(-log_scale) : source * exponential(log_scale) + shift;
}

template <typename V>
struct CouplingGradient {
  V source, shift, raw;
};

// `lower` is h[l]: the source going forward, and the result going back. `grad` is the result's.
template <typename V>
OPENVMR_INLINE CouplingGradient<V> couple_backward(bool inverse, V lower, V log_scale, V grad, V grad_log_det) {
  using T = Scalar<V>;
  const V source = grad * exponential(inverse ? -log_scale : log_scale);
  const V slack = T(1) - magnitude(log_scale) * T(1 / kLogScaleBound);
  const V d_log_scale = inverse ? -(grad * lower + grad_log_det) : source * lower + grad_log_det;
  return {source, inverse ? -source : grad, d_log_scale * slack * slack};
}

}  // namespace openvmr
