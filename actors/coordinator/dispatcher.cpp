// A job's way to the workers: it encodes tasks, cuts them to fit the workers, and joins their results.
#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/coordinator/protocols.hpp"

namespace fxfarm::actors {
namespace {

using messages::CodegenResult;
using messages::CodegenTask;
using messages::Message;
using messages::StageResult;
using messages::StageTask;

/// More batches than workers even out kernels of unequal cost. A batch costs a round trip of well under a millisecond.
constexpr std::size_t batches_a_worker = 8;
/// Other clients get a turn between batches.
constexpr std::size_t max_batch_kernels = 32;

template <class T>
using Promise = caf::typed_response_promise<T>;

void credit(StageResult& result, const std::string& worker) {
  for (const auto& [stage, seconds] : result.seconds) result.workers[stage] = worker;
}
void credit(CodegenResult& result, const std::string& worker) { result.workers = {worker}; }
void credit(messages::LinkResult& result, const std::string& worker) { result.worker = worker; }

template <class Result>
Result result_of(const TaskOutcome& outcome) {
  auto result = outcome.message.as<Result>();
  credit(result, outcome.worker);
  return result;
}

void prepend(const StageResult& earlier, StageResult& later) {
  later.runs.insert(later.runs.begin(), earlier.runs.begin(), earlier.runs.end());
  later.seconds.insert(earlier.seconds.begin(), earlier.seconds.end());
  later.workers.insert(earlier.workers.begin(), earlier.workers.end());
  if (earlier.uncacheable) later.uncacheable = earlier.uncacheable;
}

class Dispatcher : public WorkersActor::base {
 public:
  Dispatcher(caf::actor_config& config, CoordinatorActor coordinator, Owner owner, WorkersFound found)
      : WorkersActor::base(config),
        coordinator_(std::move(coordinator)),
        owner_(std::move(owner)),
        found_(std::move(found)) {}

  behavior_type make_behavior() override {
    return {[this](StageTask& task) {
              auto promise = make_response_promise<StageResult>();
              run_stages(std::make_shared<StageTask>(std::move(task)), {}, promise);
              return promise;
            },
            [this](CodegenTask& task) { return generate(std::move(task)); },
            [this](const messages::LinkTask& task) {
              auto promise = make_response_promise<messages::LinkResult>();
              submit<messages::LinkResult>(
                  {owner_, ir::Stage::codegen, {}, Message::of(task)}, promise,
                  [promise](messages::LinkResult linked) mutable { promise.deliver(std::move(linked)); });
              return promise;
            }};
  }

  void on_exit() override { coordinator_ = nullptr; }

 private:
  /// Hands the result to `next`, and any failure to `promise`.
  template <class Result, class Answer>
  void submit(TaskOrder order, Promise<Answer> promise, std::function<void(Result)> next) {
    request(coordinator_, caf::infinite, std::move(order))
        .then(
            [promise, next = std::move(next)](const TaskOutcome& outcome) mutable {
              try {
                if (!outcome.message.is<messages::Failed>()) return next(result_of<Result>(outcome));
                const auto failed = outcome.message.as<messages::Failed>();
                promise.deliver(to_error(failed.kind, failed.message));
              } catch (const std::exception& error) {
                promise.deliver(to_error(error));
              }
            },
            [promise](const caf::error& error) mutable { promise.deliver(error); });
  }

  void run_stages(const std::shared_ptr<StageTask>& task, StageResult earlier, Promise<StageResult> promise) {
    TaskOrder order{owner_, task->first, found_.passes, Message::of(*task)};
    task->program = {};
    submit<StageResult>(std::move(order), promise, [=, this, earlier = std::move(earlier)](StageResult result) mutable {
      prepend(earlier, result);
      if (!result.unfinished) return void(promise.deliver(std::move(result)));
      if (*result.unfinished <= task->first || !result.program) {
        throw ir::Error(ir::ErrorKind::internal, "a worker handed a task back without running a stage");
      }
      task->first = *result.unfinished;
      task->program = std::move(*result.program);
      run_stages(task, std::move(result), promise);
    });
  }

  /// Batch b holds kernels b, b + batches and so on, since neighbours tend to cost alike.
  Promise<CodegenResult> generate(CodegenTask task) {
    auto promise = make_response_promise<CodegenResult>();
    const std::size_t count = task.kernels.size();
    const std::size_t wanted = found_.codegen_workers > 1 ? found_.codegen_workers * batches_a_worker : 1;
    const std::size_t batches = std::min(count, std::max(wanted, (count + max_batch_kernels - 1) / max_batch_kernels));
    if (batches == 0) promise.deliver(CodegenResult{});

    const auto all = std::make_shared<CodegenResult>(CodegenResult{std::vector<ir::Bytes>(count)});
    const auto open = std::make_shared<std::size_t>(batches);
    for (std::size_t first = 0; first < batches; ++first) {
      CodegenTask batch{task.target};
      for (std::size_t i = first; i < count; i += batches) batch.kernels.push_back(std::move(task.kernels[i]));
      submit<CodegenResult>({owner_, ir::Stage::codegen, {}, Message::of(batch)}, promise,
                            [=](CodegenResult part) mutable {
                              for (std::size_t i = first; i < count; i += batches)
                                all->objects[i] = std::move(part.objects.at(i / batches));
                              if (std::ranges::count(all->workers, part.workers[0]) == 0)
                                all->workers.push_back(part.workers[0]);
                              if (--*open == 0) promise.deliver(std::move(*all));
                            });
    }
    return promise;
  }

  CoordinatorActor coordinator_;
  const Owner owner_;
  const WorkersFound found_;
};

}  // namespace

WorkersActor spawn_dispatcher(caf::actor_system& system, CoordinatorActor coordinator, Owner owner,
                              WorkersFound found) {
  return system.spawn<Dispatcher>(std::move(coordinator), std::move(owner), std::move(found));
}

}  // namespace fxfarm::actors
