// The real actors of a coordinator and a worker, on CAF's deterministic scheduler, with a list for a network.
#include <caf/actor_system.hpp>
#include <caf/scheduler/test_coordinator.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <catch2/catch.hpp>

#include "actors/coordinator/protocols.hpp"
#include "actors/log.hpp"
#include "actors/system.hpp"
#include "actors/worker/protocols.hpp"

using namespace fxfarm;
using namespace fxfarm::actors;
using namespace fxfarm::messages;
using namespace fxfarm::transport;
using Catch::Contains;

namespace {

constexpr PeerId client = 1000;

ir::Program program() {
  ir::Program program;
  const ir::Type vector = ir::Type::contiguous(ir::DType::float32, {8});
  program.graph = {
      {vector, vector}, {0}, {{.op = "aten.neg.default", .args = {ir::Ref{0}}, .results = {1}}}, {ir::Ref{1}}};
  program.convention.outputs.emplace_back();
  return program;
}

/// Its jobs ask the client to trace, run the stages on that, and answer with the names of the workers.
class SimpleJobs : public Jobs {
 public:
  explicit SimpleJobs(caf::actor_system& system) : system_(system) {}
  JobActor spawn(JobContext context) override { return system_.spawn(job, std::make_shared<JobContext>(context)); }
  void query(std::string, bool, CacheQuery, std::function<void(Message)> reply) override {
    open_queries.push_back(std::move(reply));
  }
  void transfer(std::string, bool, Message, std::function<void(Message)> reply) override {
    open_queries.push_back(std::move(reply));
  }
  void check_store(std::function<void(StoreStatus)> reply) override { reply({.up = true}); }

  std::vector<std::function<void(Message)>> open_queries;

 private:
  static JobActor::behavior_type job(JobActor::pointer self, const std::shared_ptr<JobContext>& context) {
    return {[=](const CompileRequest&) {
              auto promise = self->make_response_promise<Compiled>();
              const auto fail = [promise](const caf::error& error) mutable { promise.deliver(error); };
              const auto finish = [promise](const StageResult& result) mutable {
                Compiled compiled{.kernels_built = static_cast<std::int32_t>(result.kernels.size())};
                for (const auto& [stage, worker] : result.workers) compiled.warnings.push_back(stage + " on " + worker);
                promise.deliver(compiled);
              };
              self->request(context->client, caf::infinite, Trace{})
                  .then(
                      [=](const Traced& traced) {
                        const StageTask task{.first = ir::Stage::joint, .program = traced.program};
                        self->request(context->workers, caf::infinite, task).then(finish, fail);
                      },
                      fail);
              return promise;
            },
            [=](const FrameRequest&) {
              auto promise = self->make_response_promise<FrameDone>();
              self->request(context->client, caf::infinite, TraceFrame{})
                  .then([promise](const FrameTraced&) mutable { promise.deliver(FrameDone{}); },
                        [promise](const caf::error& error) mutable { promise.deliver(error); });
              return promise;
            }};
  }

  caf::actor_system& system_;
};

struct TestConfig : SystemConfig {
  TestConfig() : SystemConfig(1) { set("scheduler.policy", caf::atom("testing")); }
};

struct Cluster {
  Cluster() { set_log_level(LogLevel::error); }
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() {
    tell(coordinator, Lost{client});
    tell(coordinator, Drain{});
    for (const auto& [peer, worker] : workers) tell(worker, Drain{});
  }

  void tell(const auto& actor, auto message) {
    caf::anon_send(actor, std::move(message));
    dynamic_cast<caf::scheduler::test_coordinator&>(system.scheduler()).run();
  }
  void say(const auto& message, std::int64_t job = 1) {
    tell(coordinator, Received{client, "", job, Message::of(message)});
  }
  void pass(std::int64_t seconds) {
    for (; seconds > 0; --seconds) tell(coordinator, Tick{});
  }

  void add_worker(const std::string& host, const std::vector<ir::Stage>& roles) {
    const PeerId peer = std::ssize(workers) + 1;
    WorkerLinks links{
        .urls = {"here"},
        .dial = [peer](const std::string&) { return peer; },
        .send = [this](PeerId from, std::int64_t job,
                       Message message) { caf::anon_send(coordinator, Received{from, "", job, std::move(message)}); },
        .on_stopped = [] {}};
    workers[peer] = spawn_worker(system, {.host = host, .build = "ours", .roles = roles},
                                 spawn_runner(system, roles, registry), links);
    tell(workers[peer], Tick{});
  }

  void deliver(PeerId peer, std::int64_t job, Message message) {
    if (peer != client) return caf::anon_send(workers.at(peer), Received{peer, "", job, std::move(message)});
    if (!message.is<Heartbeat>()) heard[job] = std::move(message);
  }

  const passes::Registry registry;
  Metrics metrics;
  Activity activity;
  /// The last message of each job.
  std::map<std::int64_t, Message> heard;
  bool stopped = false;
  TestConfig config;
  caf::actor_system system{config};
  SimpleJobs jobs{system};
  const Services services{"ours",
                          {.compile_seconds = 20, .jobs_a_client = 2, .drain_seconds = 3},
                          std::bind_front(&Cluster::deliver, this),
                          metrics,
                          activity,
                          jobs};
  std::map<PeerId, NetworkActor> workers;
  const CoordinatorActor coordinator = spawn_coordinator(system, services, {.on_stopped = [this] { stopped = true; }});
};

const CompileRequest request{.program = program()};

}  // namespace

TEST_CASE_METHOD(Cluster, "a job's stages run on the workers that have their roles") {
  add_worker("a", {ir::Stage::joint, ir::Stage::partition, ir::Stage::fusion});
  add_worker("b", {ir::Stage::post_grad});
  say(request);
  REQUIRE(heard.at(1).is<Trace>());
  say(Traced{program()});
  const auto compiled = heard.at(1).as<Compiled>();
  CHECK(compiled.kernels_built == 1);
  CHECK(compiled.warnings ==
        std::vector<std::string>{"fusion on a:0", "joint on a:0", "partition on a:0", "post_grad on b:0"});
  CHECK(metrics.totals().at("tasks") == 3);
}

TEST_CASE_METHOD(Cluster, "a client's answer is verified, and must be the one that was asked for") {
  ir::Program broken = program();
  broken.graph.outputs = {ir::Ref{9}};
  say(request, 1);
  say(Traced{broken}, 1);
  CHECK(heard.at(1).as<Failed>().kind == ir::ErrorKind::invalid);
  say(request, 2);
  say(PassesDone{}, 2);
  CHECK_THAT(heard.at(2).as<Failed>().message, Contains("expected Traced"));
}

TEST_CASE_METHOD(Cluster, "a client that cancels takes its queued task with it") {
  say(request);
  say(Traced{program()});
  say(Failed{ir::ErrorKind::cancelled, "Ctrl-C"});
  add_worker("late", {ir::Stage::joint});
  CHECK(metrics.totals().at("tasks_cancelled") == 1);
  CHECK(metrics.totals().at("tasks") == 0);
}

TEST_CASE_METHOD(Cluster, "heartbeats keep a job open, but not beyond the limit") {
  say(request, 1);
  say(request, 2);
  for (int second = 0; second < 20; ++second) {
    say(Heartbeat{}, 1);
    pass(1);
  }
  CHECK(heard.at(1).is<Trace>());
  CHECK(heard.at(2).is<Retry>());
  pass(1);
  CHECK_THAT(heard.at(1).as<Failed>().message, Contains("more than 20 s"));
}

TEST_CASE_METHOD(Cluster, "a client with too many jobs is told to come again") {
  for (const int job : {1, 2, 3}) say(request, job);
  CHECK(heard.at(2).is<Trace>());
  CHECK(heard.at(3).is<Retry>());
  say(Failed{ir::ErrorKind::cancelled}, 1);
  say(request, 4);
  CHECK(heard.at(4).is<Trace>());
}

TEST_CASE_METHOD(Cluster, "so is one with too many queries of the cache") {
  for (const int job : {1, 2, 3}) say(CacheQuery{}, job);
  CHECK(jobs.open_queries.size() == 2);
  CHECK(heard.at(3).is<Retry>());
  jobs.open_queries.clear();
  say(CacheQuery{}, 4);
  CHECK(jobs.open_queries.size() == 1);
}

TEST_CASE_METHOD(Cluster, "a drain takes no new job, and waits a while for the open ones") {
  say(request, 1);
  tell(coordinator, Drain{});
  say(request, 2);
  CHECK(heard.at(2).is<Draining>());
  pass(3);
  CHECK_FALSE(stopped);
  pass(1);
  CHECK(heard.at(1).is<Draining>());
  CHECK(stopped);
}
