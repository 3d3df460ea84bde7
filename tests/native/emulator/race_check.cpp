// Finds races in the order that CUDA promises, whatever order the fibers really ran in. The kernels are compiled with
// -fsanitize=thread, which puts a call before each access to memory, and this file answers those calls in place of
// TSan.
//
// Within a launch, two accesses are ordered only if they come from one thread, or from one block with a barrier
// between. Any other pair is a race, unless both read or both are atomic. Shared memory must also be written before it
// is read.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <stdint.h>

#include <array>
#include <unordered_map>

// `__shared__` variables are static, so they lie between these.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {
namespace {

constexpr int kSeveral = -1;
constexpr const char* kNames[] = {"a read", "a write", "an atomic update"};

// The latest access of one kind. A phase lasts from one barrier to the next, and 0 means never.
struct Record {
  unsigned phase;
  int thread;
};
using Cell = std::array<Record, 3>;
using Page = std::array<Cell, 256>;

std::unordered_map<uintptr_t, Page> pages;
std::array<std::pair<uintptr_t, Page*>, 1021> recent_pages;
unsigned phase, first_phase_of_block;
bool instrumented;  // the ASan build reports only its atomics, which is too little to judge by

Cell& cell_at(uintptr_t key) {
  const uintptr_t number = key / Page().size();
  auto& recent = recent_pages[number % recent_pages.size()];
  if (recent.first != number) recent = {number, &pages[number]};
  return (*recent.second)[key % Page().size()];
}

void report(const char* fault, int kind, bool shared, const void* code) {
  Dl_info module;
  dladdr(code, &module);
  fail("%s: %s of %s memory by thread %u of block %u. For the line: addr2line -i -e %s %#lx", fault, kNames[kind],
       shared ? "shared" : "global", threadIdx.x, blockIdx.x, module.dli_fname,
       uintptr_t(code) - uintptr_t(module.dli_fbase) - 1);
}

void check(Cell& cell, int kind, int thread, bool shared, const void* code) {
  constexpr int write = int(Access::kWrite);
  const auto in_other_block = [&](Record record) {
    return !shared && record.phase && record.phase < first_phase_of_block;
  };
  const auto in_other_thread = [&](Record record) { return record.phase == phase && record.thread != thread; };
  for (int earlier = 0; earlier < 3; ++earlier) {
    if (earlier == kind && kind != write) continue;
    if (in_other_block(cell[earlier]) || in_other_thread(cell[earlier])) report("race", kind, shared, code);
  }
  if (shared && kind != write && cell[write].phase < first_phase_of_block) report("uninitialised", kind, shared, code);
  if (!in_other_block(cell[kind])) cell[kind] = {phase, in_other_thread(cell[kind]) ? kSeveral : thread};
}

}  // namespace

void on_launch() {
  pages.clear();
  recent_pages = {};
  phase = 0;
}
void on_block() { first_phase_of_block = ++phase; }
void on_barrier() { ++phase; }

// Memory is followed by the word, and arrays of bytes by the byte.
void on_access(const void* address, size_t size, Access access, const void* code) {
  if (!instrumented || !is_watched(address)) return;
  const uintptr_t begin = uintptr_t(address);
  const bool shared = begin >= uintptr_t(__bss_start) && begin < uintptr_t(_end);
  for (uintptr_t at = begin; at < begin + size; at += 4) {
    check(cell_at(size < 4 ? ~at : at / 4), int(access), threadIdx.x, shared, code);
  }
}

#define HOOK(name, access, size, ...)                              \
  extern "C" void __tsan_##name(void* address, ##__VA_ARGS__) {    \
    on_access(address, size, access, __builtin_return_address(0)); \
  }
#define HOOKS(suffix, size, ...) \
  HOOK(read##suffix, Access::kRead, size, ##__VA_ARGS__) HOOK(write##suffix, Access::kWrite, size, ##__VA_ARGS__)

// clang-format off
HOOKS(1, 1) HOOKS(2, 2) HOOKS(4, 4) HOOKS(8, 8) HOOKS(16, 16) HOOKS(_range, size, size_t size)
extern "C" void __tsan_init() { instrumented = true; }
// clang-format on

}  // namespace emulator
