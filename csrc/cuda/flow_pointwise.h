// What lies between the library's matrix products in one layer of the flow (see openvmr_ext/_flow_cuda.py).
#pragma once

#include "core/flow.h"

namespace openvmr {

// All arrays are contiguous. Both kernels replace the layer's half of each row in place.
template <typename T>
struct CoupleArgs {
  const T* both;  // (batch, 2 * half): shift, then raw
  T* rows;        // (batch, dim)
  T* log_det;     // (batch), added to
  T* link;        // (batch, half): the trace's copy of the result; or null
  T* log_scales;  // (batch, half); null if `link` is
  FlowShape shape;
  int64_t layer;
  bool inverse;
};

template <typename T>
struct CoupleBackwardArgs {
  const T* lower;         // (batch, half): the link with the layer's own index
  const T* log_scales;    // (batch, half)
  const T* grad_log_det;  // (batch)
  T* grad_rows;           // (batch, dim)
  T* grad_both;           // (batch, 2 * half)
  FlowShape shape;
  int64_t layer;
  bool inverse;
};

}  // namespace openvmr
