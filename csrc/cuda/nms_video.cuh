// The steps of a round of NMS, which all its kernels share.
#pragma once

#include "cuda/collectives.cuh"

namespace openvmr::cuda {

constexpr int kNoIndex = INT32_MAX;

template <typename T>
struct Candidate {
  T score;
  int index;

  static __device__ Candidate none() { return {-T(INFINITY), kNoIndex}; }
  __device__ bool exists() const { return index != kNoIndex; }
};

// The higher score, then the lower index. A challenger that is not live never wins.
struct Better {
  template <typename T>
  __device__ Candidate<T> operator()(Candidate<T> holder, Candidate<T> challenger) const {
    const bool tie_won = challenger.score == holder.score && challenger.index < holder.index;
    return challenger.score > holder.score || tie_won ? challenger : holder;
  }
};

template <typename T>
struct Winner {
  Pick<T> pick;
  int64_t label;
  int index;

  // False only if no span within `bounds` can be rescored: a span that shares no time with the pick has an IoU of 0.
  __device__ bool reaches(Span<T> bounds) const { return signed_overlap(pick.span, bounds) > 0 || pick.threshold < 0; }
};

template <typename T>
struct Video {
  const NmsArgs<T>& args;
  int64_t row;

  __device__ int64_t at(int64_t index) const { return row * args.n + index; }
  __device__ Span<T> span(int64_t index) const { return load_span(args.spans, at(index)); }
  __device__ int64_t label(int64_t index) const { return args.labels ? args.labels[at(index)] : 0; }

  __device__ T first_score(int64_t index) const {
    const T score = live_score(checked_score(span(index), args.scores[at(index)]), args.min_score);
    return !args.valid || args.valid[at(index)] ? score : T(NAN);
  }

  __device__ Winner<T> winner(int index) const { return {make_pick(args, span(index)), label(index), index}; }

  __device__ __forceinline__ T next_score(const Winner<T>& winner, int index, Span<T> span, T score) const {
    if (index == winner.index) return T(NAN);
    if (score != score || !winner.reaches(span) || label(index) != winner.label) return score;
    return rescore(args.formula, args.decay, args.sigma, args.min_score, winner.pick, span, score);
  }

  // A candidate that does not exist is written as padding.
  __device__ void record(int64_t turn, Candidate<T> best) const {
    const int64_t slot = row * args.top_k + turn;
    args.picks[slot] = best.exists() ? best.index : -1;
    if (args.picked_scores) args.picked_scores[slot] = best.exists() ? best.score : T(0);
  }

  // Called by the whole block.
  __device__ void pad_from(int64_t turn) const {
    for (turn += threadIdx.x; turn < args.top_k; turn += blockDim.x) record(turn, Candidate<T>::none());
  }
};

}  // namespace openvmr::cuda
