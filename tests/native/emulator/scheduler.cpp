// Runs a kernel with one fiber per CUDA thread. Nothing is in lockstep: a lane runs alone until its next shuffle, a
// warp until its next barrier, and a block to its end. Blocks and warps run from last to first, to upset any reliance
// on order.
#include <cuda_runtime.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

namespace emulator {
namespace {

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 128 * 1024 + 320;  // not a power of two, or all stacks would share a few cache sets

// Two devices, of which the first is current. The tests pass the second, and its one stream.
constexpr int kTestDevice = 1;
constexpr uintptr_t kTestStream = 7;

enum class Stop { kShuffle, kBarrier, kExit };
using Context = void* [5];  // for __builtin_setjmp, which unlike swapcontext makes no system call

struct Fiber {
  Context start, resume;
  std::pair<Stop, int> stop;  // why it waits, and at which line
  unsigned offer;
};

Fiber fibers[kMostThreads];
Context scheduler;
char* stacks;
Position current;
const std::function<void()>* running;
unsigned offers[kWarp];
int current_device;
bool failed;
char failure[400];

// Without `noipa`, callers would trust registers to survive the switch.
__attribute__((noipa)) void jump(Context to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void switch_context(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(Stop stop, int line) {
  Fiber& fiber = fibers[current.thread.x];
  fiber.stop = {stop, line};
  switch_context(fiber.resume, scheduler);
}

void fiber_main() {
  if (!__builtin_setjmp(fibers[current.thread.x].start)) jump(scheduler);
  (*running)();
  wait(Stop::kExit, 0);
}

__attribute__((noipa)) void make_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + current.thread.x * kStackBytes, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void require_same_stop(int thread, int other) {
  if (fibers[thread].stop == fibers[other].stop) return;
  fail("divergence: threads %d and %d wait at lines %d and %d (0 is the kernel's end)", thread, other,
       fibers[thread].stop.second, fibers[other].stop.second);
}

void run_warp(int first, bool fresh) {
  do {
    for (int thread = first; thread < first + kWarp; ++thread) {
      current.thread.x = thread;
      switch_context(scheduler, fresh ? fibers[thread].start : fibers[thread].resume);
      require_same_stop(first, thread);
    }
    for (int lane = 0; lane < kWarp; ++lane) offers[lane] = fibers[first + lane].offer;
    fresh = false;
  } while (fibers[first].stop.first == Stop::kShuffle && !failed);
}

void run_block() {
  on_block();
  const int last = current.threads.x - kWarp;
  for (bool fresh = true; !failed && (fresh || fibers[0].stop.first == Stop::kBarrier); fresh = false) {
    for (int first = last; first >= 0 && !failed; first -= kWarp) {
      run_warp(first, fresh);
      require_same_stop(first, last);
    }
    on_barrier();
  }
}

// Afterwards `offers` holds each lane's value.
void exchange(unsigned mask, unsigned value, int line) {
  if (mask != ~0u) fail("only whole warps are modelled");
  fibers[current.thread.x].offer = value;
  wait(Stop::kShuffle, line);
}

template <typename Integer>
Integer fetch_add(Integer* address, Integer value, const void* code) {
  on_access(address, sizeof value, Access::kAtomic, code);
  return std::exchange(*address, *address + value);
}

}  // namespace

Position position() { return current; }
void barrier(int line) { wait(Stop::kBarrier, line); }
bool is_watched(const void* address) {
  return running && uintptr_t(address) - uintptr_t(stacks) >= kMostThreads * kStackBytes;
}

void fail(const char* format, ...) {
  if (std::exchange(failed, true)) return;
  va_list values;
  va_start(values, format);
  vsnprintf(failure, sizeof failure, format, values);
  va_end(values);
}

void launch(unsigned blocks, int threads, cudaStream_t stream, const std::function<void()>& kernel) {
  if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > kMostThreads || threads % kWarp) {
    return fail("invalid configuration: %u blocks of %d threads", blocks, threads);
  }
  if (current_device != kTestDevice || uintptr_t(stream) != kTestStream) return fail("wrong device or stream");
  if (!stacks) {
    stacks = static_cast<char*>(malloc(kMostThreads * kStackBytes));
    for (current.thread.x = 0; current.thread.x < kMostThreads; ++current.thread.x) make_fiber();
  }
  on_launch();
  running = &kernel;
  current = {{0}, {blocks}, {unsigned(threads)}, {blocks}};
  while (current.block.x-- > 0 && !failed) run_block();
  running = nullptr;
}

}  // namespace emulator

using namespace emulator;

unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int line) {
  exchange(mask, value, line);
  return offers[lane & (kWarp - 1)];
}

unsigned __ballot_sync(unsigned mask, bool vote, int line) {
  exchange(mask, vote, line);
  unsigned votes = 0;
  for (int lane = 0; lane < kWarp; ++lane) votes |= offers[lane] << lane;
  return votes;
}

int atomicAdd(int* address, int value) { return fetch_add(address, value, __builtin_return_address(0)); }
unsigned atomicAdd(unsigned* address, unsigned value) { return fetch_add(address, value, __builtin_return_address(0)); }

cudaError_t cudaGetLastError() { return std::exchange(failed, false) ? cudaErrorEmulated : cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return failure; }

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  if (current_device != 0) fail("an earlier call did not restore the device");
  return cudaGetLastError();
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device > kTestDevice) {
    fail("invalid device");
  } else {
    current_device = device;
  }
  return cudaGetLastError();
}

// One multiprocessor keeps grids small, so that kernels which stride over their work go round more than once.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 2;  // few, so that kernels stride; more than one, so that their blocks can race
  return cudaSuccess;
}
