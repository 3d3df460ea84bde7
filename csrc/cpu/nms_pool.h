// The live spans of one video, stored by field and divided into groups. A group holds spans of one label. Large groups
// can be split by length and time, after which a pick needs to visit only the few groups that it overlaps.
#pragma once

#include "core/nms.h"
#include "cpu/masks.h"
#include "cpu/parallel.h"

namespace openvmr::cpu {
namespace {

constexpr int kSplitSize = 128;  // spans in each part of a split group

template <typename T>
struct Columns {
  T *start, *end, *score;
  Int<T>* index;

  static Columns take(Arena& arena, int64_t size) {
    return {arena.take<T>(size), arena.take<T>(size), arena.take<T>(size), arena.take<Int<T>>(size)};
  }

  void copy(int64_t to, const Columns& source, int64_t from) const {
    start[to] = source.start[from], end[to] = source.end[from];
    score[to] = source.score[from], index[to] = source.index[from];
  }
};

// It starts on a vector boundary, and dead spans fill its last vector.
struct Group {
  int64_t begin;
  int32_t size, label;
};

template <typename T>
class Pool {
 public:
  Columns<T> spans;
  Group* groups;
  int group_count = 0;

  // `labelled` and `splittable` say which of `divide_by_label` and `split` may be called.
  Pool(Arena& arena, int64_t n, bool labelled, bool splittable) {
    const int64_t capacity = labelled ? (n + 1) * kLanes<T> : n + 2 * kLanes<T>;  // mostly never touched
    spans = Columns<T>::take(arena, capacity);
    spare_ = Columns<T>::take(arena, labelled || splittable ? capacity : 0);
    groups = arena.take<Group>(most_groups(n, labelled, splittable));
    spare_groups_ = arena.take<Group>(splittable ? most_groups(n, labelled, splittable) : 0);
    order_ = arena.take<uint64_t>(labelled || splittable ? 2 * n : 0);
    slots_ = arena.take<Slot>(labelled ? 4 * n + kFirstSlots : 0);
  }

  static int64_t most_groups(int64_t n, bool labelled, bool splittable) {
    return 1 + (labelled ? n : splittable ? n / kSplitSize : 0);
  }

  // Makes one group of a video's spans, and returns how many were malformed.
  int64_t fill(const NmsArgs<T>& args, int64_t video) {
    const int64_t n = args.n;
    const T *times = args.spans + 2 * video * n, *scores = args.scores + video * n, min_score = args.min_score;
    const uint8_t* valid = args.valid ? args.valid + video * n : nullptr;
    const Columns<T> to = spans;
    Ints<T> malformed{};
    for (int64_t i = 0; i < n; i += kLanes<T>) {
      const auto span = load_spans(times + 2 * i, n - i);
      const Ints<T> index = counting_from<T>(i);
      const Ints<T> wanted = valid ? load_flags<T>(valid + i, n - i) : greater(Int<T>(n) - index, Ints<T>{});
      const Vec<T> score = checked_score(span, load(scores + i, n - i));
      malformed = (wanted != 0 ? score : Vec<T>{}) != (wanted != 0 ? score : Vec<T>{}) ? malformed + 1 : malformed;
      store(to.start + i, span.start), store(to.end + i, span.end), store(to.index + i, index);
      store(to.score + i, wanted != 0 ? live_score(score, min_score) : broadcast(T(NAN)));
    }
    groups[0] = {0, int32_t(n), 0};
    group_count = 1;
    return lane_sum(malformed);
  }

  // Like `fill`, but only with the spans whose scores reach a bar, and only if that is a small part of them. The scores
  // are dealt into at least `hands` hands, and the bar is the lowest of the hands' highest.
  bool fill_with_best(const NmsArgs<T>& args, int64_t video, int64_t hands) {
    const int64_t n = args.n, whole = n / kLanes<T> * kLanes<T>, step = round_up(hands, kLanes<T>);
    const T *times = args.spans + 2 * video * n, *scores = args.scores + video * n;
    Vec<T> lowest = broadcast(T(INFINITY));
    for (int64_t first = 0; first < step; first += kLanes<T>) {
      Vec<T> highest = broadcast(T(-INFINITY));
      for (int64_t i = first; i < whole; i += step) highest = greater(load(scores + i), highest);
      lowest = lesser(highest, lowest);
    }
    const T bar = greater(lane_min(lowest), args.min_score);
    const Columns<T> to = spans;
    int64_t size = 0;
    Ints<T> index = counting_from<T>(0);
    for (int64_t i = 0; i < whole; i += kLanes<T>, index += kLanes<T>) {
      const unsigned chosen = bitmask(load(scores + i) >= bar);
      store_packed(to.index + size, index, chosen);
      size += count_lanes(chosen);
    }
    for (int64_t i = whole; i < n; ++i) to.index[size] = Int<T>(i), size += scores[i] >= bar;
    if (3 * size > n) return false;

    const int64_t last = size / kLanes<T> * kLanes<T>;
    store(to.start + last, Vec<T>{}), store(to.end + last, Vec<T>{}), store(to.score + last, broadcast(T(NAN)));
    for (int64_t i = 0; i < size; ++i) {
      const int64_t from = to.index[i];
      to.start[i] = times[2 * from], to.end[i] = times[2 * from + 1], to.score[i] = scores[from];
    }
    for (int64_t i = 0; args.valid && i < size; ++i) {
      to.score[i] = args.valid[video * n + to.index[i]] ? to.score[i] : T(NAN);
    }
    for (int64_t i = 0; i < size; i += kLanes<T>) {
      store(to.score + i, checked_score(Span<Vec<T>>{load(to.start + i), load(to.end + i)}, load(to.score + i)));
    }
    groups[0] = {0, int32_t(size), 0};
    group_count = 1;
    return true;
  }

  // Drops a group's dead spans.
  void compact(Group& group) const {
    const Columns<T> at = spans;
    int64_t to = group.begin;
    for (int64_t i = group.begin, end = i + group.size; i < end; i += kLanes<T>) {
      const Vec<T> score = load(at.score + i);
      const unsigned live = bitmask(score == score);
      store_packed(at.start + to, load(at.start + i), live), store_packed(at.end + to, load(at.end + i), live);
      store_packed(at.index + to, load(at.index + i), live), store_packed(at.score + to, score, live);
      to += count_lanes(live);
    }
    group.size = int32_t(to - group.begin);
    pad(group);
  }

  // Turns the one group that `fill` made into a group per label, by a counting sort.
  void divide_by_label(const int64_t* labels) {
    compact(groups[0]);
    const int size = groups[0].size;
    group_count = 0;
    reset_slots(kFirstSlots, nullptr);
    for (int i = 0; i < size; ++i) {
      const uint64_t group = group_of(labels, spans.index[i]);
      order_[i] = group << 32 | groups[group].size++;
    }
    swap_columns();
    for (int64_t g = 0, begin = 0; g < group_count; begin += round_up(groups[g++].size, kLanes<T>)) {
      groups[g].begin = begin;
      blank_last_vector(groups[g]);
    }
    for (int i = 0; i < size; ++i) spans.copy(groups[order_[i] >> 32].begin + uint32_t(order_[i]), spare_, i);
  }

  // Sorts each group by length class, then start, and cuts it into parts.
  void split() {
    for (int g = 0; g < group_count; ++g) compact(spare_groups_[g] = groups[g]);
    swap_columns();
    const int old_count = group_count;
    int64_t begin = 0;
    group_count = 0;
    for (int g = 0; g < old_count; ++g) {
      const Group whole = spare_groups_[g];
      const uint64_t* order = sorted_order(whole);
      for (int first = 0; first < whole.size; first += kSplitSize) {
        const Group part = groups[group_count++] = {begin, lesser(kSplitSize, whole.size - first), whole.label};
        blank_last_vector(part);
        for (int i = 0; i < part.size; ++i) spans.copy(begin + i, spare_, whole.begin + uint32_t(order[first + i]));
        begin += round_up(part.size, kLanes<T>);
      }
    }
  }

 private:
  struct Slot {
    int64_t label, group;  // a group of -1 marks a free slot
  };
  static constexpr int64_t kFirstSlots = 256;

  Columns<T> spare_;
  Group* spare_groups_;
  uint64_t* order_;
  Slot* slots_;  // a hash table from label to group, at most half full
  int64_t slot_count_ = 0;

  void swap_columns() {
    const Columns<T> old = spans;
    spans = spare_, spare_ = old;
  }

  void pad(Group group) const {
    const int64_t last = group.begin + group.size / kLanes<T> * kLanes<T>, used = group.size % kLanes<T>;
    if (used) store(spans.score + last, counting_from<T>(0) < Int<T>(used) ? load(spans.score + last) : T(NAN));
  }

  void blank_last_vector(Group group) const {
    const int64_t last = group.begin + (group.size - 1) / kLanes<T> * kLanes<T>;
    store(spans.start + last, Vec<T>{}), store(spans.end + last, Vec<T>{});
    store(spans.score + last, broadcast(T(NAN))), store(spans.index + last, Ints<T>{});
  }

  Slot& slot_of(int64_t label) const {
    uint64_t at = (uint64_t(label) * 0x9e3779b97f4a7c15ull) >> (__builtin_clzll(slot_count_) + 1);
    while (slots_[at].group >= 0 && slots_[at].label != label) at = (at + 1) & (slot_count_ - 1);
    return slots_[at];
  }

  // While the labels are being counted, a group's `begin` is the index of its first span.
  void reset_slots(int64_t count, const int64_t* labels) {
    memset(slots_, -1, (slot_count_ = count) * sizeof(Slot));
    for (int g = 0; g < group_count; ++g) slot_of(labels[groups[g].begin]) = {labels[groups[g].begin], g};
  }

  int64_t group_of(const int64_t* labels, int64_t index) {
    Slot& slot = slot_of(labels[index]);
    if (slot.group >= 0) return slot.group;
    slot = {labels[index], group_count};
    groups[group_count] = {index, 0, group_count};
    if (2 * ++group_count > slot_count_) reset_slots(2 * slot_count_, labels);
    return group_count - 1;
  }

  // The places in a group of `spare_`, in the low halves of the result. Only speed depends on the order, so a coarse
  // key and a radix sort will do: 7 bits for the length's power of four, then 25 for the time since the earliest start.
  const uint64_t* sorted_order(Group group) const {
    const T *start = spare_.start + group.begin, *end = spare_.end + group.begin;
    uint64_t *from = order_, *to = order_ + group.size;
    T earliest = INFINITY;
    for (int i = 0; i < group.size; ++i) earliest = lesser(earliest, start[i]);
    for (int i = 0; i < group.size; ++i) {
      const uint64_t length_class = bit_cast<uint32_t>(float(end[i] - start[i])) >> 24 & 127;
      const uint64_t time = bit_cast<uint32_t>(float(start[i] - earliest)) << 1 >> 7;
      from[i] = (length_class << 25 | time) << 32 | i;
    }
    for (int shift = 32; shift < 64 && group.size > kSplitSize; shift += 8) {
      int32_t next[257] = {};
      for (int i = 0; i < group.size; ++i) ++next[(from[i] >> shift & 255) + 1];
      for (int digit = 1; digit < 256; ++digit) next[digit] += next[digit - 1];
      for (int i = 0; i < group.size; ++i) to[next[from[i] >> shift & 255]++] = from[i];
      uint64_t* const sorted = to;
      to = from, from = sorted;
    }
    return from;
  }
};

}  // namespace
}  // namespace openvmr::cpu
