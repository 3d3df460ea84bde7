// Threads and scratch memory. Nothing may throw inside a team, so each kernel takes its memory first.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <new>
#include <type_traits>

#include "core/math.h"
#include "threads.h"

namespace openvmr::cpu {
namespace {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// Part `part` of `parts` near-equal parts of [0, total), cut at multiples of `grain`.
inline Range share(int64_t total, int64_t part, int64_t parts, int64_t grain = 1) {
  const int64_t grains = ceil_div(total, grain);
  return {lesser(total, grains * part / parts * grain), lesser(total, grains * (part + 1) / parts * grain)};
}

// One thread's place in its team.
struct Member {
  int rank, size;

  Range share_of(int64_t total, int64_t grain = 1) const { return share(total, rank, size, grain); }

  void wait_for_team() const {
#ifdef _OPENMP
    if (size > 1) {
#pragma omp barrier
    }
#else
    if (size > 1) threads::wait_for_team();
#endif
  }
};

constexpr Member kAlone{0, 1};

// As many threads as have at least `enough` of the work each, and a task each.
inline int team_size(int threads, double work, double enough, int64_t tasks = INT32_MAX) {
  return int(greater(1.0, lesser(lesser(double(threads), double(tasks)), work / enough)));
}

// Calls `body(member)` on up to `size` threads.
template <typename Body>
void in_team(int size, Body body) {
  if (size <= 1) return body(kAlone);
#ifdef _OPENMP
#pragma omp parallel num_threads(size)
  body(Member{omp_get_thread_num(), omp_get_num_threads()});
#else
  threads::run_team(
      size, [](void* body, int rank, int size) { (*static_cast<Body*>(body))(Member{rank, size}); }, &body);
#endif
}

constexpr int64_t kCacheLine = 64;

// Call before first writing a fresh array. Faulting in small pages can take many times longer than a kernel's own work.
template <typename T>
void prefer_huge_pages([[maybe_unused]] T* array, [[maybe_unused]] int64_t count) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t huge = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(array), bytes = count * sizeof(T);
  const uintptr_t begin = (address + huge - 1) & -huge, end = (address + bytes) & -huge;
  if (array && bytes >= 2 * huge) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Hands out aligned arrays from one block. With no block it only counts, which is how a layout learns its size.
struct Arena {
  char* block = nullptr;
  int64_t used = 0;

  template <typename T>
  T* take(int64_t count) {
    T* array = block ? reinterpret_cast<T*>(block + used) : nullptr;
    used += round_up(count * sizeof(T), kCacheLine);
    return array;
  }
};

// Uninitialised memory for `copies` results of `lay_out(arena)`, usually one per thread.
template <typename LayOut>
class Scratch {
 public:
  Scratch(int copies, LayOut lay_out) : lay_out_(lay_out) {
    Arena counter;
    lay_out(counter);
    stride_ = counter.used;
    block_ = static_cast<char*>(::operator new(stride_ * copies + kCacheLine));
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete(block_); }

  auto operator[](int copy) const {
    Arena arena{block_ + (-reinterpret_cast<uintptr_t>(block_) & (kCacheLine - 1)) + copy * stride_};
    return lay_out_(arena);
  }

 private:
  LayOut lay_out_;
  int64_t stride_;
  char* block_;
};

// Calls `body` with `value` as a compile-time constant, given the constants that it may be.
template <auto... Constants, typename Enum, typename Body>
void with_constant(Enum value, Body body) {
  ((value == Constants ? body(std::integral_constant<Enum, Constants>{}) : void()), ...);
}

// Makes `compute(args, threads)` this instruction set's `run`, for float and double.
#define OPENVMR_EXPORT_KERNEL(Args)                                   \
  template <>                                                         \
  void run<Isa::OPENVMR_ISA>(const Args<float>& args, int threads) {  \
    compute(args, threads);                                           \
  }                                                                   \
  template <>                                                         \
  void run<Isa::OPENVMR_ISA>(const Args<double>& args, int threads) { \
    compute(args, threads);                                           \
  }

}  // namespace
}  // namespace openvmr::cpu
