// The overlap of two spans. Other codebases write the union in different ways that round differently, and proposals on
// a grid often sit exactly on a threshold, so each way is kept to the letter. Compile without FMA contraction.
#pragma once

#include "core/math.h"

namespace openvmr {

template <typename V>
struct Span {
  V start, end;
};

// How the denominator of an IoU is formed from spans a and b with intersection I. In NMS, a is the picked span.
enum class Formula : int {
  kSum,           // (len a + len b) - I
  kHull,          // last end - first start
  kChain,         // ((len a - I) + end b) - start b
  kChainSwapped,  // kChain with a and b exchanged
  kPadded,        // kSum with 1e-6 added to each length
  kFloored,       // kSum with len a raised to at least 1e-5
  kHullNarrowed,  // kHull with a rounded to float32 beforehand
};

template <typename V>
OPENVMR_INLINE V length(Span<V> a) {
  return a.end - a.start;
}

// Negative when there is a gap between the spans.
template <typename V>
OPENVMR_INLINE V signed_overlap(Span<V> a, Span<V> b) {
  return lesser(a.end, b.end) - greater(a.start, b.start);
}

template <typename V>
OPENVMR_INLINE V intersection(Span<V> a, Span<V> b) {
  return greater(signed_overlap(a, b), V{});
}

template <typename V>
OPENVMR_INLINE V hull(Span<V> a, Span<V> b) {
  return greater(a.end, b.end) - lesser(a.start, b.start);
}

// A constant `formula` costs nothing, since this is always inlined.
template <typename V>
OPENVMR_INLINE V span_union(Formula formula, Span<V> a, Span<V> b, V shared) {
  using T = Scalar<V>;
  switch (formula) {
    case Formula::kHull:
    case Formula::kHullNarrowed:
      return hull(a, b);
    case Formula::kChain:
      return ((length(a) - shared) + b.end) - b.start;
    case Formula::kChainSwapped:
      return ((length(b) - shared) + a.end) - a.start;
    case Formula::kPadded:
      return ((length(a) + T(1e-6)) + (length(b) + T(1e-6))) - shared;
    case Formula::kFloored:
      return (greater(length(a), splat<V>(T(1e-5))) + length(b)) - shared;
    default:
      return (length(a) + length(b)) - shared;
  }
}

template <typename V>
OPENVMR_INLINE V span_iou(Formula formula, Span<V> a, Span<V> b) {
  const V shared = intersection(a, b);
  return ratio(shared, span_union(formula, a, b, shared));
}

}  // namespace openvmr
