#include "transport/exchange.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "messages/build.hpp"
#include "messages/farm.hpp"
#include "messages/frame.hpp"

namespace fxfarm::transport {
namespace {

using messages::Message;

using namespace std::chrono_literals;

/// Three missed heartbeats. With the start of the embedded farm, a dead farm then costs a process under 5 s.
constexpr auto remote_patience = 3500ms;
/// Nothing stands behind the embedded farm, and its death shows at once, so only a frozen one takes this long.
constexpr auto embedded_patience = 30s;
/// Heartbeats queue behind a large message. This allows for a link of 64 Mbit/s.
constexpr std::size_t slowest_bytes_a_second = std::size_t{8} << 20;
constexpr auto busy_tick = 50ms;
constexpr auto idle_tick = 1h;
/// Beyond one for each coordinator. The cap keeps a request that kills coordinators from doing so for ever.
constexpr std::size_t spare_losses = 2;
/// About five minutes of a full farm.
constexpr std::size_t max_retries = 1200;
constexpr double longest_retry_pause = 5;

bool is_question(const Message& message) {
  return message.is<messages::RunPasses>() || message.is<messages::Trace>() || message.is<messages::CheckReads>() ||
         message.is<messages::CheckFrame>() || message.is<messages::TraceFrame>() || message.is<messages::Build>();
}

}  // namespace

Exchange::Exchange(Destination destination) : destination_(std::move(destination)), pid_(getpid()) {
  for (const std::string& url : destination_.urls) links_.push_back({url});
  if (destination_.embedded) links_.emplace_back();
  transport_.start({.received = [this](Received message) { received(std::move(message)); },
                    .lost =
                        [this](Lost loss) {
                          const std::scoped_lock lock(mutex_);
                          if (Link* link = link_of(loss.peer)) lose(*link, std::move(loss));
                        },
                    .tick = [this] { return tick(); }});
}

Exchange::~Exchange() { transport_.stop(); }

bool Exchange::is_ours() const { return pid_ == getpid(); }

void Exchange::open(const JobState& job) {
  const std::scoped_lock lock(mutex_);
  if (jobs_.empty()) {  // Nothing was due while there were none.
    last_tick_ = Clock::now();
    next_heartbeat_ = last_tick_ + heartbeat_interval;
    for (Link& link : links_) {
      if (link.health != Health::greeting) link.deadline = last_tick_ + patience();
      // A NAT may have forgotten an idle connection without a word. A new one costs far less than finding out.
      if (link.health == Health::up && link.url.starts_with("tcp://") && last_tick_ > link.heard + patience()) {
        transport_.hang_up(std::exchange(link.peer, 0));
        link.health = Health::down;
      }
    }
  }
  job->error.reset();
  job->losses = job->retries = 0;
  jobs_.push_back(job);
  want_links();
  place_jobs();
}

void Exchange::close(const JobState& job) {
  const std::scoped_lock lock(mutex_);
  if (jobs_.remove(job) == 0) return;
  const messages::Failed cancelled{ir::ErrorKind::cancelled, "the client gave the job up"};
  if (job->peer != 0) transport_.send(job->peer, job->id, Message::of(cancelled));
  finish(job, ir::Error(cancelled.kind, cancelled.message));
}

std::optional<Message> Exchange::receive(Job::State& job, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, timeout, [&] { return job.error || (job.asked && !job.question); })) return std::nullopt;
  if (job.result) return std::exchange(job.result, std::nullopt);
  if (job.error) throw ir::Error(*job.error);
  job.question = job.asked;
  return job.question;
}

void Exchange::answer(const JobState& job, Message answer) {
  const std::scoped_lock lock(mutex_);
  Link* link = link_of(job->peer);
  if (answer.is<messages::Failed>()) {
    if (link != nullptr) transport_.send(job->peer, job->id, std::move(answer));
    return finish(job, ir::Error(ir::ErrorKind::cancelled, "the client ended the job"));
  }
  if (!job->question)
    throw ir::Error(ir::ErrorKind::invalid, "the farm has asked nothing that " + answer.type + " answers");
  job->answered.emplace_back(*std::exchange(job->question, std::nullopt), std::move(answer));
  if (link != nullptr) reply_from_memory(job, *link);
}

std::string Exchange::waiting_for(const Job::State& job) {
  const std::scoped_lock lock(mutex_);
  return job.waiting_for;
}

std::chrono::milliseconds Exchange::tick() {
  if (destination_.embedded) start_embedded();
  const std::scoped_lock lock(mutex_);
  const auto now = Clock::now();
  // After this process was suspended, the silence is its own.
  const bool overslept = now - std::exchange(last_tick_, now) > 2 * heartbeat_interval;
  for (Link& link : links_) {
    if (link.health == Health::wanted && !destination_.embedded) dial(link);
    if (overslept) link.deadline = std::max(link.deadline, now + patience());
    const bool awaited = link.peer != 0 && (link.health == Health::greeting || !jobs_.empty());
    if (awaited && now > link.deadline) {
      link.mute = true;
      lose(link, {link.peer, ir::ErrorKind::unavailable, "it does not answer"});
    }
  }
  if (!jobs_.empty() && now >= next_heartbeat_) send_heartbeats();
  place_jobs();
  const bool greeting = std::ranges::count(links_, Health::greeting, &Link::health) > 0;
  return jobs_.empty() && !greeting ? idle_tick : busy_tick;
}

void Exchange::start_embedded() {
  std::unique_lock lock(mutex_);
  Link& link = links_.front();
  if (link.health != Health::wanted) return;
  lock.unlock();
  try {
    const std::filesystem::path socket = socket_of(*destination_.embedded);
    start(*destination_.embedded, socket);
    lock.lock();
    link.url = "ipc://" + socket.string();
    dial(link);
  } catch (const ir::Error& error) {
    if (!lock) lock.lock();
    lose(link, {0, error.kind(), error.what()});
  }
}

void Exchange::dial(Link& link) {
  link.health = Health::greeting;
  link.peer = transport_.dial(link.url, destination_.credentials);
  link.deadline = Clock::now() + patience();
  transport_.send(link.peer, 0, Message::of(messages::Hello{}));
}

/// Every link is greeted, so that coordinators that die together are found out together.
void Exchange::send_heartbeats() {
  next_heartbeat_ = Clock::now() + heartbeat_interval;
  for (const JobState& job : jobs_) {
    if (job->peer != 0) transport_.send(job->peer, job->id, Message::of(messages::Heartbeat{}));
  }
  for (const Link& link : links_) {
    if (link.health == Health::up || link.health == Health::draining)
      transport_.send(link.peer, 0, Message::of(messages::Hello{}));
  }
}

void Exchange::received(Received received) {
  const std::scoped_lock lock(mutex_);
  Link* link = link_of(received.peer);
  if (link == nullptr) return;
  link->heard = Clock::now();
  link->deadline = std::max(link->deadline, link->heard + patience());
  link->mute = false;
  try {
    if (received.job == 0) return greeted(*link, received.message);
    const auto found = std::ranges::find_if(
        jobs_, [&](const JobState& job) { return job->peer == received.peer && job->id == received.job; });
    if (found != jobs_.end()) deliver(JobState(*found), *link, std::move(received.message));
  } catch (const ir::Error& error) {
    lose(*link, {received.peer, ir::ErrorKind::unavailable, error.what()});
  }
}

void Exchange::greeted(Link& link, const Message& message) {
  if (message.is<messages::Failed>())
    return lose(link, {link.peer, ir::ErrorKind::refused, message.as<messages::Failed>().message});
  if (message.is<messages::Draining>()) {
    link.health = Health::draining;
    link.loss = {link.peer, ir::ErrorKind::unavailable, "it is shutting down"};
  } else {
    link.max_message_bytes = message.as<messages::Welcome>().max_message_bytes;
    link.health = Health::up;
  }
  place_jobs();
}

void Exchange::deliver(const JobState& job, Link& link, Message message) {
  if (message.is<messages::Heartbeat>()) {
    job->waiting_for = message.as<messages::Heartbeat>().waiting_for;
  } else if (message.is<messages::Retry>()) {
    const auto retry = message.as<messages::Retry>();
    const std::chrono::duration<double> pause(
        retry.after_seconds > 0 ? std::min(retry.after_seconds, longest_retry_pause) : 0);
    restart(*job);
    job->waiting_for = retry.reason;
    job->not_before = Clock::now() + std::chrono::duration_cast<Clock::duration>(pause);
    if (++job->retries > max_retries) finish(job, ir::Error(ir::ErrorKind::unavailable, retry.reason));
  } else if (message.is<messages::Draining>()) {
    restart(*job);
    greeted(link, message);
  } else if (message.is<messages::Failed>()) {
    const auto failed = message.as<messages::Failed>();
    finish(job, ir::Error(failed.kind, failed.message));
  } else if (is_question(message)) {
    job->asked = std::move(message);
    reply_from_memory(job, link);
    changed_.notify_all();
  } else {
    job->result = std::move(message);
    finish(job, ir::Error(ir::ErrorKind::invalid, "the job is over"));
  }
}

void Exchange::reply_from_memory(const JobState& job, Link& link) {
  for (const auto& [question, answer] : job->answered) {
    if (job->asked != question) continue;
    job->asked.reset();
    return transmit(job, link, answer);
  }
}

void Exchange::lose(Link& link, Lost loss) {
  const PeerId peer = std::exchange(link.peer, 0);
  const bool had_answered = link.health == Health::up || link.health == Health::draining;
  transport_.hang_up(peer);
  link.health = Health::down;
  link.loss = std::move(loss);
  // A connection that broke may only be stale, and an embedded farm that was just leaving can be started again.
  const bool worth_redialling = peer != 0 && !link.mute && (had_answered || destination_.embedded);
  for (const JobState& job : jobs_) {
    if (peer == 0 || (job->peer != peer && !destination_.embedded)) continue;
    restart(*job);
    ++job->losses;
  }
  if (worth_redialling && !jobs_.empty()) want_links();
  place_jobs();
}

void Exchange::restart(Job::State& job) {
  job.peer = 0;
  job.asked.reset();
}

void Exchange::want_links() {
  for (Link& link : links_) {
    if (link.health == Health::down) link.health = Health::wanted;
  }
  transport_.wake();
}

void Exchange::place_jobs() {
  const auto up = std::ranges::find(links_, Health::up, &Link::health);
  const bool hopeful = std::ranges::any_of(links_, [&](const Link& link) {
    if (link.health == Health::draining) return destination_.embedded.has_value();  // Its successor will be started.
    return link.health != Health::down && !link.mute;
  });
  for (const JobState& job : std::vector(jobs_.begin(), jobs_.end())) {
    if (job->peer != 0 || job->not_before > Clock::now()) continue;
    if (job->losses >= links_.size() + spare_losses || !hopeful) {
      finish(job, no_farm());
    } else if (up != links_.end()) {
      job->peer = up->peer;
      job->id = ++last_id_;
      transmit(job, *up, job->request);
    }
  }
}

void Exchange::transmit(const JobState& job, Link& link, const Message& message) {
  if (std::ssize(message.body) <= link.max_message_bytes) {
    link.deadline += std::chrono::seconds(message.body.size() / slowest_bytes_a_second);
    return transport_.send(link.peer, job->id, message);
  }
  const messages::Failed failed{ir::ErrorKind::limit,
                                fmt::format("a {} of {} bytes is over the farm's limit of {}", message.type,
                                            message.body.size(), link.max_message_bytes)};
  transport_.send(link.peer, job->id, Message::of(failed));
  finish(job, ir::Error(failed.kind, failed.message));
}

/// The caller gets the result, if there is one, and from then on the error.
void Exchange::finish(const JobState& job, ir::Error error) {
  restart(*job);
  job->error = std::move(error);
  jobs_.remove(job);
  changed_.notify_all();
}

ir::Error Exchange::no_farm() const {
  const Lost& first = links_.front().loss;
  if (destination_.embedded) return {first.kind, "cannot use the embedded farm: " + first.cause};
  std::vector<std::string> causes;
  ir::ErrorKind kind = ir::ErrorKind::unavailable;
  for (const Link& link : links_) {
    causes.push_back(fmt::format("{}: {}", link.url, link.loss.cause));
    if (link.loss.kind == ir::ErrorKind::refused) kind = ir::ErrorKind::refused;
  }
  return {kind,
          fmt::format("{} at {}", kind == ir::ErrorKind::refused ? "refused by the farm" : "cannot reach the farm",
                      fmt::join(causes, "; "))};
}

Exchange::Link* Exchange::link_of(PeerId peer) {
  const auto found = std::ranges::find(links_, peer, &Link::peer);
  return peer == 0 || found == links_.end() ? nullptr : &*found;
}

Exchange::Clock::duration Exchange::patience() const {
  return destination_.embedded ? embedded_patience : remote_patience;
}

}  // namespace fxfarm::transport
