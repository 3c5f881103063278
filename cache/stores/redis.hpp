// The master or masters that a Redis URL leads to.
#pragma once

#include "cache/stores/redis_pool.hpp"

namespace fxfarm::cache {

/// Safe from any thread. A URL whose scheme does not fit its servers is a `usage` error at the first call.
class Redis {
 public:
  virtual ~Redis() = default;

  /// Gives a reply for each command. Each has one key, and only those for the same key are sure to run in order.
  virtual std::vector<RedisReply> run(const std::vector<RedisCommand>& commands) = 0;
  /// For commands with no key.
  virtual std::vector<std::shared_ptr<RedisPool>> masters() = 0;
  /// Each is `start` and a number. If some slots have no master, one of the keys is in those.
  virtual std::vector<std::string> key_on_each_master(const std::string& start) { return {start + "0"}; }
};

/// One server, or the one that sentinels name.
std::unique_ptr<Redis> open_single_redis(RedisUrl url);
std::unique_ptr<Redis> open_redis_cluster(RedisUrl url);

}  // namespace fxfarm::cache
