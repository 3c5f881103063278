// A client's connection to a farm: fail-over, heartbeats, back-pressure and the start of the embedded farm.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "messages/envelope.hpp"
#include "transport/embedded.hpp"

namespace fxfarm::transport {

class Job;
class Exchange;

/// Safe to use from several threads, and in a forked child, which gets sockets of its own. Making one does not block.
class Connection {
 public:
  /// Any of `urls` may serve a job. `key_file` may be empty. A bad URL or key file is a `usage` error.
  Connection(std::vector<std::string> urls, const std::string& key_file);
  /// Starts the farm in the background unless it runs, and again whenever a job finds it gone.
  explicit Connection(EmbeddedFarm farm);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Sends the first message of a job, usually a `CompileRequest`. Any number of jobs may be open.
  Job start(messages::Message request);

 private:
  friend class Job;
  std::shared_ptr<Exchange> exchange();

  struct State;
  std::unique_ptr<State> state_;
};

/// One request and the talk that follows it. Destroying it cancels the job if that is still open.
///
/// When a coordinator is lost, the job starts again on another. Questions that were answered before are answered from
/// memory, so the caller's passes do not run twice.
class Job {
 public:
  Job(Job&&) noexcept;
  Job& operator=(Job&&) = delete;
  ~Job();

  /// The next message but for heartbeats, or nothing after `timeout`. `Failed` is thrown as an `ir::Error` of its kind,
  /// and so is the loss of every coordinator (`unavailable`) and the refusal of a key or version (`refused`).
  std::optional<messages::Message> receive(std::chrono::milliseconds timeout);
  /// Answers the last question. `Failed` ends the job.
  void send(messages::Message answer);
  /// After an error: carries on with another farm.
  void move_to(Connection& connection);
  /// What the coordinator last said that the job waits for.
  std::string waiting_for() const;
  void close();

  struct State;

 private:
  friend class Connection;
  Job(std::shared_ptr<Exchange> exchange, std::shared_ptr<State> state);

  std::shared_ptr<Exchange> exchange_;
  std::shared_ptr<State> state_;
};

/// Sends one request, and waits for its one answer.
messages::Message ask(Connection& connection, messages::Message request);

}  // namespace fxfarm::transport
