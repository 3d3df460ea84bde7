// Positive-unlabeled selection by radix select. Each pass counts one byte of the keys that match the bytes found so
// far, which gives the next byte of the k-th lowest key: the cutoff. A last pass takes the keys below the cutoff, and
// the first few that equal it, and computes the loss and its gradient.
//
// Up to 8,192 entries, one block does it all in one launch. Above that each block owns a run of entries and each pass
// is a launch. Blocks publish their own histograms, so nothing needs zeroing, and the last histograms also tell each
// block how many ties lie before it.
#include <type_traits>

#include "cuda/collectives.cuh"

namespace openvmr::cuda {
namespace {

constexpr int kDigitBits = 8;
constexpr int kThreads = 1 << kDigitBits;  // one for each digit
constexpr int64_t kMostForOneBlock = 8192, kLeastPerBlock = 2048;
constexpr int kMostBlocks = kThreads;  // so that a block can sum over blocks with one value in each thread
constexpr int kLoadsInFlight = 4;

template <typename T>
using Key = std::make_unsigned_t<Bits<T>>;
template <typename T>
constexpr int kPasses = 8 * sizeof(T) / kDigitBits;

struct Histogram {
  unsigned of_digit[kThreads];
  unsigned positives;
};

struct Search {
  uint64_t prefix;    // the digits of the cutoff that are known
  int64_t remaining;  // how many to take of the keys that start with them
  int64_t positives, negatives;

  __device__ int last_digit() const { return int(prefix % kThreads); }
};

template <typename T>
struct Entry {
  T score;
  bool positive, unlabeled;

  __device__ Key<T> key() const { return Key<T>(order_key(score)) ^ (Key<T>{1} << (8 * sizeof(T) - 1)); }
};

struct Range {
  int64_t begin, end;
};

// Every thread makes the same number of visits, in order of index. Past the end an entry is neither kind.
template <typename T, typename Visit>
__device__ __forceinline__ void for_each_entry(const PuArgs<T>& args, Range range, Visit visit) {
  for (int64_t base = range.begin; base < range.end; base += kLoadsInFlight * kThreads) {
    Entry<T> entries[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int64_t wanted = base + i * kThreads + threadIdx.x, index = lesser(wanted, range.end - 1);
      const bool positive = args.positive[index], valid = (!args.valid || args.valid[index]) && index == wanted;
      entries[i] = {args.scores[index], valid && positive, valid && !positive};
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) visit(base + i * kThreads + threadIdx.x, entries[i]);
  }
}

template <typename T>
__device__ void count_digits(const PuArgs<T>& args, Range range, int pass, Key<T> prefix, Histogram& shared) {
  shared.of_digit[threadIdx.x] = 0;
  if (threadIdx.x == 0) shared.positives = 0;
  __syncthreads();
  const int shift = (kPasses<T> - 1 - pass) * kDigitBits;
  unsigned positives = 0;
  for_each_entry(args, range, [&](int64_t, Entry<T> entry) {
    const Key<T> head = entry.key() >> shift;
    if (entry.unlabeled && head / kThreads == prefix) atomicAdd(&shared.of_digit[head % kThreads], 1u);
    positives += entry.positive;
  });
  if (pass == 0 && positives > 0) atomicAdd(&shared.positives, positives);
  __syncthreads();
}

// Finds the next digit. `count` is that of this thread's digit, and `positives` is read in the first pass only.
template <typename T>
__device__ Search narrow(const PuArgs<T>& args, int pass, Search search, int64_t count, int64_t positives) {
  __shared__ Search found;
  const Scan<int64_t> scan = block_scan(count);
  if (pass == 0) {
    const int64_t negatives = negatives_wanted(args.count, positives, scan.total);
    search = {0, negatives, positives, negatives};
  }
  // Exactly one thread passes. When nothing is wanted it is the first, and the cutoff comes out below every key.
  if ((scan.before < search.remaining || threadIdx.x == 0) && search.remaining <= scan.before + count) {
    search.prefix = search.prefix * kThreads + threadIdx.x;
    search.remaining -= scan.before;
    found = search;
  }
  __syncthreads();
  return found;
}

// `ties` entries of the range equal the cutoff, and the first `allowance` are taken. Returns the range's loss.
template <typename T>
__device__ T take_entries(const PuArgs<T>& args, Range range, const Search& search, int64_t ties, int64_t allowance) {
  const ClassWeights<T> weights = class_weights<T>(args.reduction, search.positives, search.negatives);
  T loss = 0;
  for_each_entry(args, range, [&](int64_t index, Entry<T> entry) {
    const bool tied = entry.unlabeled && entry.key() == search.prefix;
    bool allowed = allowance > 0;
    if (allowed && allowance < ties) {  // the whole block agrees on this, and it is rare
      const Scan<int> scan = block_scan(int(tied));
      allowed = scan.before < allowance;
      allowance -= scan.total;
      ties -= scan.total;
    }
    if (index >= range.end) return;
    const bool negative = tied ? allowed : entry.unlabeled && entry.key() < search.prefix;
    if (!args.loss) {
      args.negatives[index] = negative;
    } else if (negative || entry.positive) {
      const Softplus<T> term = softplus(negative ? entry.score : -entry.score);
      loss += term.value * (negative ? weights.negative : weights.positive);
      args.gradient[index] = term.slope * (negative ? weights.negative : -weights.positive);
    } else {
      args.gradient[index] = 0;
    }
  });
  return args.loss ? block_reduce(loss, Sum{}) : T(0);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) one_block_kernel(PuArgs<T> args) {
  __shared__ Histogram histogram;
  const Range range{0, args.n};
  Search search{};
  for (int pass = 0; pass < kPasses<T>; ++pass) {
    count_digits(args, range, pass, search.prefix, histogram);
    search = narrow(args, pass, search, histogram.of_digit[threadIdx.x], histogram.positives);
  }
  const T loss = take_entries(args, range, search, histogram.of_digit[search.last_digit()], search.remaining);
  if (args.loss && threadIdx.x == 0) *args.loss = loss;
}

// What one launch leaves for the next.
struct Handover {
  Histogram* histograms;  // one for each block
  Search* search;         // as it stood when they were counted
};

// Each block reads all the histograms of `pass`, and comes to the same digit.
template <typename T>
__device__ Search resume(const PuArgs<T>& args, int pass, Handover handover) {
  int64_t count = 0, positives = 0;
#pragma unroll 16
  for (unsigned block = 0; block < gridDim.x; ++block) count += handover.histograms[block].of_digit[threadIdx.x];
  if (pass == 0) {
    if (threadIdx.x < gridDim.x) positives = handover.histograms[threadIdx.x].positives;
    positives = block_reduce(positives, Sum{});
  }
  return narrow(args, pass, *handover.search, count, positives);
}

__device__ Range own_range(int64_t n, int64_t per_block) {
  return {blockIdx.x * per_block, lesser((blockIdx.x + 1) * per_block, n)};
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    count_kernel(PuArgs<T> args, int64_t per_block, int pass, Handover before, Handover after) {
  __shared__ Histogram histogram;
  const Search search = pass == 0 ? Search{} : resume(args, pass - 1, before);
  count_digits(args, own_range(args.n, per_block), pass, search.prefix, histogram);
  after.histograms[blockIdx.x].of_digit[threadIdx.x] = histogram.of_digit[threadIdx.x];
  if (threadIdx.x == 0) after.histograms[blockIdx.x].positives = histogram.positives;
  if (grid_thread() == 0) *after.search = search;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) take_kernel(PuArgs<T> args, int64_t per_block, Handover before, T* losses) {
  const Search search = resume(args, kPasses<T> - 1, before);
  const auto ties_in = [&](unsigned block) { return int64_t(before.histograms[block].of_digit[search.last_digit()]); };
  const int64_t earlier = block_reduce(threadIdx.x < blockIdx.x ? ties_in(threadIdx.x) : int64_t{0}, Sum{});
  const T loss =
      take_entries(args, own_range(args.n, per_block), search, ties_in(blockIdx.x), search.remaining - earlier);
  if (threadIdx.x == 0) losses[blockIdx.x] = loss;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) add_losses_kernel(T* losses, int count, T* total) {
  const T sum = block_reduce(int(threadIdx.x) < count ? losses[threadIdx.x] : T(0), Sum{});
  if (threadIdx.x == 0) *total = sum;
}

}  // namespace

template <typename T>
static void enqueue(const PuArgs<T>& args, Queue& queue) {
  if (args.n <= kMostForOneBlock) return queue.launch(one_block_kernel<T>, 1, kThreads, args);
  const int64_t per_block = round_up(ceil_div(args.n, kMostBlocks), kLeastPerBlock);
  const int blocks = int(ceil_div(args.n, per_block));
  Handover handovers[2];
  for (Handover& handover : handovers) handover = {queue.take<Histogram>(blocks), queue.take<Search>(1)};
  T* losses = queue.take<T>(blocks);

  for (int pass = 0; pass < kPasses<T>; ++pass) {
    queue.launch(count_kernel<T>, blocks, kThreads, args, per_block, pass, handovers[pass % 2],
                 handovers[1 - pass % 2]);
  }
  queue.launch(take_kernel<T>, blocks, kThreads, args, per_block, handovers[kPasses<T> % 2], losses);
  if (args.loss) queue.launch(add_losses_kernel<T>, 1, kThreads, losses, blocks, args.loss);
}

OPENVMR_INSTANTIATE(PuArgs);

}  // namespace openvmr::cuda
