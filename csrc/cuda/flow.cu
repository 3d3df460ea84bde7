// The coupling flow for small and middling batches. Each layer is two matrix products, with the bias, ReLU and coupling
// applied as their sums come out. The two newest links of the chain are kept in `output`.
//
// At these sizes the time goes on fetching weights. If one multiprocessor can stream a layer in about the time that the
// whole grid takes to meet twice, or there are rows enough to busy many, a block takes a few rows through every layer.
// Otherwise blocks share a layer's columns, and the grid meets after each product. Either way the flow is one launch.
#include "cuda/collectives.cuh"

namespace openvmr::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kChunk = 2 * kThreads;  // the inputs of a row that shared memory holds at once
constexpr int64_t kMostBytesPerFusedLayer = 512 * 1024, kMostBytesForFewRows = 128 * 1024;
constexpr int64_t kMostRowsForShortTiles = 32;

template <typename T>
struct Workspace {
  T* hidden;          // (batch, hidden); unused if there is a trace
  T* log_scale_sums;  // (batch, half), over the layers so far
};

// A block's piece of a product. Its threads form slices of `columns`, and each slice sums over part of the depth.
struct Tile {
  int64_t row, column;
  int rows, columns;
};

template <typename T>
struct Matrix {
  const T* data;
  int64_t stride;
};

// Multiplies the tile's rows of `left` by its columns of `right`, of which `width` exist. With two outputs, the second
// takes the columns half a stride further on. Leaves each thread's sums in `shared`, for `total`.
template <int kRows, int kOutputs, typename T>
__device__ __forceinline__ void multiply(Tile tile, Matrix<T> left, Matrix<T> right, int64_t depth, int64_t width,
                                         T* shared) {
  constexpr int kInFlight = 64 / (kOutputs * sizeof(T));
  const int slice = threadIdx.x / tile.columns, slices = kThreads / tile.columns;
  const int64_t column = tile.column + threadIdx.x % tile.columns;
  T sums[kOutputs][kRows] = {};

  for (int64_t base = 0; base < depth; base += kChunk) {
    const int count = int(lesser(depth - base, int64_t{kChunk})), steps = (count + kInFlight - 1) / kInFlight;
    // Both factors are padded with zeros to whole steps. A branch within a step would make each load wait for the last.
    for (int k = threadIdx.x; k < steps * kInFlight; k += kThreads) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const T input = left.data[(tile.row + lesser(row, tile.rows - 1)) * left.stride + base + lesser(k, count - 1)];
        shared[k * kRows + row] = k < count ? input : T(0);
      }
    }
    __syncthreads();
    for (int first = slice * kInFlight; first < count && column < width; first += slices * kInFlight) {
      T weights[kInFlight][kOutputs];
      const T* source = right.data + (base + first) * right.stride + column;
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
#pragma unroll
        for (int output = 0; output < kOutputs; ++output) {
          const T weight = source[output * (right.stride / 2)];
          weights[k][output] = first + k < count ? weight : T(0);
        }
        source += first + k + 1 < count ? right.stride : 0;
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const T input = shared[(first + k) * kRows + row];
#pragma unroll
          for (int output = 0; output < kOutputs; ++output) sums[output][row] += input * weights[k][output];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOutputs * kRows; ++i) shared[i * kThreads + threadIdx.x] = sums[i / kRows][i % kRows];
  __syncthreads();
}

// Calls `finish(row, column, total)` for each of the tile's results, where `total(output)` adds up the slices.
template <int kRows, typename T, typename Finish>
__device__ __forceinline__ void for_each_result(Tile tile, int64_t width, const T* shared, Finish finish) {
  for (int i = threadIdx.x; i < tile.rows * tile.columns; i += kThreads) {
    const int row = i / tile.columns, column = i % tile.columns;
    const auto total = [&](int output) {
      T sum = 0;
      for (int thread = column; thread < kThreads; thread += tile.columns) {
        sum += shared[(output * kRows + row) * kThreads + thread];
      }
      return sum;
    };
    if (tile.column + column < width) finish(tile.row + row, tile.column + column, total);
  }
  __syncthreads();  // frees shared memory, and shows the results to the block's next product
}

template <typename T>
struct Layer {
  const FlowArgs<T>& args;
  const Workspace<T>& workspace;
  int64_t step;  // how many layers have run before it

  __device__ int64_t index() const { return args.inverse ? args.shape.layers - 1 - step : step; }
  __device__ T* hidden() const {
    return trace_of(args).hidden ? trace_of(args).hidden + index() * args.shape.batch * args.shape.hidden
                                 : workspace.hidden;
  }

  template <int kRows>
  __device__ __forceinline__ void activate(Tile tile, T* shared) const {
    const FlowShape shape = args.shape;
    const int64_t layer = index();
    const Matrix<T> condition{(step == 0 ? args.input : args.output) + link_offset(shape, layer + 1), shape.dim};
    const Matrix<T> w1{args.weights.w1 + layer * half_of(shape) * shape.hidden, shape.hidden};
    multiply<kRows, 1>(tile, condition, w1, link_width(shape, layer + 1), shape.hidden, shared);
    for_each_result<kRows>(tile, shape.hidden, shared, [&](int64_t row, int64_t column, auto total) {
      hidden()[row * shape.hidden + column] = relu(total(0) + args.weights.b1[layer * shape.hidden + column]);
    });
  }

  template <int kRows>
  __device__ __forceinline__ void transform(Tile tile, T* shared) const {
    const FlowShape shape = args.shape;
    const int64_t layer = index(), half = half_of(shape), width = link_width(shape, layer);
    const Matrix<T> w2{args.weights.w2 + layer * shape.hidden * 2 * half, 2 * half};
    const T* b2 = args.weights.b2 + layer * 2 * half;
    multiply<kRows, 2>(tile, Matrix<T>{hidden(), shape.hidden}, w2, shape.hidden, width, shared);
    for_each_result<kRows>(tile, half, shared, [&](int64_t row, int64_t column, auto total) {
      const int64_t in_link = row * half + column, in_row = row * shape.dim + link_offset(shape, layer) + column;
      const T earlier = step == 0 ? T(0) : workspace.log_scale_sums[in_link];
      T result = 0, log_scale = 0;
      if (column < width) {
        const T source = (step < 2 ? args.input : args.output)[in_row];
        log_scale = bounded(total(1) + b2[half + column]);
        result = args.output[in_row] = couple(args.inverse, source, total(0) + b2[column], log_scale);
      }
      workspace.log_scale_sums[in_link] = earlier + log_scale;
      if (trace_of(args).chain) {
        trace_of(args).chain[(args.inverse ? layer : layer + 2) * shape.batch * half + in_link] = result;
        trace_of(args).log_scales[layer * shape.batch * half + in_link] = log_scale;
      }
    });
  }
};

// One warp for each row: its log-det, and the copies of the input that no layer has made.
template <typename T>
__device__ void finish_row(const FlowArgs<T>& args, const Workspace<T>& workspace, int64_t row) {
  const FlowShape shape = args.shape;
  const int64_t half = half_of(shape), first_link = args.inverse ? shape.layers : 0;
  T sum = 0;
  for (int64_t column = lane_index(); column < half; column += kWarp)
    sum += workspace.log_scale_sums[row * half + column];
  sum = warp_reduce(sum, Sum{});
  if (lane_index() == 0) args.log_det[row] = args.inverse ? -sum : sum;

  if (!trace_of(args).chain && shape.layers > 1) return;
  for (int64_t link = first_link; link < first_link + 2; ++link) {
    for (int64_t column = lane_index(); column < half; column += kWarp) {
      const int64_t in_row = row * shape.dim + link_offset(shape, link) + column;
      const T value = column < link_width(shape, link) ? args.input[in_row] : T(0);
      if (trace_of(args).chain) trace_of(args).chain[(link * shape.batch + row) * half + column] = value;
      if (shape.layers == 1 && link == 1) args.output[in_row] = value;
    }
  }
}

template <int kRows>
__device__ Tile make_tile(FlowShape shape, int64_t row, int64_t column, int columns) {
  return {row, column, int(lesser(shape.batch - row, int64_t{kRows})), columns};
}

template <typename T, int kRows>
__global__ void __launch_bounds__(kThreads, 1) fused_kernel(FlowArgs<T> args, Workspace<T> workspace) {
  __shared__ __align__(16) T shared[kChunk * kRows];
  const FlowShape shape = args.shape;
  const int wide = power_of_two_for(shape.hidden, kWarp, kThreads);
  const int narrow = power_of_two_for(half_of(shape), kWarp, kThreads);
  const int64_t row = int64_t(blockIdx.x) * kRows;
  for (Layer<T> layer{args, workspace, 0}; layer.step < shape.layers; ++layer.step) {
    for (int column = 0; column < shape.hidden; column += wide) {
      layer.template activate<kRows>(make_tile<kRows>(shape, row, column, wide), shared);
    }
    for (int column = 0; column < half_of(shape); column += narrow) {
      layer.template transform<kRows>(make_tile<kRows>(shape, row, column, narrow), shared);
    }
  }
  if (warp_index() < kRows && row + warp_index() < shape.batch) finish_row(args, workspace, row + warp_index());
}

// A phase for each product, and one to finish.
template <typename T, int kRows>
struct ByProducts {
  FlowArgs<T> args;
  Workspace<T> workspace;

  __device__ __forceinline__ void operator()(int64_t phase) const {
    __shared__ __align__(16) T shared[kChunk * kRows];
    const FlowShape shape = args.shape;
    if (phase == 2 * shape.layers) {
      for (int64_t row = grid_thread() / kWarp; row < shape.batch; row += grid_threads() / kWarp) {
        finish_row(args, workspace, row);
      }
      return;
    }
    const Layer<T> layer{args, workspace, phase / 2};
    const int64_t across = ceil_div(phase % 2 ? half_of(shape) : shape.hidden, kWarp);
    for (int64_t i = blockIdx.x; i < ceil_div(shape.batch, kRows) * across; i += gridDim.x) {
      const Tile tile = make_tile<kRows>(shape, i / across * kRows, i % across * kWarp, kWarp);
      phase % 2 ? layer.template transform<kRows>(tile, shared) : layer.template activate<kRows>(tile, shared);
    }
  }
};

template <int kRows, typename T>
void run_by_products(const FlowArgs<T>& args, Workspace<T> workspace, Queue& queue) {
  const FlowShape shape = args.shape;
  const int64_t tiles = ceil_div(shape.batch, kRows) * ceil_div(greater(shape.hidden, half_of(shape)), kWarp);
  queue.launch_in_phases<kThreads>(ByProducts<T, kRows>{args, workspace}, 2 * shape.layers + 1, tiles);
}

}  // namespace

template <typename T>
static void enqueue(const FlowArgs<T>& args, Queue& queue) {
  constexpr int kShort = 16 / sizeof(T), kTall = 2 * kShort;  // the rows of a tile
  const FlowShape shape = args.shape;
  const Workspace<T> workspace{queue.take<T>(trace_of(args).hidden ? 0 : shape.batch * shape.hidden),
                               queue.take<T>(shape.batch * half_of(shape))};
  const bool few_rows = shape.batch <= kMostRowsForShortTiles;
  const int64_t layer_bytes = 3 * half_of(shape) * shape.hidden * int64_t{sizeof(T)};
  if (layer_bytes <= (few_rows ? kMostBytesForFewRows : kMostBytesPerFusedLayer)) {
    queue.launch(fused_kernel<T, kShort>, ceil_div(shape.batch, kShort), kThreads, args, workspace);
  } else if (few_rows) {
    run_by_products<kShort>(args, workspace, queue);
  } else {
    run_by_products<kTall>(args, workspace, queue);
  }
}

OPENVMR_INSTANTIATE(FlowArgs);

}  // namespace openvmr::cuda
