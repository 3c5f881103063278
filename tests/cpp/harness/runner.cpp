#include "harness/runner.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <optional>
#include <stdexcept>
#include <thread>

#include "harness/emulator.hpp"
#include "ir/extensions.hpp"
#include "ir/loops/kernel_abi.hpp"
#include "kernels/cpu/backend.hpp"

namespace fxfarm::testing {
namespace {

const std::string symbol = "kernel";

// The context's functions take no state of their own.
int thread_limit = 1;
int most_threads_used = 0;

void parallel_for(std::int64_t count, std::int64_t grain, ir::KernelContext::Body body, void* closure) {
  const int runs =
      static_cast<int>(std::clamp<std::int64_t>(count / std::max<std::int64_t>(grain, 1), 1, thread_limit));
  most_threads_used = std::max(most_threads_used, runs);
  std::vector<std::jthread> others;
  for (int run = 1; run < runs; ++run) others.emplace_back(body, count * run / runs, count * (run + 1) / runs, closure);
  body(0, count / runs, closure);
}

void* scratch(std::int64_t area, std::int64_t bytes) {
  struct Area {
    std::optional<GuardedBytes> memory;
    std::int64_t bytes = -1;
  };
  thread_local std::array<Area, ir::scratch_areas> areas;
  Area& found = areas.at(area);
  bytes = (bytes + 63) / 64 * 64;
  if (found.bytes != bytes) {
    found.bytes = bytes;
    // As a float this is NaN, which shows up if it is read before it is written.
    std::memset(found.memory.emplace(bytes, GuardedBytes::end).data(), 0xff, bytes);
  }
  return found.memory->data();
}

bool is_native(ir::Target target) { return ir::runs_on(target, ir::host_target()); }

}  // namespace

std::vector<ir::Target> runnable_cpus() {
  std::vector<ir::Target> targets;
  for (const ir::Target target : {ir::Target::x86_64_v2, ir::Target::x86_64_v3, ir::Target::x86_64_v4}) {
    if (is_native(target)) targets.push_back(target);
  }
  targets.push_back(ir::Target::aarch64);
  return targets;
}

std::vector<ir::Target> runnable_targets() {
  std::vector<ir::Target> targets = runnable_cpus();
  targets.push_back(ir::Target::sm_90);
  return targets;
}

Runner::Runner(const ir::Kernel& kernel, ir::Target target) {
  if (ir::info(target).runs_grids()) {
    gpu_.emplace(kernel);
    return;
  }
  library_ = kernels::cpu::link(std::array{kernels::cpu::compile(kernel, symbol, target)}, target);
  if (!is_native(target)) return;
  file_ = std::make_unique<MemoryFile>(0);
  file_->write(0, library_.data);
  // Not /proc/self, which to a debugger means its own files.
  const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file_->descriptor());
  handle_ = dlopen(path.c_str(), RTLD_NOW);
  if (handle_ != nullptr) function_ = dlsym(handle_, symbol.c_str());
  if (function_ == nullptr) throw std::runtime_error(dlerror());
}

Runner::~Runner() {
  if (handle_ != nullptr) dlclose(handle_);
}

int Runner::threads_used() { return most_threads_used; }

int Runner::call(const std::vector<void*>& buffers, const std::vector<std::int64_t>& scalars, int threads) const {
  if (function_ == nullptr) throw std::runtime_error("this processor cannot run that target");
  thread_limit = threads;
  most_threads_used = 0;
  const ir::KernelContext context{parallel_for, scratch, threads, threads > 1 ? ir::host_extensions() : 0};
  return reinterpret_cast<ir::KernelFunction>(function_)(buffers.data(), scalars.data(), &context);
}

int Runner::run_guarded(std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars, int threads,
                        GuardedBytes::Side side) const {
  std::deque<GuardedBytes> copies;
  std::vector<void*> pointers;
  for (const Array& buffer : buffers) {
    pointers.push_back(copies.emplace_back(buffer.bytes.size(), side).data());
    std::ranges::copy(buffer.bytes, copies.back().data());
  }
  const int result = call(pointers, scalars, threads);
  for (std::size_t k = 0; k < buffers.size(); ++k) buffers[k].bytes.assign(copies[k].data(), buffers[k].bytes.size());
  return result;
}

int Runner::run(std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars) const {
  if (!gpu_ && function_ == nullptr) return emulate(library_, symbol, buffers, scalars);
  std::vector<Array> serial = buffers;
  const int serial_result =
      gpu_ ? gpu_->run(serial, scalars, {}).failures : run_guarded(serial, scalars, 1, GuardedBytes::start);
  const int result = gpu_ ? gpu_->run(buffers, scalars, {.backwards = true}).failures
                          : run_guarded(buffers, scalars, 3, GuardedBytes::end);
  const bool has_stopped = gpu_ && result != 0;
  if (result != serial_result ||
      (!has_stopped && !std::ranges::equal(serial, buffers, {}, &Array::bytes, &Array::bytes))) {
    throw std::runtime_error("the result depends on the number of threads, on addresses or on extensions");
  }
  return result;
}

}  // namespace fxfarm::testing
