// One blocking connection to Redis. hiredis formats the commands and parses the replies.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/stores/redis_url.hpp"

struct redisReader;

namespace fxfarm::cache {

using RedisCommand = std::vector<std::string_view>;

struct RedisReply {
  enum class Kind { nil, text, integer, array, error };
  Kind kind = Kind::nil;
  std::string text;
  std::int64_t integer = 0;
  std::vector<RedisReply> items;
  /// For an error in a cluster: the address of the node that gave it.
  std::string node;

  bool is_error(std::string_view code) const { return kind == Kind::error && text.starts_with(code); }
  /// Throws an `unavailable` error if the reply is an error.
  void check() const;
};

/// Every failure is an `unavailable` error, after which the connection is of no use.
class RedisConnection {
 public:
  /// `hint` explains a server that hangs up before its first reply.
  RedisConnection(std::unique_ptr<Stream> stream, std::string_view hint);

  /// Sends all commands at once, and gives a reply for each.
  std::vector<RedisReply> run(const std::vector<RedisCommand>& commands);
  RedisReply run_one(const RedisCommand& command) { return std::move(run({command}).front()); }

 private:
  RedisReply read_reply();

  std::unique_ptr<Stream> stream_;
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  std::string_view hint_;
};

/// Makes connections the way that a URL says. Safe from any thread.
class RedisDialer {
 public:
  /// Longer than a job waits for the store, so that it is always the job's deadline that tells of a mute server.
  static constexpr std::chrono::milliseconds server_timeout{3000};
  /// For a sentinel or a cluster's node that is asked the way. Several may be mute within a job's deadline.
  static constexpr std::chrono::milliseconds guide_timeout{1000};

  explicit RedisDialer(RedisUrl url);

  const RedisUrl& url() const { return url_; }
  /// Connects and logs in.
  RedisConnection dial(const Address& address, const RedisLogin& login, std::chrono::milliseconds timeout);
  RedisConnection dial(const Address& address) { return dial(address, url_.login, server_timeout); }

 private:
  RedisUrl url_;
  std::optional<Tls> tls_;
};

}  // namespace fxfarm::cache
