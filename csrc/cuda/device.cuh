// The host side that all kernels share: the device guard, scratch memory and launching.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/kernels.h"

#ifndef OPENVMR_LAUNCH  // the emulator in tests/native has its own
#include <cooperative_groups.h>
#define OPENVMR_COOPERATIVE
#define OPENVMR_LAUNCH(kernel, blocks, threads, stream, ...) kernel<<<blocks, threads, 0, stream>>>(__VA_ARGS__)
#endif

namespace openvmr::cuda {

constexpr int kWarp = 32;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("openvmr_ext: CUDA error: ") + cudaGetErrorString(status));
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_ = 0;
};

// Runs `work(phase)` for some phases in turn. More than one needs a cooperative launch.
template <int kThreads, typename Work>
__global__ void __launch_bounds__(kThreads, 1) phases_kernel(Work work, int64_t first, int64_t end) {
  for (int64_t phase = first; phase < end; ++phase) {
#ifdef OPENVMR_COOPERATIVE
    if (phase > first) cooperative_groups::this_grid().sync();
#endif
    work(phase);
  }
}

// Each op defines `enqueue(args, queue)`, which takes scratch memory and launches kernels. A queue made without a
// `Launch` only adds up the memory, so the size asked for and the size used cannot drift apart.
class Queue {
 public:
  Queue() = default;
  explicit Queue(const Launch& launch) : launch_(&launch) {
    check(cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, launch.device));
  }

  size_t scratch_used() const { return used_; }

  template <typename V>
  V* take(int64_t count) {
    const size_t offset = round_up(used_, kAlignment);
    used_ = offset + count * sizeof(V);
    return launch_ ? reinterpret_cast<V*>(static_cast<char*>(launch_->scratch) + offset) : nullptr;
  }

  // For a kernel that needs exactly this many blocks.
  template <typename... Params>
  void launch(void (*kernel)(Params...), int64_t blocks, int threads, Params... params) const {
    if (blocks > INT32_MAX) throw std::length_error("openvmr_ext: the input is too large for one CUDA launch");
    if (!launch_ || blocks == 0) return;
    OPENVMR_LAUNCH(kernel, unsigned(blocks), threads, static_cast<cudaStream_t>(launch_->stream), params...);
    check(cudaGetLastError());
  }

  // For a kernel that strides over its work by the size of the grid, so that no size can exceed the grid's limit.
  template <typename... Params>
  void launch_strided(void (*kernel)(Params...), int64_t blocks, int threads, Params... params) const {
    launch(kernel, lesser(blocks, processors_ * kBlocksPerProcessor), threads, params...);
  }

  // For work in phases, each of which strides over its items and reads what any block wrote before. That is one launch
  // with a block on each multiprocessor, or else, as on the emulator, one launch for each phase.
  template <int kThreads, typename Work>
  void launch_in_phases(Work work, int64_t phases, int64_t most_blocks) const {
    if (!launch_ || most_blocks == 0) return;
    const auto kernel = phases_kernel<kThreads, Work>;
    const int64_t blocks = lesser(most_blocks, int64_t{processors_});
#ifdef OPENVMR_COOPERATIVE
    int64_t first = 0;
    void* arguments[] = {&work, &first, &phases};
    const cudaError_t status = cudaLaunchCooperativeKernel(reinterpret_cast<void*>(kernel), unsigned(blocks), kThreads,
                                                           arguments, 0, static_cast<cudaStream_t>(launch_->stream));
    if (status == cudaSuccess) return;
    cudaGetLastError();  // a fault that is not about cooperation comes again below
#endif
    for (int64_t phase = 0; phase < phases; ++phase) launch(kernel, blocks, kThreads, work, phase, phase + 1);
  }

 private:
  static constexpr int64_t kAlignment = 16, kBlocksPerProcessor = 32;
  const Launch* launch_ = nullptr;
  int processors_ = 0;
  size_t used_ = 0;
};

template <typename Args>
size_t scratch_bytes(const Args& args) {
  Queue queue;
  enqueue(args, queue);
  return queue.scratch_used();
}

template <typename Args>
void run(const Args& args, const Launch& launch) {
  const DeviceGuard guard(launch.device);
  Queue queue(launch);
  enqueue(args, queue);
}

#define OPENVMR_INSTANTIATE(Args)                       \
  template size_t scratch_bytes(const Args<float>&);    \
  template size_t scratch_bytes(const Args<double>&);   \
  template void run(const Args<float>&, const Launch&); \
  template void run(const Args<double>&, const Launch&)

// The first of `least`, twice that, and so on, that reaches `size` or `most`.
OPENVMR_INLINE int power_of_two_for(int64_t size, int least, int most) {
  int power = least;
  while (power < size && power < most) power *= 2;
  return power;
}

static __device__ __forceinline__ int64_t grid_thread() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
static __device__ __forceinline__ int64_t grid_threads() { return int64_t(gridDim.x) * blockDim.x; }

template <typename T>
static __device__ __forceinline__ Span<T> load_span(const T* spans, int64_t index) {
  return {spans[2 * index], spans[2 * index + 1]};
}

}  // namespace openvmr::cuda
