// IoU and its gradient. The forward pass is one launch. So is the backward pass up to 1,024 spans a list; longer lists
// are summed in pieces, which a second launch adds up. No sum uses atomics.
#include "cuda/device.cuh"

namespace openvmr::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 8;
constexpr int kPiece = 1024;

template <typename T>
__device__ void store_pair(const IouArgs<T>& args, Measure measure, int64_t pair, Span<T> a, Span<T> b) {
  const Overlap<T> overlap = measure_pair(measure, a, b);
  args.out[pair] = overlap.value;
  if (measure == Measure::kIouAndUnion) args.out[pair_count(args) + pair] = overlap.denominator;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) paired_kernel(IouArgs<T> args) {
  for (int64_t i = grid_thread(); i < args.n; i += grid_threads()) {
    store_pair(args, args.measure, i, load_span(args.a, i), load_span(args.b, i));
  }
}

// A thread holds one span of b, and meets it with rows of a that lie `band` apart. Neighbouring threads thus write
// neighbouring outputs however short a row is, and two divisions serve all of a thread's rows.
template <typename T, bool kPlainIou>
__global__ void __launch_bounds__(kThreads) pairwise_kernel(IouArgs<T> args, int64_t band) {
  const Measure measure = kPlainIou ? Measure::kIou : args.measure;
  for (int64_t item = grid_thread(); item < args.batch * band * args.m; item += grid_threads()) {
    const int64_t line = item / args.m, column = item - line * args.m;
    const int64_t video = line / band, first_row = video * args.n + (line - video * band);
    const int64_t end_row = (video + 1) * args.n;
    const Span<T> b = load_span(args.b, video * args.m + column);
    Span<T> a[kRowsPerThread];  // all loads are in flight before the first store
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) a[i] = load_span(args.a, lesser(first_row + i * band, end_row - 1));
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      const int64_t row = first_row + i * band;
      if (row < end_row) store_pair(args, measure, row * args.m + column, a[i], b);
    }
  }
}

template <typename T>
__device__ PairGradient<T> pair_gradient(const IouBackwardArgs<T>& args, int64_t pair, int64_t a, int64_t b) {
  const T of_union = args.measure == Measure::kIouAndUnion ? args.grad_out[pair_count(args) + pair] : T(0);
  const Overlap<T> grad{args.grad_out[pair], of_union};
  return measure_pair_backward(args.measure, load_span(args.a, a), load_span(args.b, b), grad);
}

template <typename T>
__device__ void store_span(T* spans, int64_t index, Span<T> span) {
  spans[2 * index] = span.start;
  spans[2 * index + 1] = span.end;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) paired_backward_kernel(IouBackwardArgs<T> args) {
  for (int64_t i = grid_thread(); i < args.n; i += grid_threads()) {
    const PairGradient<T> gradient = pair_gradient(args, i, i, i);
    store_span(args.grad_a, i, gradient.a);
    store_span(args.grad_b, i, gradient.b);
  }
}

// One list's share of the backward pass. Each of its spans gets a team of threads for each piece of the other list.
template <typename T>
struct Side {
  T* gradient;     // (spans, 2)
  T* sums;         // (pieces, spans, 2); the gradient itself if there is one piece
  int64_t spans;   // in the whole batch
  int64_t others;  // that each of them meets
  int64_t pieces, tiles;
  int team;
};

template <typename T>
Side<T> make_side(T* gradient, int64_t spans, int64_t others, Queue& queue) {
  const int64_t pieces = greater(ceil_div(others, kPiece), int64_t{1});
  const int team = power_of_two_for(others, 1, kWarp);
  T* sums = pieces > 1 ? queue.take<T>(pieces * spans * 2) : gradient;
  return {gradient, sums, spans, others, pieces, pieces * ceil_div(spans, kThreads / team), team};
}

// Neighbouring threads follow a row of grad_out: for a they are one team, and for b they are in neighbouring teams.
template <bool kIsA, typename T>
__device__ void sum_tile(const IouBackwardArgs<T>& args, const Side<T>& side, int64_t tile, Span<T>* of_thread) {
  const int thread = threadIdx.x, teams = kThreads / side.team;
  const int member = kIsA ? thread % side.team : thread / teams;
  const int64_t piece = tile % side.pieces;
  const int64_t own = tile / side.pieces * teams + (kIsA ? thread / side.team : thread % teams);

  Span<T> sum{0, 0};
  if (own < side.spans) {
    const int64_t video = own / (kIsA ? args.n : args.m), end = lesser((piece + 1) * kPiece, side.others);
#pragma unroll 4
    for (int64_t other = piece * kPiece + member; other < end; other += side.team) {
      const int64_t a = kIsA ? own : video * args.n + other, b = kIsA ? video * args.m + other : own;
      const PairGradient<T> gradient = pair_gradient(args, (a - video) * args.m + b, a, b);
      const Span<T> term = kIsA ? gradient.a : gradient.b;
      sum = {sum.start + term.start, sum.end + term.end};
    }
  }
  of_thread[thread] = sum;
  __syncthreads();
  if (member == 0 && own < side.spans) {
    for (int mate = 1; mate < side.team; ++mate) {
      const Span<T> term = of_thread[thread + mate * (kIsA ? 1 : teams)];
      sum = {sum.start + term.start, sum.end + term.end};
    }
    store_span(side.sums, piece * side.spans + own, sum);
  }
  __syncthreads();  // before the next tile writes
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2) pairwise_backward_kernel(IouBackwardArgs<T> args, Side<T> a, Side<T> b) {
  __shared__ Span<T> of_thread[kThreads];
  for (int64_t tile = blockIdx.x; tile < a.tiles + b.tiles; tile += gridDim.x) {
    if (tile < a.tiles) {
      sum_tile<true>(args, a, tile, of_thread);
    } else {
      sum_tile<false>(args, b, tile - a.tiles, of_thread);
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) add_pieces_kernel(Side<T> side) {
  const int64_t values = 2 * side.spans, i = grid_thread();
  if (i >= values) return;
  T sum = 0;
  for (int64_t piece = 0; piece < side.pieces; ++piece) sum += side.sums[piece * values + i];
  side.gradient[i] = sum;
}

template <typename T>
void add_pieces(const Side<T>& side, Queue& queue) {
  if (side.pieces > 1) queue.launch(add_pieces_kernel<T>, ceil_div(2 * side.spans, kThreads), kThreads, side);
}

}  // namespace

template <typename T>
static void enqueue(const IouArgs<T>& args, Queue& queue) {
  if (args.paired) return queue.launch_strided(paired_kernel<T>, ceil_div(args.n, kThreads), kThreads, args);
  const int64_t band = ceil_div(args.n, kRowsPerThread);
  const auto kernel = args.measure == Measure::kIou ? pairwise_kernel<T, true> : pairwise_kernel<T, false>;
  queue.launch_strided(kernel, ceil_div(args.batch * band * args.m, kThreads), kThreads, args, band);
}

template <typename T>
static void enqueue(const IouBackwardArgs<T>& args, Queue& queue) {
  if (args.paired) return queue.launch_strided(paired_backward_kernel<T>, ceil_div(args.n, kThreads), kThreads, args);
  const Side<T> a = make_side(args.grad_a, args.batch * args.n, args.m, queue);
  const Side<T> b = make_side(args.grad_b, args.batch * args.m, args.n, queue);
  queue.launch_strided(pairwise_backward_kernel<T>, a.tiles + b.tiles, kThreads, args, a, b);
  add_pieces(a, queue);
  add_pieces(b, queue);
}

OPENVMR_INSTANTIATE(IouArgs);
OPENVMR_INSTANTIATE(IouBackwardArgs);

}  // namespace openvmr::cuda
