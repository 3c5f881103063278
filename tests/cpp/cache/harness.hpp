// Real stores in places of their own, a clock that tests turn by hand, and small requests.
#pragma once

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <thread>

#include "cache/leases/queues.hpp"
#include "ir/text.hpp"

namespace fxfarm::testing {

using namespace std::chrono_literals;

class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string pattern = "/tmp/fxfarm-test-XXXXXX";  // Short enough for a socket.
    path_ = mkdtemp(pattern.data());
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { std::filesystem::remove_all(path_); }
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// The settings of a directory store, or of a Redis that runs for as long as this object lives.
class TestStore {
 public:
  explicit TestStore(std::string_view kind) : settings{.home = home_.path()} {
    if (kind != "redis") return;
    const std::string socket = home_.path() / "redis.sock";
    const std::string log = home_.path() / "redis.log";
    const std::array<const char*, 10> words{"redis-server", "--port", "0",         "--unixsocket", socket.c_str(),
                                            "--save",       "",       "--logfile", log.c_str(),    nullptr};
    if (posix_spawnp(&redis_, words[0], nullptr, nullptr, const_cast<char**>(words.data()), environ) != 0) {
      throw std::runtime_error("redis-server is not installed");
    }
    settings.redis = "redis+unix://" + socket;
    for (const auto end = std::chrono::steady_clock::now() + 60s; !answers(); std::this_thread::sleep_for(5ms)) {
      if (std::chrono::steady_clock::now() > end) throw std::runtime_error("redis-server did not start");
    }
  }
  TestStore(const TestStore&) = delete;
  ~TestStore() {
    if (redis_ == 0) return;
    kill(redis_, SIGKILL);
    waitpid(redis_, nullptr, 0);
  }

 private:
  bool answers() const {
    try {
      return !cache::open_store(settings)->is_leased("probe");
    } catch (const ir::Error&) {
      return false;
    }
  }

  TemporaryDirectory home_;
  pid_t redis_ = 0;

 public:
  cache::Settings settings;
};

/// Lets a test act after each question about a lease, as another coordinator might.
class WatchedStore final : public cache::Store {
 public:
  WatchedStore(std::unique_ptr<Store> real, std::function<void()> after_question)
      : real_(std::move(real)), after_question_(std::move(after_question)) {}

  std::string location() const override { return real_->location(); }
  std::vector<std::optional<std::string>> get(const std::vector<std::string>& names, cache::Use use) override {
    return real_->get(names, use);
  }
  void touch(const std::vector<std::string>& names) override { real_->touch(names); }
  void put(const std::vector<Record>& records) override { real_->put(records); }
  void remove(const std::vector<std::string>& names) override { real_->remove(names); }
  std::vector<Listed> list(const std::string& prefix) override { return real_->list(prefix); }
  void add(const std::string& name, std::int64_t amount) override { real_->add(name, amount); }
  void trim() override { real_->trim(); }
  bool acquire(const std::string& name, const std::string& holder, std::chrono::milliseconds life) override {
    return watched(real_->acquire(name, holder, life));
  }
  void renew(const std::string& name, const std::string& holder, std::chrono::milliseconds life) override {
    real_->renew(name, holder, life);
  }
  bool is_leased(const std::string& name) override { return watched(real_->is_leased(name)); }

 private:
  bool watched(bool answer) const {
    after_question_();
    return answer;
  }

  std::unique_ptr<Store> real_;
  std::function<void()> after_question_;
};

/// Runs nothing until `settle`.
class ManualExecutor final : public cache::Executor {
 public:
  void run(std::function<void()> work, std::function<void()> then) override {
    at_store_.emplace_back([work, then] { work(), then(); });
  }
  void post(std::function<void()> then) override { posted_.push_back(std::move(then)); }
  cache::Time now() const override { return time; }

  void settle() {
    while (!posted_.empty() || (!mute && !at_store_.empty())) {
      auto& queue = posted_.empty() ? at_store_ : posted_;
      const std::function<void()> next = std::move(queue.front());
      queue.pop_front();
      next();
    }
  }

  cache::Time time;
  /// Calls to the store hang.
  bool mute = false;

 private:
  std::deque<std::function<void()>> at_store_;
  std::deque<std::function<void()>> posted_;
};

/// What a cache actor holds.
struct Coordinator {
  explicit Coordinator(const cache::Settings& settings)
      : store(std::make_shared<cache::OpenStore>(settings)),
        calls(store, executor, [](const std::string&) {}),
        queues(calls, executor, settings.lease_deadline) {}

  void pass(std::chrono::milliseconds time) {
    executor.time += time;
    calls.tick();
    queues.tick();
    executor.settle();
  }

  std::shared_ptr<cache::OpenStore> store;
  ManualExecutor executor;
  cache::StoreCalls calls;
  cache::LeaseQueues queues;
};

/// One op on a matrix with `rows`, which may be "s0".
inline ir::Program program_of(std::string_view op = "torch.sin", std::string_view rows = "8", std::int64_t sample = 8) {
  ir::Program program{.level = ir::Level::dynamo};
  if (rows == "s0") program.symbols.push_back({.sample = sample, .range = {.lower = 2}});
  program.graph = ir::parse_graph(
      fmt::format("graph(%x: float32[{0}, 64]) {{\n %y: float32[{0}, 64] = {1}(%x)\n return %y\n}}", rows, op));
  return program;
}

inline messages::CompileRequest request_of(ir::Program program = program_of()) {
  return {.program = std::move(program), .state = {.inputs = {{}}}, .torch_build = "2.14.1", .client_build = "client"};
}

inline cache::Key key_of(const messages::CompileRequest& request, const cache::Compiler& compiler = {"build", {}}) {
  return cache::make_key(1, request.program, request, compiler, ir::PreGradTiming::late);
}

}  // namespace fxfarm::testing
