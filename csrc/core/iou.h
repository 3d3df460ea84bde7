// IoU and its relatives, for every pair of two lists of spans or for two lists side by side.
#pragma once

#include "core/span.h"

namespace openvmr {

enum class Measure : int {
  kIou,          // I / U, with Formula::kSum
  kGeneralized,  // kIou - (hull - U) / hull
  kIouAndUnion,  // kIou, then U in a second array of the same shape directly behind the first
  kHullIou,      // I / hull
  kChainIou,     // I / U, with Formula::kChain
  kOverFirst,    // I / len a
};

// All arrays are contiguous. When `paired`, batch is 1, n equals m, and `out` is (n).
template <typename T>
struct IouArgs {
  const T* a;  // (batch, n, 2)
  const T* b;  // (batch, m, 2)
  T* out;      // (batch, n, m)
  int64_t batch, n, m;
  Measure measure;
  bool paired;
};

// Both gradients are written in full, so they may arrive uninitialised.
template <typename T>
struct IouBackwardArgs {
  const T* a;
  const T* b;
  const T* grad_out;  // laid out as IouArgs::out
  T* grad_a;
  T* grad_b;
  int64_t batch, n, m;
  Measure measure;
  bool paired;
};

// Also the distance from a measure to its union, for kIouAndUnion.
template <typename Args>
OPENVMR_INLINE int64_t pair_count(const Args& args) {
  return args.paired ? args.n : args.batch * args.n * args.m;
}

// A measure and its denominator, or the gradients that arrive for the two.
template <typename V>
struct Overlap {
  V value, denominator;
};

template <typename V>
struct PairGradient {
  Span<V> a, b;
};

template <typename V>
OPENVMR_INLINE V denominator_of(Measure measure, Span<V> a, Span<V> b, V shared) {
  // Zero, or NaN when a time is not finite: min and max would otherwise hide it.
  const V poison = (length(a) + length(b)) * Scalar<V>(0);
  switch (measure) {
    case Measure::kHullIou:
      return hull(a, b) + poison;
    case Measure::kOverFirst:
      return length(a) + poison;
    case Measure::kChainIou:
      return span_union(Formula::kChain, a, b, shared);
    default:
      return span_union(Formula::kSum, a, b, shared);
  }
}

template <typename V>
OPENVMR_INLINE Overlap<V> measure_pair(Measure measure, Span<V> a, Span<V> b) {
  const V shared = intersection(a, b);
  const V denominator = denominator_of(measure, a, b, shared);
  V value = ratio(shared, denominator);
  if (measure == Measure::kGeneralized) value -= ratio(hull(a, b) - denominator, hull(a, b));
  return {value, denominator};
}

// The part of max(x, y)'s gradient that goes to x. Equal values share it, as they do in torch.maximum.
template <typename V>
OPENVMR_INLINE V share_of_max(V x, V y) {
  using T = Scalar<V>;
  return x > y ? splat<V>(T(1)) : (x < y ? V{} : splat<V>(T(0.5)));
}

// For two finite spans in order, not both empty, these measures are the signed overlap over the hull, or else 0.
constexpr bool has_ordered_form(Measure measure) {
  return measure != Measure::kIouAndUnion && measure != Measure::kOverFirst;
}

template <typename V>
OPENVMR_INLINE PairGradient<V> ordered_pair_backward(Measure measure, Span<V> a, Span<V> b, V grad) {
  const V overlap = signed_overlap(a, b), reciprocal = Scalar<V>(1) / hull(a, b);
  const V d_overlap = measure == Measure::kGeneralized ? grad * reciprocal : overlap >= V{} ? grad * reciprocal : V{};
  const V d_hull = d_overlap * -(overlap * reciprocal), both = d_overlap + d_hull, tied = both * Scalar<V>(0.5);
  const V start = a.start > b.start ? d_overlap : a.start < b.start ? d_hull : tied;
  const V end = a.end < b.end ? d_overlap : a.end > b.end ? d_hull : tied;
  return {{-start, end}, {start - both, both - end}};
}

// `grad.denominator` is zero unless the measure is kIouAndUnion.
template <typename V>
OPENVMR_INLINE PairGradient<V> measure_pair_backward(Measure measure, Span<V> a, Span<V> b, Overlap<V> grad) {
  const V one = splat<V>(Scalar<V>(1));
  const V shared = intersection(a, b);
  const V denominator = denominator_of(measure, a, b, shared);
  const V reciprocal = ratio(one, denominator);
  V d_shared = grad.value * reciprocal;
  V d_denominator = grad.denominator - d_shared * (shared * reciprocal);
  V d_hull{}, d_length_a{}, d_length_b{};
  if (measure == Measure::kGeneralized) {
    const V per_hull = ratio(one, hull(a, b));
    d_denominator += grad.value * per_hull;
    d_hull = -(grad.value * per_hull) * (denominator * per_hull);
  }
  if (measure == Measure::kHullIou) {
    d_hull = d_denominator;
  } else if (measure == Measure::kOverFirst) {
    d_length_a = d_denominator;
  } else {
    d_length_a = d_length_b = d_denominator;
    d_shared -= d_denominator;
  }
  d_shared = signed_overlap(a, b) >= V{} ? d_shared : V{};
  // The later start and the earlier end bound the intersection; the other two bound the hull.
  const V later_start = share_of_max(a.start, b.start), earlier_end = share_of_max(b.end, a.end);
  const V start_a = later_start * d_shared + (one - later_start) * d_hull;
  const V end_a = earlier_end * d_shared + (one - earlier_end) * d_hull;
  const V start_b = (one - later_start) * d_shared + later_start * d_hull;
  const V end_b = (one - earlier_end) * d_shared + earlier_end * d_hull;
  return {{-(start_a + d_length_a), end_a + d_length_a}, {-(start_b + d_length_b), end_b + d_length_b}};
}

}  // namespace openvmr
