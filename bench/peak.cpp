// A step that does nothing but multiply and add, for bench/speed to time in turns with the products.
#include <array>

namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector __attribute__((vector_size(lanes * sizeof(float)))) = float;

/// More independent sums than two units have in flight, and fewer than there are registers.
constexpr int chains = 12;
/// About as long as a step of products.
constexpr int steps = 4'000'000;

void run_chains() {
  volatile float unknown = 0.5F;
  const Vector factor = Vector{} + unknown;
  std::array<Vector, chains> sums;
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < lanes; ++lane) unknown = sum[lane];
  }
}

}  // namespace

/// Returns the float32 operations that it did. OpenMP's threads are PyTorch's, which would spin beside any others.
extern "C" double multiply_and_add(int threads) {
#pragma omp parallel num_threads(threads)
  run_chains();
  return 2.0 * lanes * chains * steps * threads;
}
