#include "cache/store_calls.hpp"

#include <fmt/format.h>

#include <utility>

#include "cache/seal.hpp"
#include "messages/private_files.hpp"

namespace fxfarm::cache {
namespace {

const std::string no_answer = "it does not answer";

}  // namespace

OpenStore::OpenStore(const Settings& settings) : store(open_store(settings)), secret(signing_key(settings)) {
  if (settings.redis.empty()) messages::prepare_home(settings.home);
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
  if (mute_) return executor_.post([this, id] { finish(id, no_answer); });

  const auto cause = std::make_shared<Failure>();
  executor_.run(
      [store = store_, name_space, work = std::move(work), abandoned, cause] {
        try {
          if (!*abandoned) work(store->records(name_space));
        } catch (const std::exception& error) {
          *cause = error.what();
        }
      },
      [this, id, cause] { finish(id, *cause); });
}

std::string StoreCalls::note_failure(std::string_view cause) const {
  std::string failure = store_->failure_text(cause);
  on_failure_(failure);
  return failure;
}

void StoreCalls::tick() {
  if (open_.empty() || executor_.now() < open_.begin()->second.deadline) return;
  if (!std::exchange(mute_, true)) probe();
  for (const std::uint64_t last = last_id_; !open_.empty() && open_.begin()->first <= last;) {
    finish(open_.begin()->first, no_answer);
  }
}

void StoreCalls::finish(std::uint64_t id, const Failure& cause) {
  auto call = open_.extract(id);
  if (call.empty()) return;
  *call.mapped().abandoned = true;
  const Failure failure = cause ? Failure(note_failure(*cause)) : std::nullopt;
  if (call.mapped().then) call.mapped().then(failure);
}

/// A quick refusal ends the silence too: trying a store that refuses costs a job nothing.
void StoreCalls::probe() {
  executor_.run(
      [store = store_] {
        try {
          store->store->is_leased(store->records("").name(Kind::lease, "probe"));
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only the time matters
        }
      },
      [this, start = executor_.now()] {
        mute_ = executor_.now() - start >= patience;
        if (mute_) probe();
      });
}

}  // namespace fxfarm::cache
