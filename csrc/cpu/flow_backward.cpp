// The gradient of the coupling flow, layer by layer from the trace. The team shares each step: by rows where rows are
// independent, and by columns of the weights where the batch is summed, so that no sum depends on the number of
// threads.
#include "cpu/flow_layout.h"

namespace openvmr::cpu {
namespace {

constexpr int64_t kBlockRows = 256;  // one block's gradients stay in cache between the products that use them

template <typename T>
struct Gradients {
  Matrix<T> links[2], both, hidden;  // `both` is shift, then raw
};

// The sums over the batch for one linear map: of `grad` into `bias`, and of input x grad into `weight`.
template <typename T>
struct LinearGradient {
  Matrix<const T> input, grad;
  Matrix<T> weight;
  T* bias;
  int64_t inputs, outputs;

  void accumulate(int64_t rows, bool first_block, Member member, T* panel) const {
    const Range columns = member.share_of(outputs, kTileColumns<T>);
    const T one = 1;
    multiply<T>({input.transposed(), grad, first_block ? Matrix<T>{} : weight, weight, inputs, rows, outputs}, columns,
                panel);
    multiply<T>({{&one, 0, 0}, grad, {first_block ? nullptr : bias, 0}, {bias, 0}, 1, rows, outputs}, columns, panel);
  }
};

template <typename T>
void backward_block(const FlowBackwardArgs<T>& args, Range block, const Gradients<T>& grads, Member member, T* panel) {
  const FlowShape shape = args.shape;
  const bool inverse = args.inverse;
  const int64_t rows = block.size(), half = half_of(shape), units = shape.hidden;
  const Range my_rows = member.share_of(rows), my_units = member.share_of(units, kTileColumns<T>);
  const auto traced = [&](const T* stack, int64_t index, int64_t width) {
    return slice(stack, index, shape.batch, width).from(block.begin, 0);
  };

  for (int64_t i = 0; i < 2; ++i) {
    copy_rows(grads.links[i], part_of(args.grad_output, shape, block, i), my_rows, link_width(shape, i), half);
  }
  for (int64_t s = shape.layers - 1; s >= 0; --s) {
    const int64_t layer = Step(shape, inverse, s).layer;
    const int64_t width = link_width(shape, layer), inputs = link_width(shape, layer + 1);
    const Matrix<T> moved = grads.links[layer % 2], condition = grads.links[1 - layer % 2];
    const auto lower = traced(trace_of(args).chain, layer, half),
               log_scales = traced(trace_of(args).log_scales, layer, half);
    const auto hidden = traced(trace_of(args).hidden, layer, units);

    for (int64_t r = my_rows.begin; r < my_rows.end; ++r) {
      const Vec<T> grad_log_det = broadcast(args.grad_log_det[block.begin + r]);
      for (int64_t j = 0; j < width; j += kLanes<T>) {
        const int64_t count = width - j;
        const auto grad = couple_backward(inverse, load(lower.at(r, j), count), load(log_scales.at(r, j), count),
                                          load(moved.at(r, j), count), grad_log_det);
        store(moved.at(r, j), grad.source, count);
        store(grads.both.at(r, j), grad.shift, count), store(grads.both.at(r, half + j), grad.raw, count);
      }
      if (width < half) *grads.both.at(r, width) = *grads.both.at(r, half + width) = 0;
    }
    member.wait_for_team();

    const auto w1 = slice(args.weights.w1, layer, half, units), w2 = slice(args.weights.w2, layer, units, 2 * half);
    multiply<T>({grads.both, w2.transposed(), {}, grads.hidden, rows, 2 * half, units}, my_units, panel);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t j = my_units.begin; j < my_units.end; j += kLanes<T>) {
        const Vec<T> grad = load(grads.hidden.at(r, j), units - j);
        store(grads.hidden.at(r, j), load(hidden.at(r, j), units - j) <= 0 ? Vec<T>{} : grad, units - j);
      }
    }
    const FlowWeights<T> to = args.grad_weights;
    const LinearGradient<T> first{traced(trace_of(args).chain, layer + 1, half),
                                  grads.hidden,
                                  slice(to.w1, layer, half, units),
                                  to.b1 + layer * units,
                                  half,
                                  units};
    const LinearGradient<T> second{hidden, grads.both, slice(to.w2, layer, units, 2 * half), to.b2 + layer * 2 * half,
                                   units,  2 * half};
    first.accumulate(rows, block.begin == 0, member, panel);
    second.accumulate(rows, block.begin == 0, member, panel);
    member.wait_for_team();

    multiply<T>({grads.hidden, w1.transposed(), condition, condition, rows, units, inputs},
                member.share_of(inputs, kTileColumns<T>), panel);
    member.wait_for_team();
  }
  for (int64_t i = 0; i < 2; ++i) {
    const int64_t width = link_width(shape, i);
    copy_rows(part_of(args.grad_input, shape, block, i), grads.links[i], my_rows, width, width);
  }
  member.wait_for_team();
}

template <typename T>
void compute(const FlowBackwardArgs<T>& args, int threads) {
  const FlowShape shape = args.shape;
  const int64_t half = half_of(shape), blocks = greater<int64_t>(1, ceil_div(shape.batch, kBlockRows));
  const int team = team_size(useful_threads(shape, threads), greater(shape.hidden, 2 * half), kTileColumns<T>);
  prefer_huge_pages(args.grad_input, shape.batch * shape.dim);
  prefer_huge_pages(args.grad_weights.w1, shape.layers * half * shape.hidden);
  prefer_huge_pages(args.grad_weights.w2, shape.layers * shape.hidden * 2 * half);
  const auto panels = make_panels<T>(team);
  const Scratch grads(1, [&](Arena& arena) {
    const auto take = [&](int64_t width) { return take_matrix<T>(arena, ceil_div(shape.batch, blocks), width); };
    return Gradients<T>{{take(half), take(half)}, take(2 * half), take(shape.hidden)};
  });
  in_team(team, [&](Member member) {
    for (int64_t block = 0; block < blocks; ++block) {
      backward_block(args, share(shape.batch, block, blocks), grads[0], member, panels[member.rank]);
    }
  });
}

}  // namespace

OPENVMR_EXPORT_KERNEL(FlowBackwardArgs)

}  // namespace openvmr::cpu
