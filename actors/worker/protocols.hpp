// The protocols between the actors inside a worker.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "actors/events.hpp"
#include "messages/farm.hpp"
#include "passes/registry.hpp"

namespace fxfarm::actors {

/// Set when nobody waits for a task any more. Stages and kernels that have not begun are then skipped.
using Cancelled = std::shared_ptr<std::atomic<bool>>;

/// A program on its way through the stages.
struct StageWork {
  messages::StageTask task;
  passes::PassSet passes;
  messages::StageResult result;
};

struct KernelWork {
  messages::CodegenTask task;
  Cancelled cancelled;
};

struct Assignment {
  /// A task, still encoded.
  messages::Message message;
  Cancelled cancelled;
};

}  // namespace fxfarm::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::StageWork)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::KernelWork)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::Assignment)

namespace fxfarm::actors {

/// There is one for each stage from `pre_grad` to `fusion`.
using StageActor = caf::typed_actor<caf::replies_to<StageWork>::with<StageWork>>;

using CodegenActor = caf::typed_actor<caf::replies_to<KernelWork>::with<messages::CodegenResult>,
                                      caf::replies_to<messages::LinkTask>::with<messages::LinkResult>>;

/// Decodes a task, takes it through the actors of its stages, and encodes the result. It starts and stops those actors.
using RunnerActor = caf::typed_actor<caf::replies_to<Assignment>::with<messages::Message>>;

/// What the worker actor needs of the world.
struct WorkerLinks {
  std::vector<std::string> urls;
  std::function<transport::PeerId(const std::string& url)> dial;
  std::function<void(transport::PeerId)> hang_up;
  transport::Send send;
  /// Called when it has drained.
  std::function<void()> on_stopped;
  /// Called when a cancelled task will not end. Only the end of the process can stop that.
  std::function<void()> on_stuck;
  std::function<void(transport::PeerId, std::int64_t task)> on_task_begun = [](transport::PeerId, std::int64_t) {};
  /// Gives whether the process should make way for a fresh one.
  std::function<bool()> on_task_ended = [] { return false; };
};

RunnerActor spawn_runner(caf::actor_system& system, const std::vector<ir::Stage>& roles,
                         const passes::Registry& registry);
/// Keeps in touch with the coordinators, and feeds their tasks to `runner` one at a time.
NetworkActor spawn_worker(caf::actor_system& system, messages::WorkerStatus identity, RunnerActor runner,
                          WorkerLinks links);

}  // namespace fxfarm::actors
