#include "actors/coordinator/scheduler.hpp"

#include <catch2/catch.hpp>

#include "actors/log.hpp"

using namespace fxfarm;
using namespace fxfarm::actors;
using Catch::Contains;
using messages::Failed;
using messages::Message;
using transport::PeerId;

namespace {

/// A task's name is its job's id and its message's type.
struct Bench {
  struct Given {
    std::int64_t id = 0;
    std::string name;
  };

  Bench() { set_log_level(LogLevel::error); }

  void join(PeerId peer, messages::WorkerStatus status = {}) {
    if (status.build.empty()) status.build = "ours";
    if (status.roles.empty()) status.roles = {ir::Stage::joint};
    status.free_slots = 1;
    scheduler.worker_spoke(peer, workers[peer] = status);
  }
  void submit(const std::string& name, PeerId client = 100, const std::string& name_space = "a", TaskOrder order = {}) {
    order.owner = {name, name_space, client};
    if (order.role == ir::Stage::pre_grad) order.role = ir::Stage::joint;
    order.message = {name, ""};
    scheduler.submit(order, [this, name](TaskOutcome outcome) { outcomes[name] = std::move(outcome.message); });
  }
  /// Gives the name of the task that the worker had.
  std::string finish(PeerId peer) {
    const Given task = given.extract(peer).mapped();
    scheduler.worker_answered(peer, task.id, {"done", ""});
    return task.name;
  }
  /// Those in `workers` keep sending heartbeats.
  void pass(std::int64_t seconds) {
    for (; seconds > 0; --seconds) {
      scheduler.tick();
      for (const auto& [peer, status] : workers) scheduler.worker_spoke(peer, status);
    }
  }
  std::string failure(const std::string& name) { return outcomes.at(name).as<Failed>().message; }

  std::map<PeerId, messages::WorkerStatus> workers;
  std::map<PeerId, Given> given;
  std::vector<PeerId> recalled;
  std::map<std::string, Message> outcomes;
  Metrics metrics;
  const Limits limits;
  Scheduler scheduler{"ours", limits,
                      [this](PeerId peer, std::int64_t id, const Message& message) {
                        if (message.is<Failed>()) return recalled.push_back(peer);
                        if (id != 0) given[peer] = {id, message.type};
                      },
                      metrics};
};

}  // namespace

TEST_CASE_METHOD(Bench, "namespaces take turns, and within one its clients") {
  for (const char* name : {"flood1", "flood2", "flood3"}) submit(name, 100);
  submit("neighbour", 101);
  submit("other1", 102, "b");
  submit("other2", 102, "b");
  join(1);
  std::vector<std::string> order;
  while (!given.empty()) order.push_back(finish(1));
  CHECK(order == std::vector<std::string>{"flood1", "other1", "neighbour", "other2", "flood2", "flood3"});
  CHECK(scheduler.queued() == 0);
}

TEST_CASE_METHOD(Bench, "a task goes only to a worker with its build, role and plug-ins") {
  const ir::PassIdentity wanted{ir::Stage::joint, "mine", "v2"};
  join(1, {.build = "theirs", .plugins = {wanted}});
  join(2, {.roles = {ir::Stage::codegen}, .plugins = {wanted}});
  join(3, {.plugins = {{ir::Stage::joint, "mine", "v1"}}});
  join(4, {.plugins = {wanted}, .draining = true});
  submit("picky", 100, "a", {.plugins = {wanted}});
  CHECK(given.empty());
  submit("plain");
  CHECK(finish(3) == "plain");
  join(5, {.plugins = {wanted}});
  CHECK(finish(5) == "picky");
  CHECK(scheduler.find_plugins({"mine"}) == std::vector{wanted});
  CHECK_FALSE(scheduler.find_plugins({"mine", "absent"}));
}

TEST_CASE_METHOD(Bench, "a task that costs three workers fails alone") {
  for (PeerId peer = 1; peer <= 4; ++peer) join(peer);
  submit("poison");
  for (PeerId peer = 1; peer <= 3; ++peer) {
    CHECK(given.at(peer).name == "poison");
    workers.erase(peer);
    scheduler.worker_lost({.peer = peer, .cause = "it died"});
    pass(1);
  }
  CHECK_THAT(failure("poison"), Contains("crashed or hung 3 workers") && Contains("joint"));
  submit("innocent");
  CHECK(finish(4) == "innocent");
}

TEST_CASE_METHOD(Bench, "a machine that goes with all its workers is not blamed on the task") {
  for (PeerId peer = 1; peer <= 6; ++peer) join(peer);
  for (PeerId peer = 1; peer <= 5; ++peer) workers.erase(peer);
  submit("task");
  SECTION("frozen") { pass(Scheduler::worker_silence_ticks + 1); }
  SECTION("killed") {
    for (PeerId peer = 1; peer <= 5; ++peer) scheduler.worker_lost({.peer = peer});
    pass(1);
  }
  CHECK(finish(6) == "task");
  CHECK(outcomes.at("task").type == "done");
}

TEST_CASE_METHOD(Bench, "a frozen worker's task is recalled, and its silence counts towards the wait for another") {
  join(1);
  submit("task");
  workers.clear();
  pass(limits.worker_wait_seconds + 1);
  CHECK(recalled == std::vector<PeerId>{1});
  CHECK_THAT(failure("task"), Contains("no worker"));
}

TEST_CASE_METHOD(Bench, "a stuck task is recalled and tried elsewhere, and its late answer is dropped") {
  join(1);
  join(2);
  submit("slow");
  pass(limits.task_seconds);
  CHECK_FALSE(given.contains(2));
  pass(1);
  CHECK(recalled == std::vector<PeerId>{1});
  finish(1);
  CHECK(outcomes.empty());
  finish(2);
  CHECK(outcomes.at("slow").type == "done");
  CHECK(metrics.by_label("retries").at("stuck") == 1);
}

TEST_CASE_METHOD(Bench, "cancelled work is dropped from the queue and recalled from its worker") {
  join(1);
  for (const char* name : {"running", "queued", "wanted"}) submit(name);
  scheduler.cancel("running");
  scheduler.cancel("queued");
  CHECK(recalled == std::vector<PeerId>{1});
  CHECK(finish(1) == "running");
  CHECK(finish(1) == "wanted");
  CHECK(outcomes.size() == 1);
}

TEST_CASE_METHOD(Bench, "only the first task waits for a role that nobody has") {
  submit("first");
  pass(limits.worker_wait_seconds);
  CHECK(outcomes.empty());
  pass(1);
  CHECK_THAT(failure("first"), Contains("no worker of its build with the role 'joint'"));
  submit("second");
  CHECK(outcomes.contains("second"));
  join(1);
  submit("third");
  submit("behind a busy worker");
  pass(2 * limits.worker_wait_seconds);
  CHECK(finish(1) == "third");
  CHECK(finish(1) == "behind a busy worker");
}
