// Independent multiply-adds on the widest vectors that this CPU has, with nothing else in the loop.
#if defined(__AVX512F__)
typedef float Vec __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float Vec __attribute__((vector_size(32)));
#else
typedef float Vec __attribute__((vector_size(16)));
#endif

volatile float sink;

// Returns the floating-point operations done.
extern "C" double multiply_add(long rounds, float factor) {
  constexpr int kChains = 14;
  Vec sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = Vec{} + float(i);
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 14
    for (Vec& sum : sums) sum = sum * factor + factor;
  }
  for (const Vec& sum : sums) {
    for (unsigned lane = 0; lane < sizeof(Vec) / sizeof(float); ++lane) sink = sum[lane];
  }
  return 2.0 * rounds * kChains * sizeof(Vec) / sizeof(float);
}
