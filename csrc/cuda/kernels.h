// The CUDA entry points, defined for float and double. This header needs no CUDA toolkit.
#pragma once

#include <stddef.h>

#include "core/flow.h"
#include "core/iou.h"
#include "core/nms.h"
#include "core/pu.h"

namespace openvmr::cuda {

struct Launch {
  int device;
  void* stream;
  void* scratch;  // scratch_bytes(args) of uninitialised device memory
};

// Depends on the sizes and options in `args`, and on which pointers are null; never on the data.
template <typename Args>
size_t scratch_bytes(const Args& args);

// Queues the work on the stream and returns: no allocation, and no waiting for the device.
template <typename Args>
void run(const Args& args, const Launch& launch);

// Throws CUDA's own error unless this build holds code that the device can run. Opens a context on the device.
void check_device(int device);

}  // namespace openvmr::cuda
