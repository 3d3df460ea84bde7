// Scaled dot-product attention with no mask, for short sequences. There is a CPU kernel only.
#pragma once

#include "core/math.h"

namespace openvmr {

// The inputs are read from one contiguous array, as a joined projection leaves them.
template <typename T>
struct AttentionArgs {
  const T* projected;  // (batch, length, 3, heads, width): each token's query, key and value
  T* attended;         // (batch, queries, heads, width)
  int64_t batch, length, heads, width;
  int64_t queries;  // Only so many tokens, the last ones, get a result.
};

}  // namespace openvmr
