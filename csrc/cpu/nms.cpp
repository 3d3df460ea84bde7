// Greedy NMS, one video per thread. A round is one vector sweep that rescores the live spans and finds the next best:
// no sort and no N x N mask. The groups of the pool sit under a tournament tree, which names the best span and lets a
// pick skip the groups that it cannot affect. A video starts with a group per label. Once its sweeps have cost as much
// as a sort would, the groups are split by time, so that keeping all of N spans takes about N log N steps, not N^2.
// When few picks are wanted, hard NMS first tries a shortlist of the best scores.
#include "cpu/nms_pool.h"

namespace openvmr::cpu {
namespace {

constexpr int64_t kSweepsPerSort = 64;  // sweeping a span this often costs about as much as sorting it
constexpr int64_t kWorthSplitting = 1024;
constexpr double kSpansPerThread = 1 << 15;
constexpr int64_t kStage = 64;           // vectors
constexpr int64_t kVideosAfterMiss = 3;  // a batch's videos tend to be alike
constexpr int64_t kVideosOnLongList = 16;
constexpr int32_t kNone = INT32_MAX;

template <typename T>
struct Best {
  T score;
  int32_t index, group;
};

// What a part of the tree holds: its spans lie within `reach`, and their labels within the two given.
template <typename T>
struct Extent {
  Span<T> reach;
  int32_t first_label, last_label;
};

template <typename T>
struct Sweep {
  T top_score;
  int32_t live;
};

template <Formula F, Decay D, typename T>
Sweep<T> sweep(const NmsArgs<T>& args, const Columns<T>& columns, Group group, const Pick<T>& one, int32_t picked) {
  using V = Vec<T>;
  const Pick<V> pick{broadcast(one.span), broadcast(one.threshold)};
  const T sigma = args.sigma, min_score = args.min_score;
  const Columns<T> at = columns;
  V top = broadcast(T(-INFINITY));
  Ints<T> live{};
  const auto span = [&](int64_t i) { return Span<V>{load(at.start + i), load(at.end + i)}; };
  const auto settle = [&](int64_t i, V score) {
    score = load(at.index + i) == picked ? broadcast(T(NAN)) : score;
    store(at.score + i, score);
    top = greater(score, top);
    live = score == score ? live + 1 : live;
  };
  const int64_t end = group.begin + group.size;
  if constexpr (D != Decay::kGaussian) {
    for (int64_t i = group.begin; i < end; i += kLanes<T>) {
      settle(i, rescore(F, D, sigma, min_score, pick, span(i), load(at.score + i)));
    }
  } else {
    // `rescore` in three loops. In one, its chain of dependent steps is too long for the core to overlap iterations.
    V staged[kStage];
    for (int64_t first = group.begin; first < end; first += kStage * kLanes<T>) {
      const int64_t count = lesser(kStage, ceil_div(end - first, kLanes<T>));
      for (int64_t v = 0; v < count; ++v) staged[v] = span_iou(F, pick.span, span(first + v * kLanes<T>));
      for (int64_t v = 0; v < count; ++v) staged[v] = decay_weight(D, sigma, pick.threshold, staged[v]);
      for (int64_t v = 0, i = first; v < count; ++v, i += kLanes<T>) {
        const V score = load(at.score + i);
        const bool divides = F == Formula::kSum && __builtin_expect(bitmask(score < 0) != 0, 0);
        settle(i, live_score(divides ? decayed(F, score, staged[v]) : score * staged[v], min_score));
      }
    }
  }
  return {lane_max(top), int32_t(lane_sum(live))};
}

template <typename T>
auto sweep_for(Formula formula, Decay decay) {
  using F = Formula;
  decltype(&sweep<F::kSum, Decay::kRemove, T>) chosen = nullptr;
  with_constant<F::kSum, F::kHull, F::kChain, F::kChainSwapped, F::kPadded, F::kFloored>(
      formula == F::kHullNarrowed ? F::kHull : formula, [&](auto f) {
        with_constant<Decay::kRemove, Decay::kLinear, Decay::kGaussian, Decay::kZero>(
            decay, [&](auto d) { chosen = sweep<decltype(f)::value, decltype(d)::value, T>; });
      });
  return chosen;
}

template <typename T>
class Suppressor {
 public:
  Suppressor(Arena& arena, const NmsArgs<T>& args)
      : args_(args),
        splittable_(args.n >= kWorthSplitting && args.top_k > 2 * kSweepsPerSort),
        pool_(arena, args.n, args.labels, splittable_),
        sweep_(sweep_for<T>(args.formula, args.decay)) {
    const int64_t nodes = 2 * Pool<T>::most_groups(args.n, args.labels, splittable_);
    best_ = arena.take<Best<T>>(nodes);
    extents_ = arena.take<Extent<T>>(nodes);
    runners_up_ = arena.take<Best<T>>(args.labels ? nodes / 2 : 0);
  }

  void process(int64_t video) {
    if (try_shortlist(video)) return;
    const int64_t top_k = args_.top_k, malformed = pool_.fill(args_, video), count = pick_from_pool(video);
    for (int64_t i = count; i < top_k; ++i) args_.picks[video * top_k + i] = -1;
    for (int64_t i = count; args_.picked_scores && i < top_k; ++i) args_.picked_scores[video * top_k + i] = 0;
    if (args_.tallies) args_.tallies[2 * video] = count, args_.tallies[2 * video + 1] = malformed;
  }

 private:
  // What one pick does, and to which part of the pool.
  struct Round {
    Pick<T> pick;
    Span<T> reach;
    int32_t picked, label;
  };

  const NmsArgs<T>& args_;
  bool splittable_;
  Pool<T> pool_;
  decltype(sweep_for<T>({}, {})) sweep_;
  // Node 1 is the root, node i has children 2i and 2i + 1, and group g is node group_count + g.
  Best<T>* best_;
  Extent<T>* extents_;
  Best<T>* runners_up_;
  int64_t swept_ = 0, rounds_left_ = 0, videos_without_shortlist_ = 0, videos_with_long_list_ = 0;
  int64_t short_hits_ = 0, long_misses_ = 0;  // in a row

  // Hard NMS takes spans in order of score, so if the best few yield every pick, the rest cannot matter. Where scores
  // rise to a peak, the best few overlap each other, and it takes a longer list.
  bool try_shortlist(int64_t video) {
    const int64_t hands = greater<int64_t>(3 * args_.top_k, 16);
    if (args_.decay != Decay::kRemove || args_.tallies || args_.n < 16 * hands) return false;
    if (videos_without_shortlist_-- > 0) return false;
    const auto suffices = [&](int64_t hands) {
      return pool_.fill_with_best(args_, video, hands) && pick_from_pool(video) == args_.top_k;
    };
    if (videos_with_long_list_-- <= 0) {
      if (suffices(hands)) return ++short_hits_, true;
      if (short_hits_ < kVideosAfterMiss) videos_with_long_list_ = kVideosOnLongList;
      short_hits_ = 0;
    }
    if (suffices(2 * hands)) return long_misses_ = 0, true;
    if (++long_misses_ > 2) videos_without_shortlist_ = kVideosAfterMiss;
    return false;
  }

  Span<T> span_of(int64_t video, Best<T> best) const {
    const T* times = args_.spans + 2 * (video * args_.n + best.index);
    return {times[0], times[1]};
  }

  void record(int64_t video, int64_t count, Best<T> best) {
    const int64_t at = video * args_.top_k + count;
    args_.picks[at] = best.index;
    if (args_.picked_scores) args_.picked_scores[at] = best.score;
    if (T* row = args_.picked_rows ? args_.picked_rows + 3 * at : nullptr) {
      row[0] = span_of(video, best).start, row[1] = span_of(video, best).end, row[2] = best.score;
    }
    rounds_left_ = args_.top_k - count - 1;
  }

  // Returns the number of picks made.
  int64_t pick_from_pool(int64_t video) {
    if (args_.labels) pool_.divide_by_label(args_.labels + video * args_.n);
    build_tree(false);
    if (args_.labels && has_small_busy_labels()) return pick_one_ahead(video);
    bool may_split = splittable_;
    swept_ = 0;

    int64_t count = 0;
    while (count < args_.top_k && best_[1].index != kNone) {
      const Best<T> best = best_[1];
      record(video, count++, best);
      if (rounds_left_ == 0) break;
      apply(best, span_of(video, best));
      if (may_split && swept_ > kSweepsPerSort * args_.n && rounds_left_ > kSweepsPerSort &&
          pool_.groups[best.group].size >= kWorthSplitting / 2) {
        pool_.split();
        build_tree(true);
        may_split = false;
      }
    }
    return count;
  }

  bool has_small_busy_labels() const {
    for (int g = 0; g < pool_.group_count; ++g) {
      if (pool_.groups[g].size >= kWorthSplitting / 2) return false;
    }
    return pool_.group_count > 1 && args_.top_k >= 4 * pool_.group_count;
  }

  // A short sweep is one long chain of dependent steps. Labels do not affect each other, so each works out its next
  // pick in advance. No round then waits for the sweep before it, and the core overlaps them.
  int64_t pick_one_ahead(int64_t video) {
    const int64_t leaves = pool_.group_count;
    const auto after = [&](Best<T> best) {
      if (best.index == kNone) return best;
      return rescored(best.group, make_pick(args_, span_of(video, best)), best.index);
    };
    rounds_left_ = args_.top_k;
    for (int g = 0; g < leaves; ++g) runners_up_[g] = after(best_[leaves + g]);
    int64_t count = 0;
    while (count < args_.top_k && best_[1].index != kNone) {
      const int g = best_[1].group;
      record(video, count++, best_[1]);
      best_[leaves + g] = runners_up_[g];
      for (int64_t node = (leaves + g) / 2; node >= 1; node /= 2) play(node);
      runners_up_[g] = after(runners_up_[g]);
    }
    return count;
  }

  Best<T> locate(int g, T top_score) const {
    const Group group = pool_.groups[g];
    Ints<T> first = broadcast(Int<T>(kNone));
    for (int64_t i = group.begin, end = i + group.size; i < end; i += kLanes<T>) {
      first = lesser(first, load(pool_.spans.score + i) == top_score ? load(pool_.spans.index + i) : Int<T>(kNone));
    }
    return {top_score, int32_t(lane_min(first)), g};
  }

  void play(int64_t node) const {
    const Best<T>*left = best_ + 2 * node, *right = left + 1;
    best_[node] = left[(right->score > left->score) | ((right->score == left->score) & (right->index < left->index))];
  }

  Span<T> reach_of(Group group) const {
    Span<T> reach{INFINITY, -INFINITY};
    for (int64_t i = group.begin; i < group.begin + group.size; ++i) {
      reach = {lesser(reach.start, pool_.spans.start[i]), greater(reach.end, pool_.spans.end[i])};
    }
    return reach;
  }

  void build_tree(bool with_reach) {
    const int64_t leaves = pool_.group_count;
    best_[1].index = kNone;
    for (int g = 0; g < leaves; ++g) {
      const Group group = pool_.groups[g];
      Vec<T> top = broadcast(T(-INFINITY));
      for (int64_t i = 0; i < group.size; i += kLanes<T>) top = greater(load(pool_.spans.score + group.begin + i), top);
      best_[leaves + g] = locate(g, lane_max(top));
      extents_[leaves + g] = {with_reach ? reach_of(group) : Span<T>{-INFINITY, INFINITY}, group.label, group.label};
    }
    for (int64_t node = leaves - 1; node >= 1; --node) {
      const Extent<T> a = extents_[2 * node], b = extents_[2 * node + 1];
      extents_[node] = {{lesser(a.reach.start, b.reach.start), greater(a.reach.end, b.reach.end)},
                        lesser(a.first_label, b.first_label),
                        greater(a.last_label, b.last_label)};
      play(node);
    }
  }

  // The group's best span after a pick.
  Best<T> rescored(int g, const Pick<T>& pick, int32_t picked) {
    Group& group = pool_.groups[g];
    const Sweep<T> result = sweep_(args_, pool_.spans, group, pick, picked);
    swept_ += group.size;
    const int32_t dead = group.size - result.live;
    if (4 * dead >= group.size && dead >= kLanes<T> && rounds_left_ > 4) pool_.compact(group);
    return locate(g, result.top_score);
  }

  void rescore_group(int g, const Round& round) {
    best_[pool_.group_count + g] = rescored(g, round.pick, round.picked);
  }

  bool is_affected(int64_t node, const Round& round) const {
    const Extent<T>& extent = extents_[node];
    return (extent.first_label <= round.label) & (round.label <= extent.last_label) &
           (extent.reach.start <= round.reach.end) & (round.reach.start <= extent.reach.end) &
           (best_[node].index != kNone);
  }

  void descend(int64_t node, const Round& round) {
    if (node >= pool_.group_count) return rescore_group(int(node - pool_.group_count), round);
    if (is_affected(2 * node, round)) descend(2 * node, round);
    if (is_affected(2 * node + 1, round)) descend(2 * node + 1, round);
    play(node);
  }

  // Sweeps the pick's own group, then climbs to the root, entering each other branch that the pick can affect.
  void apply(Best<T> best, Span<T> span) {
    const Pick<T> pick = make_pick(args_, span);
    const bool hits_disjoint = pick.threshold < 0 && (args_.decay == Decay::kRemove || args_.decay == Decay::kZero);
    const Round round{pick, hits_disjoint ? Span<T>{-INFINITY, INFINITY} : pick.span, best.index,
                      pool_.groups[best.group].label};
    rescore_group(best.group, round);
    for (int64_t node = pool_.group_count + best.group; node > 1; node /= 2) {
      if (is_affected(node ^ 1, round)) descend(node ^ 1, round);
      play(node / 2);
    }
  }
};

template <typename T>
void compute(const NmsArgs<T>& args, int threads) {
  const double work = double(args.batch) * args.n * (4 + lesser(args.top_k, args.n));
  const int team = team_size(threads, work, kSpansPerThread, args.batch);
  const Scratch suppressors(team, [&](Arena& arena) { return Suppressor<T>(arena, args); });
  int64_t next_video = 0;
  const int64_t videos_per_turn = ceil_div(args.batch, 8 * team);  // ragged batches make equal shares unequal work
  in_team(team, [&](Member member) {
    Suppressor<T> suppressor = suppressors[member.rank];
    for (int64_t first; (first = __atomic_fetch_add(&next_video, videos_per_turn, __ATOMIC_RELAXED)) < args.batch;) {
      for (int64_t v = first; v < lesser(args.batch, first + videos_per_turn); ++v) suppressor.process(v);
    }
  });
}

}  // namespace

OPENVMR_EXPORT_KERNEL(NmsArgs)

}  // namespace openvmr::cpu
