// What stands behind a `Connection` in one process: a link to each coordinator, and the jobs that use them.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "transport/connection.hpp"
#include "transport/transport.hpp"

namespace fxfarm::transport {

struct Destination {
  std::vector<std::string> urls;
  std::optional<Credentials> credentials;
  /// In place of `urls`.
  std::optional<EmbeddedFarm> embedded;
};

/// Guarded by the mutex of its exchange.
struct Job::State {
  messages::Message request;
  /// Each question so far, with its answer.
  std::vector<std::pair<messages::Message, messages::Message>> answered;
  /// What the caller works on, which an attempt that is now lost may have asked.
  std::optional<messages::Message> question;
  std::optional<messages::Message> result;
  std::optional<ir::Error> error;
  std::string waiting_for;

  /// The present attempt. Zero while the job waits for a link.
  PeerId peer = 0;
  std::int64_t id = 0;
  std::optional<messages::Message> asked;
  std::chrono::steady_clock::time_point not_before;
  std::size_t losses = 0;
  std::size_t retries = 0;
};

class Exchange {
 public:
  using Clock = std::chrono::steady_clock;
  using JobState = std::shared_ptr<Job::State>;

  explicit Exchange(Destination destination);
  ~Exchange();
  /// False in a forked child, which has no copy of the threads, and must not touch the sockets or the mutex.
  bool is_ours() const;

  void open(const JobState& job);
  void close(const JobState& job);
  std::optional<messages::Message> receive(Job::State& job, std::chrono::milliseconds timeout);
  void answer(const JobState& job, messages::Message answer);
  std::string waiting_for(const Job::State& job);

 private:
  enum class Health : unsigned char { down, wanted, greeting, up, draining };
  struct Link {
    std::string url;
    Health health = Health::wanted;
    PeerId peer = 0;
    Clock::time_point deadline;
    Clock::time_point heard;
    /// It last failed by silence, which is slow to find out. No job waits for it until it has answered again.
    bool mute = false;
    std::int64_t max_message_bytes = 0;
    Lost loss;
  };

  std::chrono::milliseconds tick();
  void start_embedded();
  void dial(Link& link);
  void send_heartbeats();
  void received(Received received);
  void greeted(Link& link, const messages::Message& message);
  void deliver(const JobState& job, Link& link, messages::Message message);
  void reply_from_memory(const JobState& job, Link& link);
  void lose(Link& link, Lost loss);
  static void restart(Job::State& job);
  void want_links();
  void place_jobs();
  void transmit(const JobState& job, Link& link, const messages::Message& message);
  void finish(const JobState& job, ir::Error error);
  ir::Error no_farm() const;
  Link* link_of(PeerId peer);
  Clock::duration patience() const;

  const Destination destination_;
  const int pid_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Link> links_;
  std::list<JobState> jobs_;
  std::int64_t last_id_ = 0;
  Clock::time_point last_tick_ = Clock::now();
  Clock::time_point next_heartbeat_;
  Transport transport_;
};

}  // namespace fxfarm::transport
