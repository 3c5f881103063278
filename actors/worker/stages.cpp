// An actor for each stage, and the runner that takes a task from one to the next.
#include <fmt/format.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/worker/memory_watch.hpp"
#include "actors/worker/protocols.hpp"
#include "frontend/trace.hpp"
#include "kernels/backend.hpp"
#include "passes/pipeline/run.hpp"

namespace fxfarm::actors {
namespace {

using ir::Stage;
using messages::Message;

void run_passes(Stage stage, StageWork& work) {
  messages::StageTask& task = work.task;
  auto [runs, planned] = passes::run_stage(stage, task.program, work.passes, {task.options, task.target, task.state});
  std::ranges::move(runs, std::back_inserter(work.result.runs));
  if (planned) {
    work.result.artifact = std::move(planned->artifact);
    work.result.kernels = std::move(planned->kernels);
    work.result.sources = std::move(planned->sources);
  }
  for (const auto& pass : work.passes) {
    if (pass->stage != stage || !pass->reader) continue;
    work.result.uncacheable = fmt::format(
        "the pass {} is from a plug-in that uses {}, and does not set uuid_covers_reads", pass->name, *pass->reader);
  }
}

void trace(StageWork& work) {
  auto traced = frontend::trace(work.task.program, work.task.state);
  if (auto* declined = std::get_if<frontend::Declined>(&traced)) {
    work.result.declined = std::move(declined->reason);
  } else {
    work.task.program = std::get<ir::Program>(std::move(traced));
  }
}

void run(Stage stage, StageWork& work) {
  const auto start = std::chrono::steady_clock::now();
  stage == Stage::frontend ? trace(work) : run_passes(stage, work);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  work.result.seconds[std::string(ir::name_of(stage))] = elapsed.count();
}

void check(const Cancelled& cancelled) {
  if (*cancelled) throw ir::Error(ir::ErrorKind::cancelled, "nobody waits for this task");
}

/// `unavailable` hands the task back to the coordinator: another worker may have more memory.
caf::error verdict_on(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) == nullptr) return to_error(error);
  return to_error(ir::ErrorKind::unavailable, lack_of_memory(host::HostLimits()));
}

/// CAF would end the actor on an exception, and lose its text.
template <class Work>
caf::result<std::invoke_result_t<Work>> guarded(const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    return verdict_on(error);
  }
}

StageActor::behavior_type stage_actor(Stage stage) {
  return {[stage](StageWork& work) {
    return guarded([&] {
      run(stage, work);
      return std::move(work);
    });
  }};
}

messages::CodegenResult generate(const KernelWork& work) {
  messages::CodegenResult result;
  for (const auto& [symbol, kernel] : work.task.kernels) {
    check(work.cancelled);
    result.objects.push_back(kernels::backend_of(work.task.target).compile(kernel, symbol, work.task.target));
  }
  return result;
}

CodegenActor::behavior_type codegen_actor() {
  return {[](const KernelWork& work) { return guarded([&] { return generate(work); }); },
          [](const messages::LinkTask& task) {
            return guarded(
                [&] { return messages::LinkResult{kernels::backend_of(task.target).link(task.objects, task.target)}; });
          }};
}

class Runner : public RunnerActor::base {
 public:
  Runner(caf::actor_config& config, std::vector<Stage> roles, const passes::Registry* registry)
      : RunnerActor::base(config), roles_(std::move(roles)), registry_(*registry) {}

  behavior_type make_behavior() override {
    for (const Stage role : roles_) {
      if (role == Stage::codegen) {
        codegen_ = spawn<caf::linked>(codegen_actor);
      } else {
        stages_[role] = spawn<caf::linked>(stage_actor, role);
      }
    }
    return {[this](const Assignment& assignment) {
      Promise promise = make_response_promise<Message>();
      cancelled_ = assignment.cancelled;
      attempt(promise, [&] { begin(assignment.message, promise); });
      return promise;
    }};
  }

 private:
  using Promise = caf::typed_response_promise<Message>;

  void attempt(Promise& promise, const auto& step) {
    try {
      check(cancelled_);
      step();
    } catch (const std::exception& error) {
      promise.deliver(verdict_on(error));
    }
  }

  void begin(const Message& message, const Promise& promise) {
    if (message.is<messages::StageTask>()) {
      StageWork work{message.as<messages::StageTask>()};
      work.passes = registry_.select(work.task.options);
      const Stage first = work.task.first;
      return advance(first, std::move(work), promise);
    }
    if (!codegen_) throw ir::Error(ir::ErrorKind::invalid, "this worker has no role for a " + message.type);
    if (message.is<messages::LinkTask>()) return relay<messages::LinkResult>(message.as<messages::LinkTask>(), promise);
    relay<messages::CodegenResult>(KernelWork{message.as<messages::CodegenTask>(), cancelled_}, promise);
  }

  template <class Result, class Task>
  void relay(Task task, Promise promise) {
    request(codegen_, caf::infinite, std::move(task))
        .then([promise](const Result& result) mutable { promise.deliver(Message::of(result)); },
              [promise](const caf::error& error) mutable { promise.deliver(error); });
  }

  void advance(Stage stage, StageWork work, Promise promise) {
    const bool finished = stage > work.task.last || work.result.declined || work.result.artifact;
    if (finished || !stages_.contains(stage)) {
      if (!finished) work.result.unfinished = stage;
      if (!work.result.artifact && !work.result.declined) work.result.program = std::move(work.task.program);
      promise.deliver(Message::of(work.result));
      return;
    }
    const auto next = static_cast<Stage>(static_cast<int>(stage) + 1);
    request(stages_.at(stage), caf::infinite, std::move(work))
        .then(
            [=, this](StageWork& done) mutable { attempt(promise, [&] { advance(next, std::move(done), promise); }); },
            [promise](const caf::error& error) mutable { promise.deliver(error); });
  }

  const std::vector<Stage> roles_;
  const passes::Registry& registry_;
  std::map<Stage, StageActor> stages_;
  CodegenActor codegen_;
  Cancelled cancelled_;
};

}  // namespace

RunnerActor spawn_runner(caf::actor_system& system, const std::vector<Stage>& roles, const passes::Registry& registry) {
  return system.spawn<Runner>(roles, &registry);
}

}  // namespace fxfarm::actors
