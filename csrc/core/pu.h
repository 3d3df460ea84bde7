// Positive-unlabeled learning: take the k lowest-scoring unlabeled entries as negatives, and the loss on them.
#pragma once

#include "core/math.h"

namespace openvmr {

enum class Reduction : int {
  kBalanced,  // the mean over positives plus the mean over negatives
  kMean,      // one mean over both
  kSum,
};

// All arrays are contiguous and hold n entries, which may be none. Either `negatives`, or `loss` and `gradient`, is
// set.
template <typename T>
struct PuArgs {
  const T* scores;
  const uint8_t* positive;
  const uint8_t* valid;  // or null for all
  const int64_t* count;  // one value on the kernel's device, or null for as many negatives as positives
  uint8_t* negatives;
  T* loss;      // one value: binary cross-entropy on the scores as logits
  T* gradient;  // of the loss, with respect to the scores
  int64_t n;
  Reduction reduction;
};

OPENVMR_INLINE int64_t negatives_wanted(const int64_t* count, int64_t positives, int64_t unlabeled) {
  return greater(int64_t{0}, lesser(count ? *count : positives, unlabeled));
}

// Above the key of every score: the key of an entry that is positive or not valid.
template <typename T>
constexpr Bits<T> kExcludedKey = sizeof(T) == 8 ? Bits<T>(INT64_MAX) : Bits<T>(INT32_MAX);

// A signed integer that orders as the score does, with -0 equal to 0 and every NaN above infinity.
template <typename V>
OPENVMR_INLINE Bits<V> order_key(V score) {
  constexpr auto top = kExcludedKey<Scalar<V>>;
  const Bits<V> bits = bit_cast<Bits<V>>(score), size = bits & top;
  return score == score ? (bits < Bits<V>{} ? -size : size) : splat<Bits<V>>(top - 1);
}

template <typename T>
struct ClassWeights {
  T positive, negative;
};

// A mean over nothing is 0.
template <typename T>
OPENVMR_INLINE ClassWeights<T> class_weights(Reduction reduction, int64_t positives, int64_t negatives) {
  if (reduction == Reduction::kSum) return {1, 1};
  if (reduction == Reduction::kMean) positives = negatives = positives + negatives;
  return {ratio(T(1), T(positives)), ratio(T(1), T(negatives))};
}

template <typename V>
struct Softplus {
  V value, slope;
};

// log(1 + e^x) and its derivative. A negative's loss is softplus(logit), and a positive's is softplus(-logit).
template <typename V>
OPENVMR_INLINE Softplus<V> softplus(V x) {
  const V one = splat<V>(Scalar<V>(1));
  const V small = exponential(-magnitude(x));
  return {greater(V{}, x) + log_one_plus(small), (x < V{} ? small : one) / (one + small)};
}

}  // namespace openvmr
