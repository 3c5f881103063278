#include "runtime/batch.hpp"

#include <algorithm>

namespace fxfarm::runtime {
namespace {

constexpr std::int64_t least_bytes_for_thread = 1 << 16;
/// A call costs about as much as touching this much.
constexpr std::int64_t bytes_for_call = 1 << 10;

void on_this_thread(std::int64_t count, std::int64_t /*grain*/, ir::KernelContext::Body body, void* closure) {
  if (count > 0) body(0, count, closure);
}

}  // namespace

void Batch::add(const Launch& launch) {
  members_.push_back({launch.function, buffers_.size(), scalars_.size(), bytes_, {.kernel = launch.name}});
  buffers_.insert(buffers_.end(), launch.buffers.begin(), launch.buffers.end());
  scalars_.insert(scalars_.end(), launch.scalars.begin(), launch.scalars.end());
  bytes_ += launch.bytes + bytes_for_call;
}

/// Fixed shares give a tensor to the same thread in every call, whose cache may still hold it.
void Batch::run_share(std::int64_t share, std::int64_t shares, const ir::KernelContext& context) {
  const auto start = [&](std::int64_t of) {
    return std::ranges::lower_bound(members_, bytes_ * of / shares, {}, &Member::bytes_before);
  };
  for (Member& member : std::span(start(share), start(share + 1))) {
    member.failure.flags =
        member.function(buffers_.data() + member.first_buffer, scalars_.data() + member.first_scalar, &context);
  }
}

Batch::Failure Batch::run(const ir::KernelContext& context) {
  struct Work {
    Batch* batch;
    std::int64_t shares;
    ir::KernelContext alone;
  } work{this,
         std::clamp<std::int64_t>(bytes_ / least_bytes_for_thread, 1, context.threads),
         {on_this_thread, context.scratch, 1}};
  const auto run_shares = [](std::int64_t begin, std::int64_t end, void* closure) {
    const Work& shared = *static_cast<const Work*>(closure);
    for (std::int64_t share = begin; share < end; ++share) shared.batch->run_share(share, shared.shares, shared.alone);
  };
  context.parallel_for(work.shares, 1, run_shares, &work);

  const auto failed = std::ranges::find_if(members_, [](const Member& member) { return member.failure.flags != 0; });
  const Failure failure = failed == members_.end() ? Failure() : failed->failure;
  members_.clear();
  buffers_.clear();
  scalars_.clear();
  bytes_ = 0;
  return failure;
}

}  // namespace fxfarm::runtime
