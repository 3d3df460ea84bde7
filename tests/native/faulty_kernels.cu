// Kernels that are wrong on purpose, to show that the emulator notices.
#include "cuda/collectives.cuh"

namespace openvmr::cuda {
namespace {

enum Fault { kNone, kReadTooSoon, kWriteTooSoon, kLockstep, kAcrossBlocks, kUnwritten, kLoneBarrier, kLoneShuffle };

constexpr int kThreads = 64;

__global__ void kernel(Fault fault, int* out) {
  __shared__ int shared[kThreads];
  const int thread = threadIdx.x;
  if (fault != kUnwritten || blockIdx.x == 1) shared[thread] = thread;
  if (fault != kReadTooSoon && fault != kLockstep) __syncthreads();
  int value = shared[thread ^ (fault == kLockstep ? 1 : kWarp)];
  if (fault != kWriteTooSoon) __syncthreads();
  shared[thread] = value;
  if (fault == kLoneBarrier && thread < kWarp) __syncthreads();
  if (fault != kLoneShuffle || thread % 2) value = shuffle(value, 0);
  out[fault == kAcrossBlocks ? thread : grid_thread()] = value;
}

}  // namespace

// The emulator's complaint, or "" if it has none.
extern "C" __attribute__((visibility("default"))) const char* run_with_fault(Fault fault, int device, void* stream) {
  int out[2 * kThreads];
  try {
    const DeviceGuard guard(device);
    const Launch launch{device, stream, nullptr};
    Queue(launch).launch(kernel, 2, kThreads, fault, +out);
    return "";
  } catch (const std::runtime_error&) {
    return cudaGetErrorString(cudaErrorEmulated);
  }
}

}  // namespace openvmr::cuda
