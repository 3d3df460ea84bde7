// Positive-unlabeled selection in linear time. Scores become integer keys; a small sample brackets the k-th lowest; one
// pass keeps the keys inside the bracket; and bisection on the key's value finishes. The entries below that key, and
// the earliest of those equal to it, are the negatives.
#include "core/pu.h"

#include "cpu/masks.h"
#include "cpu/parallel.h"

namespace openvmr::cpu {
namespace {

constexpr int64_t kChunk = 1 << 12;  // the unit of threading and of summing, so that sums do not depend on the threads
constexpr double kEntriesPerThread = 1 << 15;
constexpr int64_t kSample = 256;

// Arrays of keys are padded to whole vectors with kExcludedKey, which is above every bound used here.
template <typename K>
int64_t count_at_most(const K* keys, int64_t n, K bound) {
  int64_t count = 0;
  for (int64_t i = 0; i < n; i += kLanes<K>) count += count_lanes(bitmask(load(keys + i) <= bound));
  return count;
}

template <typename K>
struct Bracket {
  K low, high;
};

// The `rank`-th lowest key, counted from 1, or the nearer end of the bracket if it lies outside.
template <typename K>
K bisect(const K* keys, int64_t n, int64_t rank, Bracket<K> within) {
  while (within.low < within.high) {
    const K middle = (within.low & within.high) + ((within.low ^ within.high) >> 1);
    const bool enough = count_at_most(keys, n, middle) >= rank;
    within = {enough ? within.low : middle + 1, enough ? middle : within.high};
  }
  return within.low;
}

// A bracket that holds the `rank`-th lowest key about 99 times in 100.
template <typename K>
Bracket<K> guess(const K* keys, int64_t n, int64_t rank, Bracket<K> within) {
  K sample[kSample];
  const int64_t stride = n / kSample;
  for (int64_t i = 0; i < kSample; ++i) sample[i] = keys[i * stride + ((i * 0x9e3779b9u & 0xffff) * stride >> 16)];
  const double share = double(rank) / n, expected = share * kSample;
  const double margin = 2.5 * __builtin_sqrt(expected * (1 - share)) + 2;
  return {expected <= margin ? within.low : bisect(sample, kSample, int64_t(expected - margin) + 1, within),
          bisect(sample, kSample, int64_t(expected + margin) + 1, within)};
}

template <typename K>
struct Cut {
  K key;
  int64_t ties;  // how many entries with this very key are taken
  bool takes_all_ties;
};

// `spares` are two arrays as long as `keys`, and a vector more.
template <typename K>
Cut<K> find_cut(const K* keys, int64_t n, int64_t rank, K excluded, K* const (&spares)[2]) {
  Bracket<K> within{-excluded, excluded - 1};
  for (int turn = 0; n > 4 * kSample && within.low < within.high; ++turn) {
    const Bracket<K> tried = guess(keys, n, rank, within);
    K* kept = spares[turn % 2];
    int64_t below = 0, inside = 0;
    for (int64_t i = 0; i < n; i += kLanes<K>) {
      const Vec<K> key = load(keys + i);
      const unsigned under = bitmask(key < tried.low), chosen = bitmask(key <= tried.high) & ~under;
      store_packed(kept + inside, key, chosen);
      below += count_lanes(under), inside += count_lanes(chosen);
    }
    if (rank <= below || rank > below + inside) {
      within = rank <= below ? Bracket<K>{within.low, tried.low - 1} : Bracket<K>{tried.high + 1, within.high};
      break;
    }
    store(kept + inside, broadcast(excluded));
    const bool shrank = 2 * inside <= n;
    keys = kept, n = inside, rank -= below, within = tried;
    if (!shrank) break;
  }
  const K key = bisect(keys, n, rank, within);
  return {key, rank - count_at_most(keys, n, K(key - 1)), count_at_most(keys, n, key) == rank};
}

// Just past the last entry that is taken among those equal to the cut's key.
template <typename K>
int64_t end_of_ties(const K* keys, Cut<K> cut) {
  for (int64_t i = 0;; i += kLanes<K>) {
    unsigned equal = bitmask(load(keys + i) == cut.key);
    if (count_lanes(equal) >= cut.ties) {
      while (--cut.ties) equal &= equal - 1;
      return i + __builtin_ctz(equal) + 1;
    }
    cut.ties -= count_lanes(equal);
  }
}

struct Tally {
  int64_t positives, unlabeled;
  double loss;
};

template <typename T>
struct Classes {
  Ints<T> positive, unlabeled;  // zero for no
};

template <typename T>
OPENVMR_INLINE Classes<T> load_classes(const PuArgs<T>& args, int64_t i, int64_t count) {
  const Ints<T> positive = load_flags<T>(args.positive + i, count);
  const Ints<T> valid = args.valid          ? load_flags<T>(args.valid + i, count)
                        : count < kLanes<T> ? counting_from<T>(0) < Int<T>(count)
                                            : broadcast(Int<T>(1));
  return {valid != 0 ? positive : 0, positive != 0 ? 0 : valid};
}

// Calls `body(i, count)` for each vector of a range; `count` is a constant for all but the last.
template <typename T, typename Body>
OPENVMR_INLINE void for_each_vector(Range range, Body body) {
  int64_t i = range.begin;
  for (; i + kLanes<T> <= range.end; i += kLanes<T>) body(i, std::integral_constant<int64_t, kLanes<T>>{});
  if (i < range.end) body(i, range.end - i);
}

template <typename T>
Tally make_keys(const PuArgs<T> args, Range range, Int<T>* keys) {
  Ints<T> positives{}, unlabeled{};
  int64_t all_valid = 0;
  for (; !args.valid && range.size() >= kLanes<T>; range.begin += kLanes<T>, all_valid += kLanes<T>) {
    const Ints<T> is_unlabeled = load_flags<T>(args.positive + range.begin, kLanes<T>) == 0;
    store(keys + range.begin, is_unlabeled ? order_key(load(args.scores + range.begin)) : Int<T>(kExcludedKey<T>));
    unlabeled -= is_unlabeled;
  }
  positives[0] = Int<T>(all_valid - lane_sum(unlabeled));
  for_each_vector<T>(range, [&](int64_t i, auto count) {
    const Classes<T> is = load_classes(args, i, count);
    store(keys + i, is.unlabeled != 0 ? order_key(load(args.scores + i, count)) : Int<T>(kExcludedKey<T>));
    positives = is.positive != 0 ? positives + 1 : positives;
    unlabeled = is.unlabeled != 0 ? unlabeled + 1 : unlabeled;
  });
  return {lane_sum(positives), lane_sum(unlabeled), 0};
}

template <typename T>
struct Selection {
  const Int<T>* keys;
  Int<T> cut;
  int64_t end_of_ties;

  // The least key that is not taken, in each lane from `i` on.
  Ints<T> bound(int64_t i) const {
    if (i + kLanes<T> <= end_of_ties || i >= end_of_ties) return broadcast(Int<T>(cut + (i < end_of_ties)));
    return cut - (counting_from<T>(0) < Int<T>(end_of_ties - i));
  }
};

template <typename T>
void write_mask(uint8_t* negatives, Range range, const Selection<T> taken) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  for (; sizeof(T) == 4 && range.size() >= 32; range.begin += 32) {  // narrowing beats a trip through a bitmask
    const auto at = [&](int v) {
      return (__m256i)(load(taken.keys + range.begin + 8 * v) < taken.bound(range.begin + 8 * v));
    };
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(at(0), at(1)), _mm256_packs_epi32(at(2), at(3)));
    const __m256i in_order = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((__m256i*)(negatives + range.begin), _mm256_abs_epi8(in_order));
  }
#endif
  for_each_vector<T>(range, [&](int64_t i, auto count) {
    store_flags<T>(negatives + i, bitmask(load(taken.keys + i) < taken.bound(i)), count);
  });
}

// Few entries take part, so they are first packed side by side. The place of a positive is kept inverted.
template <typename T>
double write_gradient(const PuArgs<T> args, Range range, const Selection<T> taken, ClassWeights<T> weights) {
  using V = Vec<T>;
  T values[kChunk + kLanes<T>];
  Int<T> places[kChunk + kLanes<T>];
  int64_t used = 0;
  for_each_vector<T>(range, [&](int64_t i, auto count) {
    const Ints<T> positive = load_classes(args, i, count).positive != 0;
    const unsigned chosen = bitmask(positive | (load(taken.keys + i) < taken.bound(i)));
    store_packed(values + used, load(args.scores + i, count), chosen);
    store_packed(places + used, counting_from<T>(i - range.begin) ^ positive, chosen);
    store(args.gradient + i, V{}, count);
    used += count_lanes(chosen);
  });
  V total{};
  for (int64_t i = 0; i < used; i += kLanes<T>) {
    const Ints<T> positive = load(places + i, used - i) < 0;
    const V logit = load(values + i, used - i);
    const V weight = positive ? broadcast(weights.positive) : broadcast(weights.negative);
    const Softplus<V> loss = softplus(positive ? -logit : logit);
    total += counting_from<T>(i) < Int<T>(used) ? weight * loss.value : V{};
    store(values + i, (positive ? -weight : weight) * loss.slope);
  }
  for (int64_t i = 0; i < used; ++i) args.gradient[range.begin + (places[i] < 0 ? ~places[i] : places[i])] = values[i];
  return lane_sum(total);
}

template <typename T>
void compute(const PuArgs<T>& args, int threads) {
  using K = Int<T>;
  struct Memory {
    K *keys, *spares[2];
    Tally* tallies;
  };
  const int64_t n = args.n, chunks = ceil_div(n, kChunk), padded = n + kLanes<T>;
  const Scratch scratch(1, [&](Arena& arena) {
    return Memory{arena.take<K>(padded), {arena.take<K>(padded), arena.take<K>(padded)}, arena.take<Tally>(chunks)};
  });
  const Memory memory = scratch[0];
  prefer_huge_pages(memory.keys, n);
  prefer_huge_pages(args.gradient, n);
  const auto for_each_chunk = [&](double cost, auto body) {
    in_team(team_size(threads, cost * n, kEntriesPerThread), [&](Member member) {
      const Range mine = member.share_of(chunks);
      for (int64_t c = mine.begin; c < mine.end; ++c) {
        body(Range{c * kChunk, lesser(n, (c + 1) * kChunk)}, memory.tallies[c]);
      }
    });
  };

  for_each_chunk(0.125, [&](Range range, Tally& tally) { tally = make_keys(args, range, memory.keys); });
  Tally total{};
  for (int64_t c = 0; c < chunks; ++c) {
    total.positives += memory.tallies[c].positives, total.unlabeled += memory.tallies[c].unlabeled;
  }
  const int64_t wanted = negatives_wanted(args.count, total.positives, total.unlabeled);
  Selection<T> taken{memory.keys, -kExcludedKey<T>, 0};
  if (wanted) {
    const Cut<K> cut = find_cut(memory.keys, n, wanted, K(kExcludedKey<T>), memory.spares);
    taken = {memory.keys, cut.key, cut.takes_all_ties ? padded : end_of_ties(memory.keys, cut)};
  }

  if (!args.loss) return for_each_chunk(0.125, [&](Range range, Tally&) { write_mask(args.negatives, range, taken); });
  const auto weights = class_weights<T>(args.reduction, total.positives, wanted);
  for_each_chunk(1, [&](Range range, Tally& tally) { tally.loss = write_gradient(args, range, taken, weights); });
  for (int64_t c = 0; c < chunks; ++c) total.loss += memory.tallies[c].loss;
  *args.loss = T(total.loss);
}

}  // namespace

OPENVMR_EXPORT_KERNEL(PuArgs)

}  // namespace openvmr::cpu
