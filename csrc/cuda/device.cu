#include "cuda/device.cuh"

namespace openvmr::cuda {

// Compiled for the same architectures as every other kernel.
static __global__ void probe() {}

bool supports_device(int device) {
  try {
    const DeviceGuard guard(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, probe));
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace openvmr::cuda
