#include "cache/stores/redis_connection.hpp"

#include <fmt/format.h>
#include <hiredis/hiredis.h>

#include <algorithm>
#include <array>

#include "cache/stores/failures.hpp"

namespace fxfarm::cache {
namespace {

constexpr std::size_t read_size = 64 << 10;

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

void append(const RedisCommand& command, std::string& bytes) {
  std::vector<const char*> words;
  std::vector<std::size_t> lengths;
  for (const std::string_view word : command) {
    words.push_back(word.data());
    lengths.push_back(word.size());
  }
  char* formatted = nullptr;
  const auto size = redisFormatCommandArgv(&formatted, static_cast<int>(words.size()), words.data(), lengths.data());
  if (size < 0) throw std::bad_alloc();
  const std::unique_ptr<char, void (*)(char*)> owner(formatted, redisFreeCommand);
  bytes.append(formatted, size);
}

}  // namespace

void RedisReply::check() const {
  if (kind != Kind::error) return;
  // Redis repeats the arguments of a command that it does not know, and those of AUTH are secret.
  const std::string cause = text.substr(0, text.find(", with args"));
  unavailable((node.empty() ? "" : node + ": ") + cause.substr(0, cause.find_last_not_of(". ") + 1));
}

RedisConnection::RedisConnection(std::unique_ptr<Stream> stream, std::string_view hint)
    : stream_(std::move(stream)), reader_(redisReaderCreate(), redisReaderFree), hint_(hint) {
  if (!reader_) throw std::bad_alloc();
}

std::vector<RedisReply> RedisConnection::run(const std::vector<RedisCommand>& commands) try {
  std::string bytes;
  for (const RedisCommand& command : commands) append(command, bytes);
  for (std::string_view rest = bytes; !rest.empty();) rest.remove_prefix(stream_->write(rest));
  std::vector<RedisReply> replies;
  while (replies.size() < commands.size()) replies.push_back(read_reply());
  return replies;
} catch (const ConnectionLost& error) {
  throw ConnectionLost(fmt::format("{}{}", error.what(), hint_));
}

RedisReply RedisConnection::read_reply() {
  for (std::array<char, read_size> buffer;;) {
    void* raw = nullptr;
    if (redisReaderGetReply(reader_.get(), &raw) != REDIS_OK) throw ConnectionLost(reader_->errstr);
    if (raw != nullptr) {
      const std::unique_ptr<void, void (*)(void*)> owner(raw, freeReplyObject);
      hint_ = {};
      return copy_of(*static_cast<redisReply*>(raw));
    }
    // A failure shows at the next question to the reader.
    redisReaderFeed(reader_.get(), buffer.data(), stream_->read(buffer));
  }
}

RedisDialer::RedisDialer(RedisUrl url) : url_(std::move(url)) {
  if (url_.tls) tls_.emplace(*url_.tls);
}

RedisConnection RedisDialer::dial(const Address& address, const RedisLogin& login, std::chrono::milliseconds timeout) {
  std::unique_ptr<Socket> socket = Socket::connect(address, timeout);
  std::unique_ptr<Stream> stream;
  std::string_view hint;
  if (tls_) {
    // Clusters and sentinels name servers by IP address, and their certificates are often only for the service's name.
    std::vector<std::string> hosts{address.host};
    if (std::ranges::count(url_.addresses, address) == 0) {
      for (const Address& given : url_.addresses) hosts.push_back(given.host);
    }
    stream = tls_->secure(std::move(socket), hosts);
    if (url_.tls->cert.empty()) hint = ". If it wants a client certificate, name one with ?cert=PATH&key=PATH";
  } else {
    stream = std::move(socket);
    if (address.port != 0) hint = ". If it wants TLS, write rediss in place of redis";
  }

  RedisConnection connection(std::move(stream), hint);
  if (!login.user.empty()) {
    connection.run_one({"AUTH", login.user, login.password}).check();
  } else if (!login.password.empty()) {
    connection.run_one({"AUTH", login.password}).check();
  }
  return connection;
}

}  // namespace fxfarm::cache
