// Prints the most float32 GFLOP/s that this processor's multiply-add units give.
//
// usage: bench_peak THREADS
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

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
constexpr int steps = 10'000'000;
constexpr int runs = 20;

void multiply_and_add() {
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

double seconds_on(int threads) {
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> running(threads);
    for (std::jthread& thread : running) thread = std::jthread(multiply_and_add);
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::stoi(arguments[1]) : 1;
  double best = seconds_on(threads);
  for (int run = 1; run < runs; ++run) best = std::min(best, seconds_on(threads));
  std::printf("%.1f\n", 2e-9 * lanes * chains * steps * threads / best);
}
