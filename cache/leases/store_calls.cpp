#include "cache/leases/store_calls.hpp"

#include <fmt/format.h>

#include <utility>

#include "cache/entries/seal.hpp"
#include "cache/stores/failures.hpp"
#include "host/private_files.hpp"

namespace fxfarm::cache {
OpenStore::OpenStore(const Settings& settings) : store(open_store(settings)), secret(signing_key(settings)) {
  if (settings.redis.empty() || settings.keys.empty()) host::prepare_home(settings.home);
}

std::string OpenStore::failure_text(std::string_view cause) const {
  return fmt::format("the cache store {} failed: {}", store->location(), cause);
}

StoreCalls::StoreCalls(std::shared_ptr<const OpenStore> store, Executor& executor,
                       std::function<void(const std::string&)> on_failure)
    : store_(std::move(store)), executor_(executor), on_failure_(std::move(on_failure)) {}

void StoreCalls::call(const std::string& name_space, Work work, Then then) {
  const std::uint64_t id = ++last_id_;
  const auto abandoned = std::make_shared<std::atomic<bool>>(false);
  open_[id] = {executor_.now() + patience, std::move(then), abandoned};
  if (silence_) return executor_.post([this, id, cause = silence_] { finish(id, cause); });

  const auto cause = std::make_shared<Failure>();
  const auto waited_in_vain = std::make_shared<bool>(false);
  executor_.run(
      [store = store_, name_space, work = std::move(work), abandoned, cause, waited_in_vain] {
        try {
          if (!*abandoned) work(store->records(name_space));
        } catch (const std::exception& error) {
          *cause = error.what();
          *waited_in_vain = dynamic_cast<const NoAnswer*>(&error) != nullptr;
        }
      },
      [this, id, cause, waited_in_vain] {
        if (*waited_in_vain && open_.contains(id)) fall_silent(**cause);
        finish(id, *cause);
      });
}

std::string StoreCalls::note_failure(std::string_view cause) const {
  std::string failure = store_->failure_text(cause);
  on_failure_(failure);
  return failure;
}

void StoreCalls::tick() {
  if (open_.empty() || executor_.now() < open_.begin()->second.deadline) return;
  fall_silent(NoAnswer().what());
  for (const std::uint64_t last = last_id_; !open_.empty() && open_.begin()->first <= last;) {
    finish(open_.begin()->first, Failure(silence_));
  }
}

void StoreCalls::finish(std::uint64_t id, const Failure& cause) {
  auto call = open_.extract(id);
  if (call.empty()) return;
  *call.mapped().abandoned = true;
  const Failure failure = cause ? Failure(note_failure(*cause)) : std::nullopt;
  if (call.mapped().then) call.mapped().then(failure);
}

void StoreCalls::fall_silent(const std::string& cause) {
  if (silence_) return;
  silence_ = cause;
  probe();
}

/// A quick refusal ends the silence too: trying a store that refuses costs a job nothing.
void StoreCalls::probe() {
  const auto waited_in_vain = std::make_shared<bool>(false);
  executor_.run(
      [store = store_, waited_in_vain] {
        try {
          store->store->probe();
        } catch (const std::exception& error) {
          *waited_in_vain = dynamic_cast<const NoAnswer*>(&error) != nullptr;
        }
      },
      [this, waited_in_vain, start = executor_.now()] {
        if (*waited_in_vain || executor_.now() - start >= patience) return probe();
        silence_.reset();
      });
}

}  // namespace fxfarm::cache
