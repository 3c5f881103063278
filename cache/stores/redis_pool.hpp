// Connections to one master, kept between calls and made again when it restarts or another takes its place.
#pragma once

#include <functional>
#include <mutex>

#include "cache/stores/redis_connection.hpp"

namespace fxfarm::cache {

/// Safe from any thread.
class RedisPool {
 public:
  /// `node` is the master's address, where the store has several.
  explicit RedisPool(std::function<RedisConnection()> connect, std::string node = "")
      : connect_(std::move(connect)), node_(std::move(node)) {}

  const std::string& node() const { return node_; }

  /// Sends all commands at once, and gives a reply for each. It may send them twice.
  std::vector<RedisReply> run(const std::vector<RedisCommand>& commands);

 private:
  using Clock = std::chrono::steady_clock;
  struct Kept {
    RedisConnection connection;
    /// If it led to a replica from the start: when to look for a master again.
    Clock::time_point replica_until;
  };

  std::optional<Kept> take_idle();
  void keep(Kept kept);
  void drop_idle();

  std::function<RedisConnection()> connect_;
  std::string node_;
  std::mutex mutex_;
  std::vector<Kept> idle_;
};

}  // namespace fxfarm::cache
