// The CPU entry points. The kernels are compiled once for each instruction set, which `Isa` tells apart.
#pragma once

#include "core/attention.h"
#include "core/flow.h"
#include "core/iou.h"
#include "core/nms.h"
#include "core/pu.h"
#include "core/quantize.h"

namespace openvmr::cpu {

// In rising order of speed.
enum class Isa : int { kBaseline, kAvx2, kAvx512 };

// Gives the same bits for every number of threads. Throws std::bad_alloc if its scratch memory cannot be had.
template <Isa, typename Args>
void run(const Args& args, int threads);

}  // namespace openvmr::cpu
