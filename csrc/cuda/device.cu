#include "cuda/device.cuh"

namespace openvmr::cuda {

// Compiled for the same architectures as every other kernel.
static __global__ void probe() {}

void check_device(int device) {
  const DeviceGuard guard(device);
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, probe));
}

}  // namespace openvmr::cuda
