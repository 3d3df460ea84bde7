// Greedy non-maximum suppression, hard and soft. Each round picks the live span with the highest score (the lowest
// index among equals) and rescores the live spans that share its label. A score of NaN marks a span that is not live.
#pragma once

#include "core/span.h"

namespace openvmr {

// What happens to a span whose IoU with the pick is above the threshold.
enum class Decay : int {
  kRemove,    // it is removed: hard NMS
  kLinear,    // its score is multiplied by 1 - IoU
  kGaussian,  // by exp(-IoU^2 / sigma)
  kZero,      // by 0
};

// All arrays are contiguous, and n is below 2^31. Every output slot is written, but in `picked_rows`.
template <typename T>
struct NmsArgs {
  const T* spans;         // (batch, n, 2)
  const T* scores;        // (batch, n)
  const int64_t* labels;  // (batch, n), or null for one label
  const uint8_t* valid;   // (batch, n), or null for all
  int64_t* picks;         // (batch, top_k), padded with -1
  T* picked_scores;       // (batch, top_k), each pick's score when it was picked, padded with 0; or null
  int64_t* tallies;       // (batch, 2): the picks made, and the valid spans that were malformed; or null. CPU only
  T* picked_rows;         // (batch, top_k, 3): each pick's start, end and score, with no padding; or null. CPU only
  int64_t batch, n, top_k;
  Formula formula;
  Decay decay;
  T threshold;  // `>=` is `>` with the next value down
  T slope;      // the threshold rises by this for each unit of the pick's length
  T sigma;
  T min_score;  // a span is live only while its score is at least this
};

// The picked span as the formula reads it, and the IoU above which it acts.
template <typename V>
struct Pick {
  Span<V> span;
  V threshold;
};

template <typename T>
OPENVMR_INLINE Pick<T> make_pick(const NmsArgs<T>& args, Span<T> span) {
  if (args.formula == Formula::kHullNarrowed) {
    volatile float start = float(span.start), end = float(span.end);  // GCC 12's vectoriser drops a plain round trip
    span = {T(start), T(end)};
  }
  return {span, args.slope == 0 ? args.threshold : args.threshold + args.slope * length(span)};
}

// The score, or NaN for a malformed span: one with a NaN score or a time that is not finite.
template <typename V>
OPENVMR_INLINE V checked_score(Span<V> span, V score) {
  return (span.start - span.start) == (span.end - span.end) ? score : splat<V>(Scalar<V>(NAN));
}

template <typename V>
OPENVMR_INLINE V live_score(V score, Scalar<V> min_score) {
  return score >= splat<V>(min_score) ? score : splat<V>(Scalar<V>(NAN));
}

// What a span's score is multiplied by: 1 where its IoU with the pick is not above the threshold.
template <typename V>
OPENVMR_INLINE V decay_weight(Decay decay, Scalar<V> sigma, V threshold, V iou) {
  using T = Scalar<V>;
  V weight{};
  if (decay == Decay::kLinear) weight = T(1) - iou;
  if (decay == Decay::kGaussian) weight = exponential(iou * iou * (T(-1) / sigma));
  return iou > threshold ? weight : splat<V>(T(1));
}

// Multiplying would lift a negative score, so it is divided. Other codebases' formulas come with their plain product.
template <typename V>
OPENVMR_INLINE V decayed(Formula formula, V score, V weight) {
  if (formula != Formula::kSum) return score * weight;
  return score < V{} ? score / weight : score * weight;
}

// The score of `span` after a round. The caller retires the pick itself.
template <typename V>
OPENVMR_INLINE V rescore(Formula formula, Decay decay, Scalar<V> sigma, Scalar<V> min_score, Pick<V> pick, Span<V> span,
                         V score) {
  const V iou = span_iou(formula, pick.span, span);
  if (decay == Decay::kRemove) return iou > pick.threshold ? splat<V>(Scalar<V>(NAN)) : score;
  return live_score(decayed(formula, score, decay_weight(decay, sigma, pick.threshold, iou)), min_score);
}

}  // namespace openvmr
