// Jobs against the real cache logic and real stores, with scripted clients and workers.
#include <catch2/catch.hpp>
#include <list>

#include "actors/job/job.hpp"
#include "cache/admin/admin.hpp"
#include "cache/harness.hpp"

namespace fxfarm::testing {
namespace {

using actors::Future;
using actors::Promise;
using Catch::Contains;
using ir::ErrorKind;
using ir::Stage;
using messages::CacheResult;
using messages::CompileRequest;
using Steps = std::vector<std::string>;

template <class T>
Future<T> ready(T value) {
  co_return value;
}

/// How a client and its workers behave.
struct Script {
  /// The client's trace waits for `Client::resume`.
  bool slow_trace = false;
  bool native_declines = true;
  std::optional<ErrorKind> trace_fails;
  std::optional<ErrorKind> worker_fails;
  /// The op in the traced graph.
  std::string traced_op = "aten.sin.default";
  std::vector<ir::Expr> guards;
  std::string pass_digest = "digest";
  std::optional<std::string> pass_adds;
  /// What the client's passes read.
  messages::Manifest manifest;
  cache::JobAccess access = {.name_space = "team"};
};

class Client final : public actors::JobPorts {
 public:
  Client(Coordinator& farm, CompileRequest request, Script script)
      : farm_(farm), script_(std::move(script)), program_(request.program) {
    static int jobs = 0;
    script_.access.job = std::to_string(++jobs);
    job_.emplace(*this, std::move(request), cache::Compiler{"build", {}}, script_.access);
    running_.emplace(run());
    farm_.executor.settle();
  }

  void resume() {
    gate_.deliver(true);
    farm_.executor.settle();
  }
  void die() {
    running_.reset();
    farm_.queues.leave(script_.access.job);
    farm_.executor.settle();
  }

  Steps steps;
  std::optional<messages::Compiled> reply;
  std::optional<messages::Failed> failure;

 private:
  Future<void> run() {
    try {
      reply = co_await job_->run();
    } catch (const ir::Error& error) {
      failure = {error.kind(), error.what()};
    }
    farm_.queues.leave(script_.access.job);
  }

  ir::Program traced() const {
    ir::Program joint = program_;
    joint.level = ir::Level::joint;
    joint.graph.nodes[0].op = script_.traced_op;
    joint.guards = script_.guards;
    return joint;
  }

  Future<messages::PassesDone> ask(messages::RunPasses request) override {
    steps.push_back(fmt::format("python {}", ir::name_of(request.stage)));
    return ready(messages::PassesDone{
        {}, script_.pass_adds, {{request.stage, "mine"}}, {script_.pass_digest}, script_.manifest});
  }
  Future<messages::Traced> ask(messages::Trace) override {
    steps.emplace_back("trace");
    if (script_.slow_trace) co_await gate_.future();
    if (script_.trace_fails) throw ir::Error(*script_.trace_fails, "the trace failed");
    co_return messages::Traced{traced()};
  }
  Future<messages::Built> ask(messages::Build request) override {
    steps.emplace_back(request.is_kept ? "inductor" : "inductor, for itself");
    if (script_.slow_trace) co_await gate_.future();
    co_return messages::Built{.artifact = {script_.traced_op},
                              .guards = script_.guards,
                              .passes = {.opaque = script_.pass_adds, .manifest = script_.manifest}};
  }
  Future<messages::ReadsChecked> ask(messages::CheckReads request) override {
    messages::ReadsChecked answer;
    for (const messages::Read& read : request.reads) {
      steps.push_back("check " + read.what);
      const auto own = std::ranges::find(script_.manifest.reads, read.what, &messages::Read::what);
      answer.digests.push_back(own == script_.manifest.reads.end() ? "absent" : own->digest);
    }
    return ready(answer);
  }
  void tell(messages::Heartbeat) override {}

  Future<messages::StageResult> ask(messages::StageTask task) override {
    steps.push_back(fmt::format("{}..{}", ir::name_of(task.first), ir::name_of(task.last)));
    messages::StageResult result;
    if (task.first == Stage::frontend && script_.native_declines) {
      result.declined = "an unknown op";
    } else if (script_.worker_fails) {
      throw ir::Error(*script_.worker_fails, "the worker failed");
    } else if (task.last != Stage::fusion) {
      result.program = traced();
    } else {
      result.artifact = {.symbols = task.program.symbols, .guards = script_.guards, .kernels = {{script_.traced_op}}};
      result.kernels.resize(1);
    }
    co_return result;
  }
  Future<messages::CodegenResult> ask(messages::CodegenTask task) override {
    steps.emplace_back("codegen");
    return ready(messages::CodegenResult{{{task.kernels.at(0).symbol}}});
  }
  Future<messages::LinkResult> ask(messages::LinkTask task) override {
    steps.emplace_back("link");
    return ready(messages::LinkResult{task.objects.at(0)});
  }

  Future<cache::Arbitration> ask(cache::Arbitrate request) override {
    co_return cache::arbitrate(request.wanted, request.passes);
  }
  Future<cache::Found> ask(cache::Lookup request) override {
    const Promise<cache::Found> promise;
    farm_.queues.look_up(request, [=, this](const cache::Found& found) { later(promise, found); });
    return promise.future();
  }
  Future<cache::Published> ask(cache::Publish request) override {
    const Promise<cache::Published> promise;
    farm_.queues.publish(request, [=, this](const cache::Published& published) { later(promise, published); });
    return promise.future();
  }
  Future<cache::FoundKernels> ask(cache::FindKernels request) override {
    return ready(find_kernels(farm_.store->records(request.access.name_space), request));
  }
  void tell(cache::KeepKernels request) override {
    keep_kernels(farm_.store->records(request.access.name_space), request);
  }

  /// As a message between actors would arrive.
  template <class T>
  void later(const Promise<T>& promise, const T& value) {
    farm_.executor.post([=] { promise.deliver(value); });
  }

  Coordinator& farm_;
  Script script_;
  ir::Program program_;
  Promise<bool> gate_;
  std::optional<actors::Job> job_;
  std::optional<Future<void>> running_;
};

struct Farm {
  Client& start(CompileRequest request = request_of(), Script script = {}) {
    return clients.emplace_back(first, std::move(request), std::move(script));
  }
  Client& start_on_second(Script script = {}) { return clients.emplace_back(second, request_of(), std::move(script)); }
  cache::Records records() const { return first.store->records("team"); }
  std::int64_t stat(const std::string& name) const { return cache::answer(records(), {}, true).counts.at(name); }

  TestStore place{GENERATE("directory", "redis")};
  Coordinator first{place.settings};
  Coordinator second{place.settings};
  std::list<Client> clients;
};

CacheResult result(const Client& client) {
  REQUIRE(client.reply);
  return client.reply->cache;
}

CompileRequest with_passes(const std::vector<Stage>& stages, const std::optional<std::string>& uuid = "1") {
  CompileRequest request = request_of();
  for (const Stage stage : stages) request.passes.push_back({{stage, "mine", uuid}});
  return request;
}

CompileRequest with_rows(std::int64_t rows) { return request_of(program_of("torch.sin", "s0", rows)); }

const Steps whole_compile{"frontend..fusion", "trace", "joint..fusion", "codegen", "link"};

TEST_CASE_METHOD(Farm, "a miss compiles, and a hit asks nobody") {
  const Client& cold = start();
  CHECK(result(cold) == CacheResult::miss);
  CHECK(cold.steps == whole_compile);
  CHECK((cold.reply->tracer == ir::Tracer::client && cold.reply->declined == "an unknown op"));

  const Client& warm = start_on_second();
  CHECK(result(warm) == CacheResult::hit);
  CHECK((warm.steps.empty() && !warm.reply->tracer && !warm.reply->reason));
  CHECK(warm.reply->artifact == cold.reply->artifact);
  CHECK((stat("hits") == 1 && stat("misses") == 1 && first.queues.idle() && first.calls.idle()));
}

TEST_CASE_METHOD(Farm, "another graph reuses kernels, and says how it differs") {
  start();
  const Client& other = start(request_of(program_of("torch.sin", "16")), {.native_declines = false});
  CHECK(other.steps == Steps{"frontend..fusion", "link"});
  CHECK((other.reply->kernels_built == 0 && other.reply->kernels_reused == 1));
  CHECK(other.reply->reason == "input 0: size [8, 64] -> [16, 64]");
  CHECK(start(request_of(), {.access = {.name_space = "others"}}).steps == whole_compile);
}

TEST_CASE_METHOD(Farm, "Python passes run before the C++ passes of their stage") {
  const CompileRequest request = with_passes({Stage::pre_grad, Stage::joint, Stage::post_grad});
  CHECK(start(request, {.native_declines = false}).steps ==
        Steps{"python pre_grad", "frontend..frontend", "python joint", "joint..partition", "python post_grad",
              "post_grad..fusion", "codegen", "link"});
  CHECK(start(request).steps.empty());
}

TEST_CASE_METHOD(Farm, "a joint pass without a UUID bypasses all but the kernel cache") {
  start(with_passes({Stage::joint}, std::nullopt));
  const Client& again = start(with_passes({Stage::joint}, std::nullopt));
  CHECK(result(again) == CacheResult::bypass);
  CHECK(again.reply->reason == "the joint pass mine has no UUID");
  CHECK((again.reply->kernels_reused == 1 && again.reply->warnings.size() == 1 && stat("entries") == 0));
}

TEST_CASE_METHOD(Farm, "an opaque graph is traced every time, and cached by its joint graph") {
  CompileRequest request = request_of();
  request.opaque = "the custom op my.op";
  start(request);
  const Client& same = start(request);
  CHECK((result(same) == CacheResult::hit && same.steps == Steps{"trace"}));
  CHECK(start(request, {.traced_op = "aten.cos.default"}).reply->reason ==
        "op 0: aten.sin.default -> aten.cos.default");
}

TEST_CASE_METHOD(Farm, "a late pass that adds a custom op moves its graph to the second level") {
  const CompileRequest request = with_passes({Stage::pre_grad});
  CHECK(result(start(request, {.pass_adds = "my.op"})) == CacheResult::miss);
  const Client& same = start(request, {.pass_adds = "my.op"});
  CHECK((result(same) == CacheResult::hit && same.steps == Steps{"python pre_grad", "trace"}));
  CHECK(result(start(request, {.traced_op = "aten.cos.default", .pass_adds = "my.op"})) == CacheResult::miss);
}

Script reading(const std::vector<std::pair<std::string, std::string>>& found, Script script = {}) {
  for (const auto& [what, digest] : found) script.manifest.reads.push_back({Stage::joint, "mine", what, digest});
  return script;
}

TEST_CASE_METHOD(Farm, "each set of values that passes read has an entry, without the reads of the others") {
  const CompileRequest request = with_passes({Stage::joint});
  const Script a = reading({{"mode", "a"}, {"file a", "1"}});
  const Script b = reading({{"mode", "b"}, {"file b", "1"}});
  const Client& cold = start(request, a);
  CHECK(start(request, b).reply->reason == "reads of pass mine (joint): mode changed");
  const Client& warm = start(request, a);
  CHECK((result(warm) == CacheResult::hit && warm.reply->key == cold.reply->key));
  CHECK(start(request, b).steps == Steps{"check mode", "check file b"});
  CHECK(start(request, reading({{"mode", "a"}, {"file a", "2"}})).reply->reason ==
        "reads of pass mine (joint): file a changed");
}

TEST_CASE_METHOD(Farm, "many reads are checked in a few steps, and each of them counts") {
  const CompileRequest request = with_passes({Stage::joint});
  Script script;
  for (int i = 0; i < 20; ++i) script = reading({{fmt::format("variable {}", i), "1"}}, script);
  start(request, script);
  CHECK((result(start(request, script)) == CacheResult::hit && stat("entries") == 6));
  script.manifest.reads.back().digest = "2";
  CHECK(result(start(request, script)) == CacheResult::miss);
}

TEST_CASE_METHOD(Farm, "waiters that read other values compile beside each other, and the rest join") {
  const CompileRequest request = with_passes({Stage::joint});
  const auto rank = [&](const std::string& value) -> Client& {
    return start(request, reading({{"RANK", value}}, {.slow_trace = true}));
  };
  Client &zero = rank("0"), &one = rank("1"), &two = rank("2"), &zero_again = rank("0"), &two_again = rank("2");
  zero.resume();
  CHECK(result(zero_again) == CacheResult::joined);
  CHECK((one.steps.back() == "trace" && two.steps.back() == "trace" && two_again.steps == Steps{"check RANK"}));
  two.resume();
  one.resume();
  CHECK((result(one) == CacheResult::miss && result(two_again) == CacheResult::joined));
  CHECK((two_again.reply->key == two.reply->key && two.reply->key != one.reply->key && first.queues.idle()));
}

TEST_CASE_METHOD(Farm, "a result is stored under what was read, if that changed since the lookup") {
  const CompileRequest request = with_passes({Stage::joint});
  const Client& cold = start(request, reading({{"file", "1"}}));
  cache::Trail trail({{"job", "team"}, std::make_shared<cache::Key>(key_of(request)), {}});
  trail.follow(reading({{"file", "2"}}).manifest.reads);
  trail.follow(reading({{"only with 2", "1"}}).manifest.reads);
  trail.complete(reading({{"file", "1"}}).manifest.reads);
  CHECK(trail.end().key->digest == cold.reply->key);
}

TEST_CASE_METHOD(Farm, "a compile whose reads are not all known serves nobody, and holds up nobody after it") {
  const CompileRequest request = with_passes({Stage::joint});
  const Script script{.slow_trace = true, .manifest = {.incomplete = "it started a process"}};
  Client &leader = start(request, script), &second_in_line = start(request, script), &third = start(request, script);
  leader.resume();
  third.resume();
  second_in_line.resume();
  for (const Client* client : {&leader, &second_in_line, &third}) {
    CHECK((result(*client) == CacheResult::bypass && client->reply->reason == "it started a process"));
  }
  CHECK(stat("artifacts") == 0);
  CHECK(result(start(request)) == CacheResult::miss);
  CHECK(result(start(request)) == CacheResult::hit);
}

TEST_CASE_METHOD(Farm, "a key holds a variant for each set of guards, and a waiter checks them") {
  const ir::Expr even = ir::parse_expr("eq(mod(s0, 2), 0)");
  const ir::Expr odd = ir::parse_expr("ne(mod(s0, 2), 0)");
  Client& eight = start(with_rows(8), {.slow_trace = true, .guards = {even}});
  const Client& thirteen = start(with_rows(13), {.guards = {odd}});
  const Client& sixteen = start(with_rows(16));
  eight.resume();
  first.pass(50ms);
  CHECK(result(sixteen) == CacheResult::joined);
  CHECK(result(thirteen) == CacheResult::miss);
  CHECK_THAT(*thirteen.reply->reason, Contains("guards hold") && Contains("s0 = 13"));
  CHECK(start(with_rows(4)).reply->artifact == eight.reply->artifact);
  CHECK(start(with_rows(5)).reply->artifact == thirteen.reply->artifact);
  CHECK((stat("entries") == 1 && stat("artifacts") == 2));
}

TEST_CASE_METHOD(Farm, "clients of two coordinators wait for one compile") {
  Client& holder = start(request_of(), {.slow_trace = true});
  const std::array waiters{&start(), &start_on_second(), &start_on_second()};
  second.pass(50ms);
  for (const Client* waiter : waiters) CHECK_FALSE(waiter->reply);
  holder.resume();
  second.pass(50ms);
  for (const Client* waiter : waiters) CHECK((result(*waiter) == CacheResult::joined && waiter->steps.empty()));
  CHECK(stat("joined") == 3);
}

TEST_CASE_METHOD(Farm, "a waiter takes over from a holder that is lost") {
  const std::string fate = GENERATE("dies", "stalls", "fails in its own Python", "loses its worker");
  Script script{.slow_trace = true};
  if (fate == "fails in its own Python") script.trace_fails = ErrorKind::internal;
  if (fate == "loses its worker") script.worker_fails = ErrorKind::unavailable;
  Client& holder = start(request_of(), script);
  const Client& next = start();
  const Client& last = start();
  if (fate == "dies") {
    holder.die();
  } else if (fate == "stalls") {
    first.pass(place.settings.lease_deadline + 1s);
  } else {
    holder.resume();
  }
  first.pass(50ms);
  CHECK((result(next) == CacheResult::miss && next.steps == whole_compile));
  CHECK(result(last) == CacheResult::joined);
  if (fate != "stalls") return;
  holder.resume();
  CHECK(holder.reply->artifact == next.reply->artifact);
}

TEST_CASE_METHOD(Farm, "a lease that ends at any moment of a claim has one successor") {
  cache::Store& store = *first.store->store;
  const std::string lease = records().name(cache::Kind::lease, key_of(request_of()).digest);
  REQUIRE(store.acquire(lease, "another", 50s));
  int calls_left = GENERATE(1, 2, 3);
  second.store->store = std::make_unique<WatchedStore>(std::move(second.store->store), [&] {
    if (--calls_left == 0) store.renew(lease, "another", 0ms);
  });
  const Client& successor = start_on_second({.slow_trace = true});
  for (int tick = 0; tick < 3; ++tick) second.pass(50ms);
  CHECK_FALSE(successor.steps.empty());
  CHECK(start().steps.empty());
}

TEST_CASE_METHOD(Farm, "a holder renews its lease") {
  start(request_of(), {.slow_trace = true});
  const std::string lease = records().name(cache::Kind::lease, key_of(request_of()).digest);
  const std::string record = *first.store->store->get({lease}, cache::Use::inspection)[0];
  first.store->store->renew(lease, record.substr(0, record.find(' ')), 1500ms);
  first.pass(cache::LeaseQueues::renewal_interval);
  std::this_thread::sleep_for(1600ms);
  CHECK(first.store->store->is_leased(lease));
}

TEST_CASE_METHOD(Farm, "a deterministic error of the farm is shared with the waiters, but not stored") {
  Client& holder = start(request_of(), {.slow_trace = true, .worker_fails = ErrorKind::internal});
  const Client& waiter = start();
  holder.resume();
  CHECK((waiter.failure && waiter.failure == holder.failure && waiter.steps.empty()));
  CHECK(result(start()) == CacheResult::miss);
}

TEST_CASE_METHOD(Farm, "the verdict that a graph is unsupported is stored, for its sizes only") {
  const Client& judged = start(with_rows(8), {.trace_fails = ErrorKind::unsupported});
  const Client& again = start(with_rows(8));
  CHECK((again.failure && again.failure == judged.failure && again.steps.empty()));
  CHECK(result(start(with_rows(9))) == CacheResult::miss);
}

TEST_CASE_METHOD(Farm, "a read-only client stores nothing and leads nobody, but joins") {
  CompileRequest request = request_of();
  request.options.cache = ir::CacheMode::read_only;
  Client& reader = start(request, {.slow_trace = true});
  CHECK(start(request).steps == whole_compile);
  reader.resume();
  CHECK(first.store->store->list("team/").empty());

  Client& holder = start(request_of(), {.slow_trace = true});
  const Client& waiter = start_on_second({.access = {.name_space = "team", .read_only = true}});
  holder.resume();
  second.pass(50ms);
  CHECK(result(waiter) == CacheResult::joined);
}

TEST_CASE_METHOD(Farm, "audit names the pass whose output differs, and replaces the entry") {
  CompileRequest request = with_passes({Stage::joint});
  start(request);
  request.options.audit = true;
  const Client& same = start(request);
  CHECK((result(same) == CacheResult::hit && same.reply->warnings.empty() && same.reply->kernels_built == 1));

  const Client& differs = start(request, {.traced_op = "aten.cos.default", .pass_digest = "other"});
  CHECK(result(differs) == CacheResult::miss);
  CHECK_THAT(differs.reply->warnings.at(0), Contains("the joint pass mine gave a different graph"));
  CHECK(differs.reply->artifact != same.reply->artifact);
  CHECK(start(with_passes({Stage::joint})).reply->artifact == differs.reply->artifact);
  CHECK(stat("artifacts") == 1);
}

CompileRequest for_inductor() {
  CompileRequest request = request_of();
  request.options.compiler = messages::Builder::inductor;
  return request;
}

TEST_CASE_METHOD(Farm, "clients wait for another's Inductor until a deadline of its own") {
  const Script script{.slow_trace = true, .access = {.name_space = "team", .lease_deadline = 20min}};
  start(for_inductor(), script);
  Client& next = start(for_inductor(), script);
  const Client& last = start(for_inductor(), script);
  first.pass(place.settings.lease_deadline + 1min);
  CHECK(next.steps.empty());
  first.pass(15min);
  CHECK(next.steps == Steps{"inductor"});
  next.resume();
  CHECK((result(last) == CacheResult::joined && last.steps.empty()));
  CHECK(result(start()) == CacheResult::miss);
}

TEST_CASE_METHOD(Farm, "if Inductor leaves nothing to store, the waiters compile side by side") {
  Client& holder = start(for_inductor(), {.slow_trace = true, .manifest = {.incomplete = "Inductor failed"}});
  const Client& one = start(for_inductor(), {.slow_trace = true});
  Client& other = start(for_inductor(), {.slow_trace = true});
  holder.resume();
  CHECK((result(holder) == CacheResult::bypass && one.steps == Steps{"inductor"} && other.steps == one.steps));
  other.resume();
  CHECK(result(start(for_inductor())) == CacheResult::hit);
}

TEST_CASE_METHOD(Farm, "code that a client cannot load is built again, once") {
  CompileRequest request = for_inductor();
  request.unusable = start(for_inductor()).reply->artifact_id;
  CHECK(result(start(request, {.traced_op = "other"})) == CacheResult::miss);
  CHECK(start(request).reply->artifact.data == "other");
  CHECK(stat("artifacts") == 1);
}

TEST_CASE_METHOD(Farm, "what only a trace shows is left to the client's further jobs") {
  start(for_inductor(), {.pass_adds = "my.op"});
  const Client& later = start(for_inductor());
  CHECK((later.steps.empty() && later.reply->declined == "my.op" && later.reply->artifact.data.empty()));
}

TEST_CASE_METHOD(Farm, "audit keeps a custom op that a pass now adds out of the first level") {
  CompileRequest request = with_passes({Stage::pre_grad});
  start(request);
  request.options.audit = true;
  CHECK(result(start(request, {.pass_digest = "other", .pass_adds = "my.op"})) == CacheResult::miss);
  CHECK(start(with_passes({Stage::pre_grad}), {.pass_adds = "my.op"}).steps.at(1) == "trace");
}

TEST_CASE_METHOD(Farm, "a mute store costs one time-out, still lets clients join, and is used again when it answers") {
  first.executor.mute = true;
  Client& holder = start(request_of(), {.slow_trace = true});
  first.pass(cache::StoreCalls::patience - 1ms);
  CHECK(holder.steps.empty());
  first.pass(1ms);
  const Client& waiter = start();
  holder.resume();
  CHECK((result(holder) == CacheResult::bypass && result(waiter) == CacheResult::joined));
  CHECK_THAT(*holder.reply->reason, Contains("does not answer"));
  CHECK((holder.reply->warnings.size() == 1 && waiter.reply->warnings == holder.reply->warnings));

  first.executor.mute = false;
  first.pass(10s);
  CHECK(start().reply->warnings.empty());
  CHECK(result(start()) == CacheResult::hit);
}

}  // namespace
}  // namespace fxfarm::testing
