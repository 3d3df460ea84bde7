// Stands in for the CUDA toolkit's header, so that a C++ compiler builds the real .cu files. It has only what they use:
// a kernel that allocates, waits for the device or calls an intrinsic that is not modelled does not compile.
#pragma once

#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // blocks run one after another

enum cudaError_t { cudaSuccess, cudaErrorEmulated };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
struct cudaFuncAttributes {};
using cudaStream_t = struct CUstream_st*;

namespace emulator {

struct Index {
  unsigned x;
};
struct Position {
  Index thread, block, threads, blocks;
};

enum class Access { kRead, kWrite, kAtomic };

__attribute__((const)) Position position();
void launch(unsigned blocks, int threads, cudaStream_t stream, const std::function<void()>& kernel);
void barrier(int line);

// From the scheduler to the race check, and back.
void on_launch();
void on_block();
void on_barrier();
void on_access(const void* address, size_t size, Access access, const void* code);
bool is_watched(const void* address);
__attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

}  // namespace emulator

#define threadIdx emulator::position().thread
#define blockIdx emulator::position().block
#define blockDim emulator::position().threads
#define gridDim emulator::position().blocks
#define OPENVMR_LAUNCH(kernel, blocks, threads, stream, ...) \
  emulator::launch(blocks, threads, stream, [&] { kernel(__VA_ARGS__); })
#define __syncthreads() emulator::barrier(__LINE__)

unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int line = __builtin_LINE());
unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE());
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
// Integers only: a sum of floats would depend on the order of arrival.
int atomicAdd(int* address, int value);
unsigned atomicAdd(unsigned* address, unsigned value);

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device);
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) { return cudaSuccess; }
