#include "cache/stores/redis_pool.hpp"

#include <algorithm>

#include "cache/stores/failures.hpp"

namespace fxfarm::cache {
namespace {

/// A name or a proxy leads to the old master for a while after a fail-over, and a URL may name a replica for good.
/// Neither should cost a new connection for each call.
constexpr std::chrono::seconds replica_recheck{1};

bool is_from_replica(const RedisReply& reply) {
  // Redis 6 puts the code of a script's error after other words.
  return reply.is_error("MASTERDOWN") || (reply.is_error("") && reply.text.find("READONLY") != std::string::npos);
}

}  // namespace

std::vector<RedisReply> RedisPool::run(const std::vector<RedisCommand>& commands) {
  if (commands.empty()) return {};
  if (std::optional<Kept> kept = take_idle()) {
    try {
      std::vector<RedisReply> replies = kept->connection.run(commands);
      if (std::ranges::none_of(replies, is_from_replica) || Clock::now() < kept->replica_until) {
        keep(std::move(*kept));
        return replies;
      }
      drop_idle();
    } catch (const ConnectionLost&) {
      drop_idle();
    } catch (const ir::Error&) {
      drop_idle();
      throw;
    }
  }
  Kept fresh{connect_()};
  std::vector<RedisReply> replies = fresh.connection.run(commands);
  if (std::ranges::any_of(replies, is_from_replica)) fresh.replica_until = Clock::now() + replica_recheck;
  keep(std::move(fresh));
  return replies;
}

std::optional<RedisPool::Kept> RedisPool::take_idle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::nullopt;
  Kept kept = std::move(idle_.back());
  idle_.pop_back();
  return kept;
}

void RedisPool::keep(Kept kept) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(kept));
}

void RedisPool::drop_idle() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

}  // namespace fxfarm::cache
