// Reductions and scans. Every thread of the warp or block must make the call, and each gets the result. Values are
// combined in a fixed order, so sums repeat exactly. A block's size must be a power of two, and at least one warp.
#pragma once

#include "cuda/device.cuh"

namespace openvmr::cuda {

constexpr unsigned kAllLanes = 0xffffffffu;

static __device__ __forceinline__ int lane_index() { return threadIdx.x % kWarp; }
static __device__ __forceinline__ int warp_index() { return threadIdx.x / kWarp; }
static __device__ __forceinline__ int warp_count() { return blockDim.x / kWarp; }

struct Sum {
  template <typename V>
  __device__ V operator()(V a, V b) const {
    return a + b;
  }
};

// The value that another lane holds.
template <typename V>
static __device__ __forceinline__ V shuffle(V value, int lane) {
  struct Words {
    unsigned word[sizeof(V) / 4];
  };
  Words words = bit_cast<Words>(value);
#pragma unroll
  for (int i = 0; i < int(sizeof(V) / 4); ++i) words.word[i] = __shfl_sync(kAllLanes, words.word[i], lane);
  return bit_cast<V>(words);
}

// Over each group of `width` neighbouring lanes. `combine` must be commutative.
template <typename V, typename Combine>
static __device__ __forceinline__ V warp_reduce(V value, Combine combine, int width = kWarp) {
  for (int step = 1; step < width; step *= 2) value = combine(value, shuffle(value, lane_index() ^ step));
  return value;
}

template <typename V, typename Combine>
static __device__ __forceinline__ V block_reduce(V value, Combine combine) {
  __shared__ V of_warp[kWarp];
  value = warp_reduce(value, combine);
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  value = of_warp[lane_index() & (warp_count() - 1)];
  __syncthreads();  // before the next call writes
  return warp_reduce(value, combine, warp_count());
}

template <typename V>
struct Scan {
  V before, total;  // the sums over lower threads, and over all
};

template <typename V>
static __device__ __forceinline__ Scan<V> block_scan(V value) {
  __shared__ V of_warp[kWarp];
  V running = value;
  for (int step = 1; step < kWarp; step *= 2) {
    const V lower = shuffle(running, (lane_index() - step) & (kWarp - 1));
    if (lane_index() >= step) running += lower;
  }
  if (lane_index() == kWarp - 1) of_warp[warp_index()] = running;
  __syncthreads();
  Scan<V> scan{running - value, 0};
  for (int warp = 0; warp < warp_count(); ++warp) {
    if (warp < warp_index()) scan.before += of_warp[warp];
    scan.total += of_warp[warp];
  }
  __syncthreads();  // before the next call writes
  return scan;
}

}  // namespace openvmr::cuda
