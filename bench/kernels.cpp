// Times generated kernels on one thread, beside a copy of as many bytes, and times their compilation.
//
// usage: bench_kernels [--assembly] [--target NAME] [PART OF A KERNEL'S NAME]
#include <fmt/format.h>

#include <array>
#include <cstring>
#include <ctime>
#include <deque>
#include <functional>

#include "harness/runner.hpp"
#include "harness/sketch.hpp"
#include "kernels/cpu/backend.hpp"

namespace fxfarm::testing {
namespace {

using ir::DType;
using ir::Expr;
using ir::Prim;
using ir::Reducer;

const Expr i0 = Expr::loop(0), i1 = Expr::loop(1), i2 = Expr::loop(2);
constexpr DType f32 = DType::float32;

/// Adds instructions that turn the value `x` into a result.
using Formula = std::function<int(Sketch&, int x)>;

ir::Kernel pointwise(std::int64_t size, const Formula& formula, DType dtype = f32) {
  Sketch k({size});
  k.output(k.cast(formula(k, k.cast(k.input(dtype, size, i0), f32)), dtype), size, i0);
  return k.kernel;
}

ir::Kernel by_rows(std::int64_t rows, std::int64_t length, const Formula& formula) {
  Sketch k({rows}, {length});
  k.output(formula(k, k.input(f32, rows * length, i0 * length + i1)), rows * length, i0 * length + i1);
  return k.kernel;
}

ir::Kernel sums(std::int64_t count, std::int64_t length, bool down_columns) {
  Sketch k({count}, {length});
  const int x = k.input(f32, count * length, down_columns ? i0 + count * i1 : i0 * length + i1);
  k.output(k.reduce(Reducer::sum, x), count, i0);
  return k.kernel;
}

ir::Kernel transposition(std::int64_t rows, std::int64_t columns) {
  Sketch k({rows, columns});
  k.output(k.input(f32, rows * columns, i0 + rows * i1), rows * columns, i0 * columns + i1);
  return k.kernel;
}

ir::Kernel batch_norm(std::int64_t images, std::int64_t channels, std::int64_t pixels, bool channels_last) {
  Sketch k({channels}, {images, pixels});
  const std::int64_t size = images * channels * pixels;
  const Expr index = channels_last ? (i1 * pixels + i2) * channels + i0 : (i1 * channels + i0) * pixels + i2;
  k.output(normalise(k, k.input(f32, size, index), images * pixels), size, index);
  return k.kernel;
}

/// 3x3 with padding, channels last.
ir::Kernel depthwise(std::int64_t side, std::int64_t channels) {
  Sketch k({side, side, channels});
  const std::int64_t size = side * side * channels;
  k.kernel.buffers = {{f32, false, size}, {f32, false, 9 * channels}};
  const auto inside = [&](const Expr& position) {
    return Expr::apply(ir::Fn::and_,
                       {Expr::apply(ir::Fn::le, {0, position}), Expr::apply(ir::Fn::lt, {position, side})});
  };
  int sum = k.real(0);
  for (int tap = 0; tap < 9; ++tap) {
    const Expr y = i0 + (tap / 3 - 1);
    const Expr x = i1 + (tap % 3 - 1);
    const int mask = k.value(DType::bool_, Expr::apply(ir::Fn::and_, {inside(y), inside(x)}));
    const int pixel = k.load(0, (y * side + x) * channels + i2, mask);
    sum = k.apply(Prim::add, {sum, k.apply(Prim::mul, {pixel, k.load(1, i2 * 9 + tap)})});
  }
  k.output(sum, size, (i0 * side + i1) * channels + i2);
  return k.kernel;
}

int gelu(Sketch& k, int x) {
  const int erf = k.apply(Prim::erf, {k.apply(Prim::mul, {x, k.real(0.7071067811865476)})});
  return k.apply(Prim::mul, {k.apply(Prim::mul, {x, k.real(0.5)}), k.apply(Prim::add, {erf, k.real(1)})});
}

std::vector<std::pair<std::string, ir::Kernel>> all_kernels() {
  constexpr std::int64_t rows = 2048, columns = 1024, size = rows * columns;
  const auto unary = [](Prim prim) { return [prim](Sketch& k, int x) { return k.apply(prim, {x}); }; };
  const auto add = [](DType dtype) {
    return [dtype](Sketch& k, int x) { return k.apply(Prim::add, {x, k.cast(k.input(dtype, size, i0), f32)}); };
  };
  const auto layer_norm = [](std::int64_t length) {
    return [length](Sketch& k, int x) { return normalise(k, x, length); };
  };
  return {
      {"add", pointwise(size, add(f32))},
      {"add bfloat16", pointwise(size, add(DType::bfloat16), DType::bfloat16)},
      {"exp", pointwise(size, unary(Prim::exp))},
      {"log", pointwise(size, unary(Prim::log))},
      {"tanh", pointwise(size, unary(Prim::tanh))},
      {"sin", pointwise(size, unary(Prim::sin))},
      {"gelu", pointwise(size, gelu)},
      {"sum of all", sums(1, size, false)},
      {"row sums 2048x1024", sums(rows, columns, false)},
      {"row sums 40000x49", sums(40000, 49, false)},
      {"row sums 500000x4", sums(500000, 4, false)},
      {"column sums 2048x1024", sums(columns, rows, true)},
      {"column sums 20000x100", sums(100, 20000, true)},
      {"softmax 2048x1024", by_rows(rows, columns, softmax)},
      {"softmax 10000x197", by_rows(10000, 197, softmax)},
      {"softmax 200000x8", by_rows(200000, 8, softmax)},
      {"gelu softmax 2048x1024", by_rows(rows, columns, [](Sketch& k, int x) { return softmax(k, gelu(k, x)); })},
      {"layer norm 2048x1024", by_rows(rows, columns, layer_norm(columns))},
      {"layer norm 32768x64", by_rows(32768, 64, layer_norm(64))},
      {"batch norm 8x64x3136", batch_norm(8, 64, 3136, false)},
      {"batch norm 8x3136x64", batch_norm(8, 64, 3136, true)},
      {"transpose 2048x1024", transposition(rows, columns)},
      {"transpose 1500x1300", transposition(1500, 1300)},
      {"transpose 500000x3", transposition(500000, 3)},
      {"depthwise 112x112x96", depthwise(112, 96)},
  };
}

/// The least processor time of several runs, in seconds.
double best_time(int runs, const std::function<void()>& work) {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  double best = 1e9;
  for (int run = 0; run < runs; ++run) {
    const double start = now();
    work();
    best = std::min(best, now() - start);
  }
  return best;
}

/// Of a copy that reads and writes `bytes` in all.
double copy_time(std::size_t bytes) {
  const GuardedBytes from(bytes / 2, GuardedBytes::start);
  const GuardedBytes to(bytes / 2, GuardedBytes::start);
  std::memset(from.data(), 1, bytes / 2);
  return best_time(20, [&] { std::memcpy(to.data(), from.data(), bytes / 2); });
}

void measure(const std::string& name, const ir::Kernel& kernel, ir::Target target) {
  std::deque<GuardedBytes> buffers;
  std::vector<void*> pointers;
  std::size_t bytes = 0;
  for (const ir::KernelBuffer& buffer : kernel.buffers) {
    const std::string pattern = Array::of(buffer.dtype, {0.3, 1.7, 0.01, 2.5, 0.9, 1.1, 4.0}).bytes;
    const std::size_t size = *buffer.elements.constant() * ir::byte_size(buffer.dtype);
    char* data = buffers.emplace_back(size, GuardedBytes::start).data();
    for (std::size_t at = 0; at < size; at += pattern.size()) pattern.copy(data + at, size - at);
    pointers.push_back(data);
    bytes += size;
  }
  const Runner runner(kernel, target);
  const double compiling = best_time(3, [&] { kernels::cpu::compile(kernel, "kernel", target); });
  const double running = best_time(20, [&] { runner.call(pointers); });
  fmt::print("{:<26}{:>12.1f}{:>10.0f}{:>8.1f}{:>9.0f}%\n", name, 1e3 * compiling, 1e6 * running,
             1e-9 * static_cast<double>(bytes) / running, 100 * copy_time(bytes) / running);
}

void run(const std::vector<std::string>& arguments) {
  ir::Target target = ir::host_target();
  bool assembly = false;
  std::string filter;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    if (arguments[k] == "--assembly") {
      assembly = true;
    } else if (arguments[k] == "--target" && k + 1 < arguments.size()) {
      target = ir::parse_target(arguments[++k]);
    } else {
      filter = arguments[k];
    }
  }
  if (!assembly) fmt::print("{:<26}{:>12}{:>10}{:>8}{:>10}\n", "kernel", "compile ms", "run us", "GB/s", "of copy");
  for (const auto& [name, kernel] : all_kernels()) {
    if (name.find(filter) == std::string::npos) continue;
    if (assembly) {
      const ir::Bytes library = kernels::cpu::link(std::array{kernels::cpu::compile(kernel, "kernel", target)}, target);
      fmt::print("# {}\n{}\n", name, kernels::cpu::disassemble(library, "kernel", target));
    } else {
      measure(name, kernel, target);
    }
  }
}

}  // namespace
}  // namespace fxfarm::testing

int main(int count, char** arguments) {
  try {
    fxfarm::testing::run({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    fmt::print(stderr, "bench_kernels: {}\n", error.what());
    return 1;
  }
}
