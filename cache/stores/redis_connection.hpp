// One blocking connection to Redis, through hiredis.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cache/stores/redis_url.hpp"
#include "ir/error.hpp"

struct redisContext;

namespace fxfarm::cache {

using RedisCommand = std::vector<std::string_view>;

struct RedisReply {
  enum class Kind { nil, text, integer, array, error };
  Kind kind = Kind::nil;
  std::string text;
  std::int64_t integer = 0;
  std::vector<RedisReply> items;

  bool is_error(std::string_view code) const { return kind == Kind::error && text.starts_with(code); }
  /// Throws an `unavailable` error if the reply is an error.
  void check() const;
};

/// The server closed the connection, as it does at a restart or a fail-over. A new one may work.
class ConnectionLost : public ir::Error {
 public:
  explicit ConnectionLost(const std::string& message) : ir::Error(ir::ErrorKind::unavailable, message) {}
};

/// Every failure is an `unavailable` error, after which the connection is of no use.
class RedisConnection {
 public:
  /// Connects and logs in. With sentinels, it connects to the master that they name.
  static RedisConnection open(const RedisUrl& url);

  /// Sends all commands at once, and gives a reply for each.
  std::vector<RedisReply> run(const std::vector<RedisCommand>& commands);

 private:
  RedisConnection(const RedisAddress& address, const RedisLogin& login, std::chrono::milliseconds timeout);
  static RedisConnection through_sentinel(const RedisAddress& sentinel, const RedisUrl& url);
  RedisReply run_one(const RedisCommand& command);
  [[noreturn]] void fail() const;

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
};

}  // namespace fxfarm::cache
