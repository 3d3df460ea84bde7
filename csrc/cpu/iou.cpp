// Temporal IoU and its gradient. Vectors run along a row of the result, with one span of `a` broadcast. Where rows are
// much shorter than a vector (many proposals against one true moment), they run down the columns instead.
#include "core/iou.h"

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace openvmr::cpu {
namespace {

constexpr double kPairsPerThread = 1 << 15;
constexpr int64_t kColumnsPerBlock = 1024;  // their starts and ends stay in L1 while the rows pass
constexpr int64_t kRowsPerBand = 128, kMostBands = 32;

template <typename Body>
void with_measure(Measure measure, Body body) {
  using M = Measure;
  with_constant<M::kIou, M::kGeneralized, M::kIouAndUnion, M::kHullIou, M::kChainIou, M::kOverFirst>(measure, body);
}

template <typename T>
bool is_narrow(int64_t rows, int64_t columns) {
  return 2 * columns <= kLanes<T> && rows > columns;
}

template <typename T>
OPENVMR_INLINE Span<Vec<T>> broadcast_span(const T* spans, int64_t i) {
  return broadcast(Span<T>{spans[2 * i], spans[2 * i + 1]});
}

template <Measure M, typename T>
OPENVMR_INLINE void store_overlap(T* to, int64_t step, int64_t plane, Overlap<Vec<T>> overlap, int64_t count) {
  const auto put = [&](T* first, Vec<T> value) {
    if (step == 1) return store(first, value, count);
    for (int i = 0; i < lesser<int64_t>(count, kLanes<T>); ++i) first[i * step] = value[i];
  };
  put(to, overlap.value);
  if (M == Measure::kIouAndUnion) put(to + plane, overlap.denominator);
}

template <Measure M, typename T>
OPENVMR_INLINE Overlap<Vec<T>> load_overlap(const T* from, int64_t step, int64_t plane, int64_t count) {
  const auto get = [&](const T* first) {
    if (step == 1) return load(first, count);
    Vec<T> value{};
    for (int i = 0; i < lesser<int64_t>(count, kLanes<T>); ++i) value[i] = first[i * step];
    return value;
  };
  return {get(from), M == Measure::kIouAndUnion ? get(from + plane) : Vec<T>{}};
}

// Whether every span has a finite length of 0 or more.
template <typename T>
bool are_ordered(const Span<Vec<T>>* spans, int64_t vectors) {
  Ints<T> faults{};
  for (int64_t v = 0; v < vectors; ++v) faults |= ~((length(spans[v]) >= 0) & (length(spans[v]) < T(INFINITY)));
  return lane_min(faults) == 0;
}

template <typename T>
OPENVMR_INLINE bool has_length(Span<Vec<T>> one) {
  return length(one)[0] > 0 && length(one)[0] < T(INFINITY);
}

// `rows` spans of `a` against all m of `b`.
template <Measure M, typename T>
void fill_rows(const T* a, int64_t rows, const T* b, int64_t m, T* out, int64_t plane) {
  constexpr int lanes = kLanes<T>;
  if (is_narrow<T>(rows, m)) {
    for (int64_t i = 0; i < rows; i += lanes) {
      const auto some = load_spans(a + 2 * i, rows - i);
      for (int64_t j = 0; j < m; ++j) {
        store_overlap<M>(out + i * m + j, m, plane, measure_pair(M, some, broadcast_span(b, j)), rows - i);
      }
    }
    return;
  }
  Span<Vec<T>> block[kColumnsPerBlock / lanes];
  for (int64_t first = 0; first < m; first += kColumnsPerBlock) {
    const int64_t columns = lesser(kColumnsPerBlock, m - first), whole = columns / lanes, rest = columns % lanes;
    for (int64_t j = 0; j < columns; j += lanes) block[j / lanes] = load_spans(b + 2 * (first + j), columns - j);
    const bool ordered = M == Measure::kIou && rows > 4 && are_ordered<T>(block, whole);
    for (int64_t i = 0; i < rows; ++i) {
      const auto one = broadcast_span(a, i);
      T* row = out + i * m + first;
      if (ordered && has_length<T>(one)) {  // so no union is 0
#pragma GCC unroll 2
        for (int64_t v = 0; v < whole; ++v) {
          const Vec<T> shared = intersection(one, block[v]);
          store(row + v * lanes, shared / span_union(Formula::kSum, one, block[v], shared));
        }
      } else {
        for (int64_t v = 0; v < whole; ++v) {
          store_overlap<M>(row + v * lanes, 1, plane, measure_pair(M, one, block[v]), lanes);
        }
      }
      if (rest) store_overlap<M>(row + whole * lanes, 1, plane, measure_pair(M, one, block[whole]), rest);
    }
  }
}

template <Measure M, typename T>
void forward(IouArgs<T> args, Member member) {
  const int64_t plane = pair_count(args), n = args.n, m = args.m;
  const Range rows = member.share_of(args.batch * n, args.paired ? kLanes<T> : 1);
  if (args.paired) {
    for (int64_t i = rows.begin; i < rows.end; i += kLanes<T>) {
      const auto overlap = measure_pair(M, load_spans(args.a + 2 * i, n - i), load_spans(args.b + 2 * i, n - i));
      store_overlap<M>(args.out + i, 1, plane, overlap, n - i);
    }
    return;
  }
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t video = row / n, end = lesser(rows.end, (video + 1) * n);
    fill_rows<M>(args.a + 2 * row, end - row, args.b + 2 * video * m, m, args.out + row * m, plane);
    row = end;
  }
}

template <typename T>
void compute(const IouArgs<T>& args, int threads) {
  const int64_t pairs = pair_count(args);
  if (pairs == 0) return;
  prefer_huge_pages(args.out, args.measure == Measure::kIouAndUnion ? 2 * pairs : pairs);
  with_measure(args.measure, [&](auto measure) {
    in_team(team_size(threads, pairs, kPairsPerThread), [&](Member member) { forward<measure()>(args, member); });
  });
}

template <typename V>
OPENVMR_INLINE Span<V> operator+(Span<V> a, Span<V> b) {
  return {a.start + b.start, a.end + b.end};
}

// The gradients of `outer_count` spans, taken one at a time, against `inner_count` spans in vectors. The outer spans
// are those of `a` unless Swapped. `sums` has room for the inner spans' running gradients, and the spans.
template <Measure M, bool Swapped, typename T>
void differentiate(const T* outer, T* grad_outer, int64_t outer_count, const T* inner, T* grad_inner,
                   int64_t inner_count, const T* grad, int64_t m, int64_t plane, Span<Vec<T>>* sums) {
  using V = Vec<T>;
  constexpr int lanes = kLanes<T>;
  const int64_t outer_step = Swapped ? 1 : m, inner_step = Swapped ? m : 1;
  const int64_t vectors = ceil_div(inner_count, lanes);
  Span<V>* const spans = sums + vectors;
  for (int64_t v = 0; v < vectors; ++v) {
    sums[v] = Span<V>{}, spans[v] = load_spans(inner + 2 * v * lanes, inner_count - v * lanes);
  }
  const bool ordered = has_ordered_form(M) && !Swapped && are_ordered<T>(spans, vectors);
  for (int64_t i = 0; i < outer_count; ++i) {
    const auto one = broadcast_span(outer, i);
    Span<V> total{};
    const int64_t quick = ordered && has_length<T>(one) ? inner_count / lanes : 0;
    for (int64_t v = 0; v < quick; ++v) {
      const auto pair = ordered_pair_backward(M, one, spans[v], load(grad + i * outer_step + v * lanes));
      total = total + pair.a, sums[v] = sums[v] + pair.b;
    }
    for (int64_t j = quick * lanes; j < inner_count; j += lanes) {
      const int64_t count = inner_count - j;
      const auto some = spans[j / lanes];
      const auto arriving = load_overlap<M>(grad + i * outer_step + j * inner_step, inner_step, plane, count);
      const auto pair = measure_pair_backward(M, Swapped ? some : one, Swapped ? one : some, arriving);
      total = total + (Swapped ? pair.b : pair.a);  // missing lanes get a gradient of zero, and add nothing
      sums[j / lanes] = sums[j / lanes] + (Swapped ? pair.a : pair.b);
    }
    grad_outer[2 * i] = lane_sum(total.start);
    grad_outer[2 * i + 1] = lane_sum(total.end);
  }
  for (int64_t j = 0; j < inner_count; j += lanes) store_spans(grad_inner + 2 * j, sums[j / lanes], inner_count - j);
}

template <Measure M, typename T>
void backward_paired(IouBackwardArgs<T> args, Member member) {
  const Range rows = member.share_of(args.n, kLanes<T>);
  for (int64_t i = rows.begin; i < rows.end; i += kLanes<T>) {
    const int64_t count = args.n - i;
    const auto pair = measure_pair_backward(M, load_spans(args.a + 2 * i, count), load_spans(args.b + 2 * i, count),
                                            load_overlap<M>(args.grad_out + i, 1, args.n, count));
    store_spans(args.grad_a + 2 * i, pair.a, count);
    store_spans(args.grad_b + 2 * i, pair.b, count);
  }
}

// A small batch is cut into bands of rows, so that every thread has work, and the bands' gradients for `b` are added
// afterwards. The cut depends on the shape alone, so the sums do not depend on the number of threads.
template <Measure M, typename T>
void backward_pairwise(const IouBackwardArgs<T>& args, int threads) {
  const int64_t n = args.n, m = args.m, plane = pair_count(args);
  const int64_t bands = greater<int64_t>(1, lesser(n / kRowsPerBand, kMostBands / args.batch));
  const int64_t tasks = args.batch * bands;
  const int team = team_size(threads, 4.0 * plane, kPairsPerThread, tasks);
  const bool narrow = is_narrow<T>(n, m);
  const Scratch sums(team,
                     [&](Arena& arena) { return arena.take<Span<Vec<T>>>(2 * ceil_div(narrow ? n : m, kLanes<T>)); });
  const Scratch banded(1, [&](Arena& arena) { return arena.take<T>(bands > 1 ? tasks * 2 * m : 0); });
  T* partial = bands > 1 ? banded[0] : args.grad_b;

  in_team(team, [&](Member member) {
    const Range mine = member.share_of(tasks);
    for (int64_t task = mine.begin; task < mine.end; ++task) {
      const int64_t video = task / bands;
      const Range rows = share(n, task % bands, bands);
      const int64_t row = video * n + rows.begin;
      const T *a = args.a + 2 * row, *b = args.b + 2 * video * m, *grad = args.grad_out + row * m;
      T *grad_a = args.grad_a + 2 * row, *grad_b = partial + 2 * task * m;
      if (narrow) {
        differentiate<M, true>(b, grad_b, m, a, grad_a, rows.size(), grad, m, plane, sums[member.rank]);
      } else {
        differentiate<M, false>(a, grad_a, rows.size(), b, grad_b, m, grad, m, plane, sums[member.rank]);
      }
    }
  });
  if (bands == 1) return;
  for (int64_t video = 0; video < args.batch; ++video) {
    for (int64_t j = 0; j < 2 * m; j += kLanes<T>) {
      Vec<T> total{};
      for (int64_t band = 0; band < bands; ++band)
        total += load(partial + (video * bands + band) * 2 * m + j, 2 * m - j);
      store(args.grad_b + video * 2 * m + j, total, 2 * m - j);
    }
  }
}

template <typename T>
void compute(const IouBackwardArgs<T>& args, int threads) {
  if (args.batch == 0) return;
  with_measure(args.measure, [&](auto measure) {
    if (!args.paired) return backward_pairwise<measure()>(args, threads);
    in_team(team_size(threads, 4.0 * args.n, kPairsPerThread),
            [&](Member member) { backward_paired<measure()>(args, member); });
  });
}

}  // namespace

OPENVMR_EXPORT_KERNEL(IouArgs)
OPENVMR_EXPORT_KERNEL(IouBackwardArgs)

}  // namespace openvmr::cpu
