// The one thing that an op cannot avoid, with nothing else in the loop, on the widest vectors that the flags allow.
#if defined(__AVX512F__)
typedef float Vec __attribute__((vector_size(64), aligned(4)));
#elif defined(__AVX__)
typedef float Vec __attribute__((vector_size(32), aligned(4)));
#else
typedef float Vec __attribute__((vector_size(16), aligned(4)));
#endif
constexpr long kLanes = sizeof(Vec) / sizeof(float);

volatile Vec sink;

// Does this many floating-point operations, as independent multiply-adds.
extern "C" void multiply_add(long operations) {
  constexpr int kChains = 14;
  const Vec factor = sink + 0.5f;
  Vec sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = Vec{} + float(i);
  for (long round = operations / (2 * kChains * kLanes); round > 0; --round) {
#pragma GCC unroll 14
    for (Vec& sum : sums) sum = sum * factor + factor;
  }
  for (const Vec& sum : sums) sink = sum;
  sink = Vec{};
}

// Reads each float once, in four streams.
extern "C" void read_all(const Vec* values, long count) {
  const long part = count / kLanes / 4;
  Vec sums[4] = {};
  for (long i = 0; i < part; ++i) {
#pragma GCC unroll 4
    for (int stream = 0; stream < 4; ++stream) sums[stream] += values[stream * part + i];
  }
  sink = (sums[0] + sums[1] + sums[2] + sums[3]) * 0;
}

// Writes a quotient to each float.
extern "C" void divide_into(Vec* values, long count) {
  Vec divisor = sink + 3;
  for (long i = 0; i < count / kLanes; ++i) {
    asm volatile("" : "+m"(divisor));
    values[i] = 7 / divisor;
  }
}
