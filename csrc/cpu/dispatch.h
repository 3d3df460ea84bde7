// Chooses the instruction set at run time. Include this only from sources that are compiled for the baseline.
#pragma once

#include <atomic>

#include "cpu/kernels.h"

namespace openvmr::cpu {

inline Isa best_isa() {
#ifdef OPENVMR_X86
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

inline std::atomic<Isa> active_isa{best_isa()};

template <typename Args>
void dispatch(const Args& args, int threads) {
#ifdef OPENVMR_X86
  const Isa isa = active_isa;
  if (isa == Isa::kAvx512) return run<Isa::kAvx512>(args, threads);
  if (isa == Isa::kAvx2) return run<Isa::kAvx2>(args, threads);
#endif
  run<Isa::kBaseline>(args, threads);
}

}  // namespace openvmr::cpu
