// NMS for many picks from many spans, in one block per video. The live spans are first bucketed by length and start,
// and cut into one tile per thread, which remembers the tile's bounds and best span. A round then reduces over those
// summaries and rescores only the tiles that the pick touches: a few, in a video that has room for many picks.
// The order within a bucket varies from run to run. The result does not, since ties go by the original index.
#pragma once

#include "cuda/nms_video.cuh"

namespace openvmr::cuda::tiled {

constexpr int kThreads = 512;
constexpr int kLengthClasses = 8;  // each a quarter as long as the one before
constexpr int kBuckets = kLengthClasses * kThreads;

template <typename T>
struct alignas(16) Entry {
  Span<T> span;
  T score;
  int index;
};

template <typename T>
struct Summary {
  Span<T> bounds;
  Candidate<T> best;

  static __device__ Summary empty() { return {{T(INFINITY), -T(INFINITY)}, Candidate<T>::none()}; }
};

struct Merge {
  template <typename T>
  __device__ Span<T> operator()(Span<T> a, Span<T> b) const {
    return {lesser(a.start, b.start), greater(a.end, b.end)};
  }
  template <typename T>
  __device__ Summary<T> operator()(Summary<T> a, Summary<T> b) const {
    return {(*this)(a.bounds, b.bounds), Better{}(a.best, b.best)};
  }
};

// In range whatever the times are: `greater` turns NaN into 0.
template <typename T>
static __device__ int bucket_of(Span<T> span, Span<T> whole) {
  const T position = (span.start - whole.start) / length(whole) * kThreads;
  int length_class = 0;
  for (T size = 4 * length(span); size < length(whole) && length_class < kLengthClasses - 1; size *= 4) ++length_class;
  return length_class * kThreads + int(lesser(greater(position, T(0)), T(kThreads - 1)));
}

template <typename T, typename Visit>
static __device__ void for_each_live(const Video<T>& video, Visit visit) {
  for (int64_t i = threadIdx.x; i < video.args.n; i += kThreads) {
    const Entry<T> entry{video.span(i), video.first_score(i), int(i)};
    if (entry.score == entry.score) visit(entry);
  }
}

// A counting sort of the live spans into `entries`. Returns how many there are.
template <typename T>
static __device__ int sort_into_buckets(const Video<T>& video, Entry<T>* entries) {
  __shared__ int cursors[kBuckets];
  Span<T> whole = Summary<T>::empty().bounds;
  for_each_live(video, [&](Entry<T> entry) { whole = Merge{}(whole, entry.span); });
  whole = block_reduce(whole, Merge{});

  int* own = cursors + threadIdx.x * kLengthClasses;
  for (int i = 0; i < kLengthClasses; ++i) own[i] = 0;
  __syncthreads();
  for_each_live(video, [&](Entry<T> entry) { atomicAdd(&cursors[bucket_of(entry.span, whole)], 1); });
  __syncthreads();

  int count = 0;
  for (int i = 0; i < kLengthClasses; ++i) count += own[i];
  const Scan<int> scan = block_scan(count);
  for (int i = 0, start = scan.before; i < kLengthClasses; ++i) {
    const int size = own[i];
    own[i] = start;
    start += size;
  }
  __syncthreads();
  for_each_live(video, [&](Entry<T> entry) { entries[atomicAdd(&cursors[bucket_of(entry.span, whole)], 1)] = entry; });
  __syncthreads();
  return scan.total;
}

// Called by a whole warp. A lane always meets the same entries, so no other thread reads the scores that it writes.
template <typename T, typename NextScore>
static __device__ Summary<T> rescore_tile(Entry<T>* entries, int64_t begin, int64_t end, NextScore next_score) {
  Summary<T> summary = Summary<T>::empty();
  Entry<T> ahead{};  // loaded a step early, to hide its latency
  if (begin + lane_index() < end) ahead = entries[begin + lane_index()];
  for (int64_t i = begin + lane_index(); i < end; i += kWarp) {
    const Entry<T> entry = ahead;
    if (i + kWarp < end) ahead = entries[i + kWarp];
    const T score = entries[i].score = next_score(entry);
    if (score == score) summary = Merge{}(summary, Summary<T>{entry.span, {score, entry.index}});
  }
  return warp_reduce(summary, Merge{});
}

template <typename T>
static __global__ void __launch_bounds__(kThreads) kernel(NmsArgs<T> args, Entry<T>* all_entries) {
  for (int64_t row = blockIdx.x; row < args.batch; row += gridDim.x) {
    const Video<T> video{args, row};
    Entry<T>* entries = all_entries + row * args.n;
    const int64_t live = sort_into_buckets(video, entries), tile_size = round_up(ceil_div(live, kThreads), kWarp);
    // Neighbouring tiles are touched together, so they belong to different warps.
    const auto tile_begin = [&](int lane) { return (lane * warp_count() + warp_index()) * tile_size; };

    Summary<T> own = Summary<T>::empty();
    Winner<T> winner{};
    bool stale = tile_begin(lane_index()) < live;
    int64_t turn = 0;
    for (; turn < args.top_k; ++turn) {
      const auto next_score = [&](Entry<T> entry) {
        return turn == 0 ? entry.score : video.next_score(winner, entry.index, entry.span, entry.score);
      };
      for (unsigned lanes = __ballot_sync(kAllLanes, stale); lanes != 0; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1;
        const int64_t begin = tile_begin(lane);
        const Summary<T> summary = rescore_tile(entries, begin, lesser(begin + tile_size, live), next_score);
        if (lane == lane_index()) own = summary;
      }
      const Candidate<T> best = block_reduce(own.best, Better{});
      if (!best.exists()) break;
      if (threadIdx.x == 0) video.record(turn, best);
      winner = video.winner(best.index);
      stale = own.best.exists() && (own.best.index == best.index || winner.reaches(own.bounds));
    }
    video.pad_from(turn);
  }
}

}  // namespace openvmr::cuda::tiled
