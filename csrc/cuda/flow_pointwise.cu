// One launch for the pointwise part of a coupling layer, and one for its gradient.
#include "cuda/collectives.cuh"
#include "cuda/flow_pointwise.h"

namespace openvmr::cuda {
namespace {

constexpr int kThreads = 256;

// A row belongs to a team of neighbouring lanes, which adds up its log-det by shuffles.
template <typename T>
__global__ void __launch_bounds__(kThreads) couple_kernel(CoupleArgs<T> args, int team) {
  const FlowShape shape = args.shape;
  const int64_t half = half_of(shape), width = link_width(shape, args.layer);
  const int member = threadIdx.x % team, teams = kThreads / team;
  for (int64_t first = int64_t(blockIdx.x) * teams; first < shape.batch; first += int64_t(gridDim.x) * teams) {
    const int64_t row = first + threadIdx.x / team;
    T sum = 0;
    for (int64_t column = member; column < half && row < shape.batch; column += team) {
      T result = 0, log_scale = 0;
      if (column < width) {
        const T* both = args.both + row * 2 * half + column;
        T& value = args.rows[row * shape.dim + link_offset(shape, args.layer) + column];
        log_scale = bounded(both[half]);
        result = value = couple(args.inverse, value, both[0], log_scale);
      }
      sum += log_scale;
      if (args.link) {
        args.link[row * half + column] = result;
        args.log_scales[row * half + column] = log_scale;
      }
    }
    sum = warp_reduce(sum, Sum{}, team);
    if (member == 0 && row < shape.batch) args.log_det[row] += args.inverse ? -sum : sum;
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) couple_backward_kernel(CoupleBackwardArgs<T> args) {
  const FlowShape shape = args.shape;
  const int64_t half = half_of(shape);
  for (int64_t i = grid_thread(); i < shape.batch * half; i += grid_threads()) {
    const int64_t row = i / half, column = i - row * half;
    CouplingGradient<T> gradient{0, 0, 0};
    if (column < link_width(shape, args.layer)) {
      T& grad = args.grad_rows[row * shape.dim + link_offset(shape, args.layer) + column];
      gradient = couple_backward(args.inverse, args.lower[i], args.log_scales[i], grad, args.grad_log_det[row]);
      grad = gradient.source;
    }
    args.grad_both[row * 2 * half + column] = gradient.shift;
    args.grad_both[row * 2 * half + half + column] = gradient.raw;
  }
}

}  // namespace

template <typename T>
static void enqueue(const CoupleArgs<T>& args, Queue& queue) {
  const int team = power_of_two_for(half_of(args.shape), 1, kWarp);
  queue.launch_strided(couple_kernel<T>, ceil_div(args.shape.batch, kThreads / team), kThreads, args, team);
}

template <typename T>
static void enqueue(const CoupleBackwardArgs<T>& args, Queue& queue) {
  const int64_t items = args.shape.batch * half_of(args.shape);
  queue.launch_strided(couple_backward_kernel<T>, ceil_div(items, kThreads), kThreads, args);
}

OPENVMR_INSTANTIATE(CoupleArgs);
OPENVMR_INSTANTIATE(CoupleBackwardArgs);

}  // namespace openvmr::cuda
