// The coupling flow, both ways. A large batch is cut into blocks of rows, and one thread takes each block through
// all the layers while it is in cache. A small batch is bound by reading the weights, so there the threads divide the
// columns instead, and each reads only its own part of them.
#include "cpu/flow_layout.h"

namespace openvmr::cpu {
namespace {

constexpr int64_t kBlockRows = 24 * kTileRows;
constexpr int64_t kRowsPerThread = 4 * kTileRows;

// How a batch is divided: among `teams` independent teams of `members` threads each. One of the two is 1.
struct Division {
  int teams, members;
  int64_t blocks, block_rows;

  Division(FlowShape shape, int threads, int64_t tile_columns) {
    const int useful = useful_threads(shape, threads);
    const int by_rows = team_size(useful, shape.batch, kRowsPerThread);
    const int by_columns = team_size(useful, lesser(shape.hidden, half_of(shape)), tile_columns);
    teams = by_rows >= by_columns ? by_rows : 1, members = by_rows >= by_columns ? 1 : by_columns;
    blocks = round_up(ceil_div(shape.batch, kBlockRows), teams);
    block_rows = ceil_div(shape.batch, blocks);
  }

  // Calls `body(rows, team, member, thread)` for each block of rows.
  template <typename Body>
  void for_each_block(int64_t batch, Body body) const {
    in_team(teams * members, [&](Member thread) {
      const Range mine = members > 1 ? Range{0, blocks} : thread.share_of(blocks);
      for (int64_t block = mine.begin; block < mine.end; ++block) {
        body(share(batch, block, blocks), members > 1 ? 0 : thread.rank, members > 1 ? thread : kAlone, thread.rank);
      }
    });
  }
};

template <typename T>
struct ForwardMemory {
  Matrix<T> links[2], hidden, shift, raw, log_scale_sums;
};

template <typename T>
void forward_block(const FlowArgs<T>& args, Range block, const ForwardMemory<T>& memory, Member member, T* panel) {
  const FlowShape shape = args.shape;
  const FlowTrace<T> trace = trace_of(args);
  const bool inverse = args.inverse;
  const int64_t rows = block.size(), half = half_of(shape), units = shape.hidden;
  const Range my_rows = member.share_of(rows);
  const auto traced = [&](T* stack, int64_t index, int64_t width) {
    return slice(stack, index, shape.batch, width).from(block.begin, 0);
  };
  const auto link = [&](int64_t i) { return trace.chain ? traced(trace.chain, i, half) : memory.links[i % 2]; };

  const int64_t first = inverse ? shape.layers : 0, last = shape.layers - first;
  for (int64_t i = first; i < first + 2; ++i)
    copy_rows(link(i), part_of(args.input, shape, block, i), my_rows, link_width(shape, i), half);
  for (int64_t r = my_rows.begin; r < my_rows.end; ++r) {
    memset(memory.log_scale_sums.at(r, 0), 0, round_up(half, kLanes<T>) * sizeof(T));
  }
  member.wait_for_team();

  for (int64_t s = 0; s < shape.layers; ++s) {
    const Step step(shape, inverse, s);
    const int64_t layer = step.layer, width = link_width(shape, layer);
    const Matrix<T> hidden = trace.hidden ? traced(trace.hidden, layer, units) : memory.hidden;
    multiply<T>({link(layer + 1),
                 slice(args.weights.w1, layer, half, units),
                 {args.weights.b1 + layer * units, 0},
                 hidden,
                 rows,
                 link_width(shape, layer + 1),
                 units,
                 true},
                member.share_of(units, kTileColumns<T>), panel);
    member.wait_for_team();

    // Alone, a thread reads whole rows of w2 in one product; in a team it needs the shift and scale of its own
    // features.
    const Product<T> second{hidden,
                            slice(args.weights.w2, layer, units, 2 * half),
                            {args.weights.b2 + layer * 2 * half, 0},
                            memory.shift,
                            rows,
                            units,
                            2 * half};
    const Range features = member.share_of(half, kTileColumns<T>);
    multiply(second, member.size > 1 ? features : Range{0, 2 * half}, panel);
    if (member.size > 1) multiply(second, {half + features.begin, half + features.end}, panel);

    const Matrix<T> source = link(step.source), result = link(step.result);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t j = features.begin; j < features.end; j += kLanes<T>) {
        const int64_t count = width - j;  // a missing feature is read as zeros, and stays zero
        const Vec<T> log_scale = bounded(load(memory.raw.at(r, j), count));
        const Vec<T> moved =
            couple(inverse, load(source.at(r, j), count), load(memory.shift.at(r, j), count), log_scale);
        store(result.at(r, j), moved, half - j);
        store(memory.log_scale_sums.at(r, j), load(memory.log_scale_sums.at(r, j)) + log_scale);
        if (trace.log_scales) store(traced(trace.log_scales, layer, half).at(r, j), log_scale, half - j);
      }
    }
    member.wait_for_team();
  }

  for (int64_t i = last; i < last + 2; ++i) {
    copy_rows(part_of(args.output, shape, block, i), link(i), my_rows, link_width(shape, i), link_width(shape, i));
  }
  for (int64_t r = my_rows.begin; r < my_rows.end; ++r) {
    Vec<T> sum{};
    for (int64_t j = 0; j < half; j += kLanes<T>) sum += load(memory.log_scale_sums.at(r, j));
    args.log_det[block.begin + r] = lane_sum(inverse ? -sum : sum);
  }
  member.wait_for_team();
}

template <typename T>
void compute(const FlowArgs<T>& args, int threads) {
  const FlowShape shape = args.shape;
  if (shape.batch == 0) return;
  prefer_huge_pages(args.output, shape.batch * shape.dim);
  prefer_huge_pages(args.trace, shape.batch * ((2 * shape.layers + 2) * half_of(shape) + shape.layers * shape.hidden));
  const Division division(shape, threads, kTileColumns<T>);
  const auto panels = make_panels<T>(division.teams * division.members);
  const Scratch memory(division.teams, [&](Arena& arena) {
    const int64_t half = half_of(shape);
    const auto take = [&](int64_t width) { return take_matrix<T>(arena, division.block_rows, width); };
    const Matrix<T> both = take(2 * half);
    return ForwardMemory<T>{{take(half), take(half)}, take(shape.hidden), both, both.from(0, half), take(half)};
  });
  division.for_each_block(shape.batch, [&](Range block, int team, Member member, int thread) {
    forward_block(args, block, memory[team], member, panels[thread]);
  });
}

}  // namespace

OPENVMR_EXPORT_KERNEL(FlowArgs)

}  // namespace openvmr::cpu
