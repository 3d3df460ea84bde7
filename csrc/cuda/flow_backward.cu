// The gradient of the coupling flow for small and middling batches, in two launches. The first walks back through the
// layers, two phases each, and keeps the gradients that reach every layer's two products. The second sums those over
// the batch, into the gradients of all the weights. The gradients of the two live links are kept in `grad_input`.
#include "cuda/collectives.cuh"

namespace openvmr::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kSide = 4;  // of the tile that a warp works out in the chain, and of a thread's strip of weights

template <typename T>
struct Arrivals {
  T* both;    // (layers, batch, 2 * half): at shift, then at raw
  T* hidden;  // (layers, batch, hidden): before the ReLU
};

// Calls `finish(row, column, sum)` for each element of left (rows, depth) times the transpose of right (columns,
// depth). The lanes of a warp share the depth, so both are read in whole lines.
template <typename T, typename Finish>
__device__ __forceinline__ void for_each_product(const T* left, int64_t rows, const T* right, int64_t columns,
                                                 int64_t depth, Finish finish) {
  const int64_t across = ceil_div(columns, kSide), tiles = ceil_div(rows, kSide) * across;
  // Neighbouring tiles go to different blocks, so that a few tiles still use many multiprocessors.
  const int64_t warps = grid_threads() / kWarp;
  for (int64_t tile = int64_t(warp_index()) * gridDim.x + blockIdx.x; tile < tiles; tile += warps) {
    const int64_t row = tile / across * kSide, column = tile % across * kSide;
    T sums[kSide * kSide] = {};
#pragma unroll 2
    for (int64_t k = lane_index(); k < depth; k += kWarp) {
      T a[kSide], b[kSide];
#pragma unroll
      for (int i = 0; i < kSide; ++i) {
        a[i] = left[lesser(row + i, rows - 1) * depth + k];
        b[i] = right[lesser(column + i, columns - 1) * depth + k];
      }
#pragma unroll
      for (int i = 0; i < kSide * kSide; ++i) sums[i] += a[i / kSide] * b[i % kSide];
    }
    // Each exchange halves the sums that a lane holds, until lanes i and i + 16 each hold half of element i.
#pragma unroll
    for (int turn = 1; turn <= 4; ++turn) {
      const int kept = kSide * kSide >> turn;
      const bool upper = lane_index() & kept;
#pragma unroll
      for (int i = 0; i < kSide * kSide / 2; ++i) {
        if (i >= kept) continue;  // with a fixed bound the loop unrolls, and the sums stay in registers
        const T low = sums[i], high = sums[i + kept];
        sums[i] = (upper ? high : low) + shuffle(upper ? low : high, lane_index() ^ kept);
      }
    }
    const T sum = sums[0] + shuffle(sums[0], lane_index() ^ kSide * kSide);
    const int64_t my_row = row + lane_index() / kSide, my_column = column + lane_index() % kSide;
    if (lane_index() < kSide * kSide && my_row < rows && my_column < columns) finish(my_row, my_column, sum);
  }
}

template <typename T>
struct Chain {
  FlowBackwardArgs<T> args;
  Arrivals<T> arrivals;

  // The layer that the walk back meets after `done` others.
  __device__ int64_t layer_after(int64_t done) const { return args.inverse ? done : args.shape.layers - 1 - done; }

  // Takes the whole gradient of one element of the layer's result through its coupling.
  __device__ __forceinline__ T uncouple(int64_t layer, int64_t row, int64_t column, T grad) const {
    const int64_t half = half_of(args.shape), line = layer * args.shape.batch + row, at = line * half + column;
    const auto trace = trace_of(args);
    const auto found =
        couple_backward(args.inverse, trace.chain[at], trace.log_scales[at], grad, args.grad_log_det[row]);
    T* both = arrivals.both + line * 2 * half + column;
    both[0] = found.shift, both[half] = found.raw;
    if (column + 1 == link_width(args.shape, layer) && column + 1 < half) both[1] = both[half + 1] = 0;
    return found.source;
  }

  __device__ __forceinline__ void operator()(int64_t phase) const {
    const FlowShape shape = args.shape;
    const int64_t half = half_of(shape), done = phase ? (phase - 1) / 2 : 0, layer = layer_after(done);
    T* const hidden = arrivals.hidden + layer * shape.batch * shape.hidden;
    if (phase == 0) {
      for (int64_t i = grid_thread(); i < shape.batch * shape.dim; i += grid_threads()) {
        const int64_t row = i / shape.dim, column = i % shape.dim - link_offset(shape, layer);
        const bool moved = column >= 0 && column < link_width(shape, layer);
        args.grad_input[i] = moved ? uncouple(layer, row, column, args.grad_output[i]) : args.grad_output[i];
      }
    } else if (phase % 2) {
      const T* active = trace_of(args).hidden + layer * shape.batch * shape.hidden;
      for_each_product<T>(arrivals.both + layer * shape.batch * 2 * half, shape.batch,
                          args.weights.w2 + layer * shape.hidden * 2 * half, shape.hidden, 2 * half,
                          [&](int64_t row, int64_t unit, T sum) {
                            hidden[row * shape.hidden + unit] = active[row * shape.hidden + unit] <= 0 ? T(0) : sum;
                          });
    } else {  // this layer's condition is the result of the next one back
      for_each_product<T>(hidden, shape.batch, args.weights.w1 + layer * half * shape.hidden,
                          link_width(shape, layer + 1), shape.hidden, [&](int64_t row, int64_t column, T sum) {
                            T& grad = args.grad_input[row * shape.dim + link_offset(shape, layer + 1) + column];
                            sum += grad;
                            grad = done + 1 < shape.layers ? uncouple(layer_after(done + 1), row, column, sum) : sum;
                          });
    }
  }
};

// Of one linear map in every layer: `weight` gets the transpose of `input` times `grad`, and `bias` the sums of `grad`.
template <typename T>
__device__ __forceinline__ void sum_over_batch(FlowShape shape, const T* input, int64_t inputs, const T* grad,
                                               int64_t outputs, T* weight, T* bias) {
  const int64_t strips = ceil_div(inputs, kSide);
  for (int64_t i = grid_thread(); i < shape.layers * strips * outputs; i += grid_threads()) {
    const int64_t column = i % outputs, first = i / outputs % strips * kSide, layer = i / outputs / strips;
    T sums[kSide] = {}, total = 0;
#pragma unroll 4
    for (int64_t line = layer * shape.batch; line < (layer + 1) * shape.batch; ++line) {
      const T arriving = grad[line * outputs + column];
      total += arriving;
#pragma unroll
      for (int k = 0; k < kSide; ++k) sums[k] += input[line * inputs + lesser(first + k, inputs - 1)] * arriving;
    }
#pragma unroll
    for (int k = 0; k < kSide; ++k) {
      if (first + k < inputs) weight[(layer * inputs + first + k) * outputs + column] = sums[k];
    }
    if (first == 0) bias[layer * outputs + column] = total;
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) weights_kernel(FlowBackwardArgs<T> args, Arrivals<T> arrivals) {
  const FlowShape shape = args.shape;
  const int64_t half = half_of(shape);
  const auto trace = trace_of(args);
  const FlowWeights<T> to = args.grad_weights;
  sum_over_batch<T>(shape, trace.chain + shape.batch * half, half, arrivals.hidden, shape.hidden, to.w1, to.b1);
  sum_over_batch<T>(shape, trace.hidden, shape.hidden, arrivals.both, 2 * half, to.w2, to.b2);
}

}  // namespace

template <typename T>
static void enqueue(const FlowBackwardArgs<T>& args, Queue& queue) {
  const FlowShape shape = args.shape;
  const int64_t half = half_of(shape), lines = shape.layers * shape.batch;
  const Arrivals<T> arrivals{queue.take<T>(lines * 2 * half), queue.take<T>(lines * shape.hidden)};
  const int64_t tiles = ceil_div(shape.batch, kSide) * ceil_div(greater(shape.hidden, half), kSide);
  queue.launch_in_phases<kThreads>(Chain<T>{args, arrivals}, 1 + 2 * shape.layers, tiles);
  const int64_t strips = shape.layers * ceil_div(shape.hidden, kSide) * 2 * half;
  queue.launch_strided(weights_kernel<T>, ceil_div(strips, kThreads), kThreads, args, arrivals);
}

OPENVMR_INSTANTIATE(FlowBackwardArgs);

}  // namespace openvmr::cuda
