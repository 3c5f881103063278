#include "transport/connection.hpp"

#include <algorithm>
#include <atomic>
#include <random>

#include "transport/exchange.hpp"
#include "transport/url.hpp"

namespace fxfarm::transport {
namespace {

using messages::Message;

std::shared_ptr<Exchange> make_exchange(Destination destination) {
  // Clients that share a list spread over its coordinators.
  std::ranges::shuffle(destination.urls, std::random_device());
  return {new Exchange(std::move(destination)), [](Exchange* exchange) {
            if (exchange->is_ours()) delete exchange;
          }};
}

Exchange& in_this_process(const std::shared_ptr<Exchange>& exchange) {
  if (!exchange->is_ours()) throw ir::Error(ir::ErrorKind::cancelled, "the job belongs to the parent process");
  return *exchange;
}

}  // namespace

/// It has no mutex, which a fork could leave locked.
struct Connection::State {
  explicit State(Destination to)
      : destination(std::move(to)), current(new std::shared_ptr(make_exchange(destination))) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { delete current.load(); }

  const Destination destination;
  std::atomic<std::shared_ptr<Exchange>*> current;
};

Connection::Connection(std::vector<std::string> urls, const std::string& key_file) {
  urls = urls_in(urls);
  Destination destination{std::move(urls)};
  if (!key_file.empty()) destination.credentials = read_credentials(key_file);
  state_ = std::make_unique<State>(std::move(destination));
}

Connection::Connection(EmbeddedFarm farm) {
  farm.home = std::filesystem::absolute(farm.home);
  for (auto& plugin : farm.plugins) plugin = std::filesystem::absolute(plugin);
  state_ = std::make_unique<State>(Destination{.embedded = std::move(farm)});
}

Connection::~Connection() = default;

std::shared_ptr<Exchange> Connection::exchange() {
  std::shared_ptr<Exchange>* seen = state_->current.load();
  if ((*seen)->is_ours()) return *seen;
  // The parent's is left where it is: another thread may be reading it.
  auto fresh = std::make_unique<std::shared_ptr<Exchange>>(make_exchange(state_->destination));
  return state_->current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release() : *seen;
}

Job Connection::start(Message request) {
  Job job(exchange(), std::make_shared<Job::State>(Job::State{std::move(request)}));
  job.exchange_->open(job.state_);
  return job;
}

Job::Job(std::shared_ptr<Exchange> exchange, std::shared_ptr<State> state)
    : exchange_(std::move(exchange)), state_(std::move(state)) {}
Job::Job(Job&&) noexcept = default;
Job::~Job() { close(); }

std::optional<Message> Job::receive(std::chrono::milliseconds timeout) {
  return in_this_process(exchange_).receive(*state_, timeout);
}

void Job::send(Message answer) { in_this_process(exchange_).answer(state_, std::move(answer)); }
std::string Job::waiting_for() const { return in_this_process(exchange_).waiting_for(*state_); }

void Job::move_to(Connection& connection) {
  in_this_process(exchange_).close(state_);
  exchange_ = connection.exchange();
  exchange_->open(state_);
}

void Job::close() {
  if (exchange_ && exchange_->is_ours()) exchange_->close(state_);
}

Message ask(Connection& connection, Message request) {
  Job job = connection.start(std::move(request));
  while (true) {
    if (auto answer = job.receive(heartbeat_interval)) return std::move(*answer);
  }
}

}  // namespace fxfarm::transport
