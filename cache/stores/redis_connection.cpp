#include "cache/stores/redis_connection.hpp"

#include <fcntl.h>
#include <hiredis/hiredis.h>

#include <cerrno>
#include <charconv>

namespace fxfarm::cache {
namespace {

using namespace std::chrono_literals;

/// Longer than a job waits for the store, so that it is always the job's deadline that tells of a mute server.
constexpr auto server_timeout = 3000ms;
/// Short enough to pass over two mute sentinels within that deadline.
constexpr auto sentinel_timeout = 500ms;

[[noreturn]] void unavailable(const std::string& cause) { throw ir::Error(ir::ErrorKind::unavailable, cause); }

RedisReply copy_of(const redisReply& raw) {
  using enum RedisReply::Kind;
  switch (raw.type) {
    case REDIS_REPLY_STRING:
    case REDIS_REPLY_STATUS: return {.kind = text, .text = {raw.str, raw.len}};
    case REDIS_REPLY_ERROR: return {.kind = error, .text = {raw.str, raw.len}};
    case REDIS_REPLY_INTEGER: return {.kind = integer, .integer = raw.integer};
    case REDIS_REPLY_ARRAY: {
      RedisReply reply{.kind = array};
      for (std::size_t i = 0; i < raw.elements; ++i) reply.items.push_back(copy_of(*raw.element[i]));
      return reply;
    }
    default: return {};
  }
}

timeval to_timeval(std::chrono::microseconds time) { return {time / 1s, (time % 1s).count()}; }

redisContext* connect(const RedisAddress& address, timeval timeout) {
  if (address.port == 0) return redisConnectUnixWithTimeout(address.host.c_str(), timeout);
  return redisConnectWithTimeout(address.host.c_str(), address.port, timeout);
}

}  // namespace

void RedisReply::check() const {
  if (kind == Kind::error) unavailable(text.substr(0, text.find_last_not_of(". ") + 1));
}

RedisConnection RedisConnection::open(const RedisUrl& url) {
  if (url.master.empty()) return {url.addresses.front(), url.login, server_timeout};
  std::string cause;
  for (const RedisAddress& sentinel : url.addresses) {
    try {
      return through_sentinel(sentinel, url);
    } catch (const ir::Error& error) {
      cause = error.what();
    }
  }
  unavailable("no sentinel leads to a master: " + cause);
}

RedisConnection RedisConnection::through_sentinel(const RedisAddress& sentinel, const RedisUrl& url) {
  const RedisReply master = RedisConnection(sentinel, url.sentinel_login, sentinel_timeout)
                                .run_one({"SENTINEL", "get-master-addr-by-name", url.master});
  if (master.items.size() != 2) unavailable("the master's name is unknown");
  RedisAddress address{master.items[0].text};
  const std::string& port = master.items[1].text;
  std::from_chars(port.data(), port.data() + port.size(), address.port);

  RedisConnection connection(address, url.login, server_timeout);
  // A sentinel that is behind names the old master. An ACL may forbid asking, and then the first write tells.
  const RedisReply role = connection.run({RedisCommand{"ROLE"}}).front();
  if (!role.items.empty() && role.items.front().text != "master") unavailable("the named server is a replica");
  return connection;
}

RedisConnection::RedisConnection(const RedisAddress& address, const RedisLogin& login,
                                 std::chrono::milliseconds timeout)
    : context_(connect(address, to_timeval(timeout)), redisFree) {
  if (!context_) throw std::bad_alloc();
  if (context_->err != 0) unavailable(context_->errstr);
  ::fcntl(context_->fd, F_SETFD, FD_CLOEXEC);
  redisSetTimeout(context_.get(), to_timeval(timeout));
  if (!login.user.empty()) {
    run_one({"AUTH", login.user, login.password});
  } else if (!login.password.empty()) {
    run_one({"AUTH", login.password});
  }
  if (login.database != 0) run_one({"SELECT", std::to_string(login.database)});
}

std::vector<RedisReply> RedisConnection::run(const std::vector<RedisCommand>& commands) {
  for (const RedisCommand& command : commands) {
    std::vector<const char*> words;
    std::vector<std::size_t> lengths;
    for (const std::string_view word : command) {
      words.push_back(word.data());
      lengths.push_back(word.size());
    }
    const int count = static_cast<int>(words.size());
    if (redisAppendCommandArgv(context_.get(), count, words.data(), lengths.data()) != REDIS_OK) fail();
  }
  std::vector<RedisReply> replies;
  while (replies.size() < commands.size()) {
    void* raw = nullptr;
    if (redisGetReply(context_.get(), &raw) != REDIS_OK) fail();
    const std::unique_ptr<void, void (*)(void*)> owner(raw, freeReplyObject);
    replies.push_back(copy_of(*static_cast<redisReply*>(raw)));
  }
  return replies;
}

RedisReply RedisConnection::run_one(const RedisCommand& command) {
  RedisReply reply = std::move(run({command}).front());
  reply.check();
  return reply;
}

void RedisConnection::fail() const {
  if (context_->err == REDIS_ERR_IO && errno == EAGAIN) unavailable("no answer in time");
  throw ConnectionLost(context_->errstr);
}

}  // namespace fxfarm::cache
