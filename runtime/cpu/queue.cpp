#include "runtime/cpu/queue.hpp"

#include <ATen/Parallel.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>

#include "runtime/cpu/device.hpp"

namespace fxfarm::runtime::cpu {
namespace {

constexpr std::int64_t least_bytes_for_thread = 1 << 16;
/// A call costs about as much as touching this much.
constexpr std::int64_t bytes_for_call = 1 << 10;

std::atomic<bool> forked = false;

void parallel_for(std::int64_t count, std::int64_t grain, ir::KernelContext::Body body, void* closure) {
  if (count <= 0) return;
  if (count <= grain || forked) return body(0, count, closure);
  // Unlike at::parallel_for, which is serial here without -fopenmp, this runs on PyTorch's own threads.
  torch_parallel_for(0, count, grain, body, closure);
}

void on_this_thread(std::int64_t count, std::int64_t /*grain*/, ir::KernelContext::Body body, void* closure) {
  if (count > 0) body(0, count, closure);
}

void* thread_scratch(std::int64_t area, std::int64_t bytes) noexcept {
  struct Area {
    Buffer buffer = allocate(0);
    std::int64_t bytes = 0;
  };
  thread_local std::array<Area, ir::scratch_areas> areas;
  Area& chosen = areas[area];
  if (chosen.bytes < bytes) {
    chosen.buffer.reset();
    chosen = {allocate(bytes), bytes};
  }
  return chosen.buffer.get();
}

class ThreadQueue final : public Queue {
 public:
  explicit ThreadQueue(std::span<const ir::KernelFunction> kernels) : kernels_(kernels) {}

  Failure launch(const Launch& launch) override {
    if (!launch.joins_next && members_.empty()) {
      return {kernels_[launch.kernel](launch.buffers.data(), launch.scalars.data(), &context_), launch.name};
    }
    add_to_batch(launch);
    return launch.joins_next ? Failure() : run_batch();
  }

 private:
  struct Member {
    ir::KernelFunction function;
    std::size_t first_buffer, first_scalar;
    std::int64_t bytes_before;
    Failure failure;
  };

  void add_to_batch(const Launch& launch);
  void run_share(std::int64_t share, std::int64_t shares, const ir::KernelContext& context);
  Failure run_batch();

  std::span<const ir::KernelFunction> kernels_;
  ir::KernelContext context_{parallel_for, thread_scratch, forked ? 1 : at::get_num_threads()};
  /// The batch that waits, with copies of its arguments.
  std::vector<Member> members_;
  std::vector<void*> buffers_;
  std::vector<std::int64_t> scalars_;
  std::int64_t bytes_ = 0;
};

void ThreadQueue::add_to_batch(const Launch& launch) {
  members_.push_back({kernels_[launch.kernel], buffers_.size(), scalars_.size(), bytes_, {.kernel = launch.name}});
  buffers_.insert(buffers_.end(), launch.buffers.begin(), launch.buffers.end());
  scalars_.insert(scalars_.end(), launch.scalars.begin(), launch.scalars.end());
  bytes_ += launch.bytes + bytes_for_call;
}

/// Fixed shares give a tensor to the same thread in every call, whose cache may still hold it.
void ThreadQueue::run_share(std::int64_t share, std::int64_t shares, const ir::KernelContext& context) {
  const auto start = [&](std::int64_t of) {
    return std::ranges::lower_bound(members_, bytes_ * of / shares, {}, &Member::bytes_before);
  };
  for (Member& member : std::span(start(share), start(share + 1))) {
    member.failure.flags =
        member.function(buffers_.data() + member.first_buffer, scalars_.data() + member.first_scalar, &context);
  }
}

Failure ThreadQueue::run_batch() {
  struct Work {
    ThreadQueue* queue;
    std::int64_t shares;
    ir::KernelContext alone;
  } work{this,
         std::clamp<std::int64_t>(bytes_ / least_bytes_for_thread, 1, context_.threads),
         {on_this_thread, thread_scratch, 1}};
  const auto run_shares = [](std::int64_t begin, std::int64_t end, void* closure) {
    const Work& shared = *static_cast<const Work*>(closure);
    for (std::int64_t share = begin; share < end; ++share) shared.queue->run_share(share, shared.shares, shared.alone);
  };
  parallel_for(work.shares, 1, run_shares, &work);

  const auto failed = std::ranges::find_if(members_, [](const Member& member) { return member.failure.flags != 0; });
  const Failure failure = failed == members_.end() ? Failure() : failed->failure;
  members_.clear();
  buffers_.clear();
  scalars_.clear();
  bytes_ = 0;
  return failure;
}

}  // namespace

void watch_for_forks() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

std::unique_ptr<Queue> queue_for(std::span<const ir::KernelFunction> kernels) {
  return std::make_unique<ThreadQueue>(kernels);
}

}  // namespace fxfarm::runtime::cpu
