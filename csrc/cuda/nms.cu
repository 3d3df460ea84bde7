// Greedy NMS, hard and soft. Each round finds the best live span by a reduction, then rescores the rest: no sort by
// score and no N x N mask. The sizes decide where the spans wait between rounds:
//
//   up to 4,096 spans     in registers: one block per video, and one launch
//   more, and few picks   in scratch: many blocks per video, and one launch per round
//   more, and many picks  in tiles that most rounds can skip (nms_tiled.cuh): one launch
#include "cuda/nms_tiled.cuh"
#include "cuda/nms_video.cuh"

namespace openvmr::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kFewSlots = 4, kManySlots = 8;  // the spans that a thread holds
constexpr int kThreads = 256;
constexpr int kMostLaunchedRounds = 64;

template <typename T, int kSlots>
__global__ void __launch_bounds__(kMostThreads, 1) register_kernel(NmsArgs<T> args) {
  for (int64_t row = blockIdx.x; row < args.batch; row += gridDim.x) {
    const Video<T> video{args, row};
    Span<T> spans[kSlots];
    T scores[kSlots];
    Candidate<T> best = Candidate<T>::none();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int index = slot * blockDim.x + threadIdx.x;
      spans[slot] = index < args.n ? video.span(index) : Span<T>{0, 0};
      scores[slot] = index < args.n ? video.first_score(index) : T(NAN);
      best = Better{}(best, Candidate<T>{scores[slot], index});
    }

    int64_t turn = 0;
    for (; turn < args.top_k; ++turn) {
      best = block_reduce(best, Better{});
      if (!best.exists()) break;
      if (threadIdx.x == 0) video.record(turn, best);
      const Winner<T> winner = video.winner(best.index);
      best = Candidate<T>::none();
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const int index = slot * blockDim.x + threadIdx.x;
        scores[slot] = video.next_score(winner, index, spans[slot], scores[slot]);
        best = Better{}(best, Candidate<T>{scores[slot], index});
      }
    }
    video.pad_from(turn);
  }
}

template <int kSlots, typename T>
void run_in_registers(const NmsArgs<T>& args, Queue& queue) {
  const int threads = power_of_two_for(ceil_div(args.n, kSlots), kWarp, kMostThreads);
  queue.launch_strided(register_kernel<T, kSlots>, args.batch, threads, args);
}

// A video is cut into at most kThreads parts. A launch reads each part's best span from the launch before.
template <typename T>
struct Round {
  T* scores;                    // (batch, n)
  Candidate<T>*before, *after;  // (batch, parts)
  int64_t parts, part_size;
  int64_t turn;  // the pick that this launch makes; -1 for the launch that reads the input
};

template <typename T>
__global__ void __launch_bounds__(kThreads) round_kernel(NmsArgs<T> args, Round<T> round) {
  for (int64_t item = blockIdx.x; item < args.batch * round.parts; item += gridDim.x) {
    const Video<T> video{args, item / round.parts};
    const int64_t part = item % round.parts;
    int64_t end = lesser((part + 1) * round.part_size, args.n);
    Winner<T> winner{};
    if (round.turn >= 0) {
      Candidate<T> best = Candidate<T>::none();
      if (threadIdx.x < round.parts) best = round.before[video.row * round.parts + threadIdx.x];
      best = block_reduce(best, Better{});
      if (part == 0 && threadIdx.x == 0) video.record(round.turn, best);
      if (round.turn == args.top_k - 1) continue;
      if (best.exists()) {
        winner = video.winner(best.index);
      } else {
        end = 0;
      }
    }

    Candidate<T> best = Candidate<T>::none();
    for (int64_t i = part * round.part_size + threadIdx.x; i < end; i += kThreads) {
      T& kept = round.scores[video.at(i)];
      const T score = round.turn < 0 ? video.first_score(i) : video.next_score(winner, int(i), video.span(i), kept);
      kept = score;
      best = Better{}(best, Candidate<T>{score, int(i)});
    }
    best = block_reduce(best, Better{});
    if (threadIdx.x == 0) round.after[item] = best;
  }
}

template <typename T>
void run_by_rounds(const NmsArgs<T>& args, Queue& queue) {
  const int64_t part_size = greater(round_up(ceil_div(args.n, kThreads), kThreads), int64_t{2 * kThreads});
  const int64_t parts = ceil_div(args.n, part_size), items = args.batch * parts;
  T* scores = queue.take<T>(args.batch * args.n);
  Candidate<T>* bests[] = {queue.take<Candidate<T>>(items), queue.take<Candidate<T>>(items)};
  for (int64_t launch = 0; launch <= args.top_k; ++launch) {
    const Round<T> round{scores, bests[launch % 2], bests[1 - launch % 2], parts, part_size, launch - 1};
    queue.launch_strided(round_kernel<T>, items, kThreads, args, round);
  }
}

}  // namespace

template <typename T>
static void enqueue(const NmsArgs<T>& args, Queue& queue) {
  if (args.top_k == 0) return;
  if (args.n <= kFewSlots * kMostThreads) return run_in_registers<kFewSlots>(args, queue);
  if (args.n <= kManySlots * kMostThreads) return run_in_registers<kManySlots>(args, queue);
  if (args.top_k <= kMostLaunchedRounds) return run_by_rounds(args, queue);
  tiled::Entry<T>* entries = queue.take<tiled::Entry<T>>(args.batch * args.n);
  queue.launch_strided(tiled::kernel<T>, args.batch, tiled::kThreads, args, entries);
}

OPENVMR_INSTANTIATE(NmsArgs);

}  // namespace openvmr::cuda
