#include "actors/cache_actor.hpp"

#include <asio/post.hpp>
#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/log.hpp"
#include "cache/admin/trial.hpp"
#include "cache/leases/queues.hpp"

namespace fxfarm::actors {
namespace {

using cache::Records;
using Failure = cache::StoreCalls::Failure;

/// The delay before a job hears that another coordinator has stored its entry. An idle actor does not tick.
constexpr std::chrono::milliseconds tick_interval{50};
/// A store that is down fails every call, and one line a while says so as well.
constexpr std::chrono::seconds log_interval{30};

class Cache final : public CacheActor::base, private cache::Executor {
 public:
  Cache(caf::actor_config& config, std::shared_ptr<const cache::OpenStore> store,
        std::shared_ptr<asio::thread_pool> threads, std::chrono::seconds lease_deadline,
        std::shared_ptr<Metrics> metrics)
      : CacheActor::base(config), store_(std::move(store)), threads_(std::move(threads)), metrics_(std::move(metrics)) {
    calls_.emplace(store_, executor(), [this](const std::string& failure) { report(failure); });
    queues_.emplace(*calls_, executor(), lease_deadline);
  }

  behavior_type make_behavior() override {
    set_down_handler([this](const caf::down_msg& down) {
      if (auto job = jobs_.extract(down.source.id())) queues_->leave(job.mapped());
    });
    // The answer to a job that was cancelled bounces.
    set_error_handler([](const caf::error&) {});
    return {
        [](const cache::Arbitrate& request) -> caf::result<cache::Arbitration> {
          try {
            return cache::arbitrate(request.wanted, request.passes);
          } catch (const ir::Error& error) {
            return to_error(error);
          }
        },
        [this](const cache::Lookup& lookup) { return look_up(lookup); },
        [this](cache::Publish& request) { return publish(std::move(request)); },
        [this](cache::FindGraphs& request) { return find(std::move(request), cache::find_graphs); },
        [this](cache::FindKernels& request) { return find(std::move(request), cache::find_kernels); },
        [this](cache::KeepKernels& request) { keep_kernels(std::move(request)); },
        [this](CheckStore& request) { check_store(std::move(request)); },
        [](const Continuation& next) { next.run(); },
    };
  }

  /// Open promises, and work that came after the threads had ended, refer to this actor and would keep it alive.
  void on_exit() override {
    queues_.reset();
    calls_.reset();
    threads_.reset();
  }

 private:
  cache::Executor& executor() { return *this; }

  caf::typed_response_promise<cache::Found> look_up(const cache::Lookup& lookup) {
    if (const auto& job = current_sender(); job && jobs_.emplace(job->id(), lookup.access.job).second) monitor(job);
    auto promise = make_response_promise<cache::Found>();
    queues_->look_up(lookup, [promise](cache::Found found) mutable { promise.deliver(std::move(found)); });
    return promise;
  }

  caf::typed_response_promise<cache::Published> publish(cache::Publish request) {
    auto promise = make_response_promise<cache::Published>();
    queues_->publish(std::move(request), [this, promise](cache::Published published) mutable {
      promise.deliver(std::move(published));
      trim();
    });
    return promise;
  }

  template <class Request, class Found>
  caf::typed_response_promise<Found> find(Request request, Found (*read)(const Records&, const Request&)) {
    auto promise = make_response_promise<Found>();
    const auto found = std::make_shared<Found>();
    const std::string name_space = request.access.name_space;
    calls_->call(
        name_space,
        [request = std::move(request), read, found](const Records& records) { *found = read(records, request); },
        [promise, found](const Failure& failure) mutable {
          promise.deliver(failure ? Found{.store_failure = failure} : std::move(*found));
        });
    return promise;
  }

  void keep_kernels(cache::KeepKernels request) {
    const std::string name_space = request.access.name_space;
    calls_->call(
        name_space, [request = std::move(request)](const Records& records) { cache::keep_kernels(records, request); },
        [this](const Failure&) { trim(); });
  }

  void check_store(CheckStore request) {
    calls_->call("", cache::try_store, [this, reply = std::move(request.reply)](const Failure& failure) {
      reply({store_->store->location(), !failure, failure.value_or("")});
    });
  }

  /// With no deadline: it may take long on a large store that is well.
  void trim() {
    asio::post(*threads_, [store = store_] {
      try {
        store->store->trim();
      } catch (const ir::Error& error) {
        log(LogLevel::warning, "cache eviction failed", {{"cause", error.what()}});
      }
    });
  }

  void report(const std::string& failure) {
    metrics_->count("store_errors");
    if (last_logged_ && now() - *last_logged_ < log_interval) return;
    last_logged_ = now();
    log(LogLevel::warning, "cache store failed", {{"cause", failure}});
  }

  void run(std::function<void()> work, std::function<void()> then) override {
    asio::post(*threads_, [self = CacheActor(this), work = std::move(work), then = std::move(then)] {
      work();
      caf::anon_send(self, Continuation{then});
    });
    keep_ticking();
  }

  void post(std::function<void()> then) override {
    caf::anon_send(CacheActor(this), Continuation{std::move(then)});
    keep_ticking();
  }

  cache::Time now() const override { return std::chrono::steady_clock::now(); }

  void keep_ticking() {
    if (std::exchange(ticking_, true)) return;
    delayed_send(CacheActor(this), tick_interval, Continuation{[this] {
                   ticking_ = false;
                   calls_->tick();
                   queues_->tick();
                   if (!calls_->idle() || !queues_->idle()) keep_ticking();
                 }});
  }

  std::shared_ptr<const cache::OpenStore> store_;
  std::shared_ptr<asio::thread_pool> threads_;
  std::shared_ptr<Metrics> metrics_;
  std::optional<cache::StoreCalls> calls_;
  std::optional<cache::LeaseQueues> queues_;
  /// The jobs that are monitored.
  std::map<caf::actor_id, std::string> jobs_;
  bool ticking_ = false;
  std::optional<cache::Time> last_logged_;
};

}  // namespace

CacheActor spawn_cache_actor(caf::actor_system& system, std::shared_ptr<const cache::OpenStore> store,
                             std::shared_ptr<asio::thread_pool> threads, std::chrono::seconds lease_deadline,
                             std::shared_ptr<Metrics> metrics) {
  return system.spawn<Cache>(std::move(store), std::move(threads), lease_deadline, std::move(metrics));
}

}  // namespace fxfarm::actors
