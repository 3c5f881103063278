// A Redis string a record, under the key "fxfarm:" and the record's name. Every key expires.
#include <algorithm>
#include <csignal>
#include <mutex>
#include <set>

#include "cache/stores/redis_connection.hpp"
#include "cache/stores/store.hpp"

namespace fxfarm::cache {
namespace {

constexpr std::string_view key_prefix = "fxfarm:";
/// Keys for one step of a scan, which blocks Redis for about a millisecond.
constexpr std::string_view scan_step = "1000";
/// Unlike SET NX, it agrees with `is_leased` about a key with no expiry.
constexpr std::string_view acquire_script =
    "if redis.call('PTTL', KEYS[1]) <= 0 then return redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end";
/// An expiry of zero deletes the key.
constexpr std::string_view renew_script =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end";

std::string key_of(const std::string& name) { return std::string(key_prefix) + name; }

std::vector<std::string> keys_of(const std::vector<std::string>& names) {
  std::vector<std::string> keys;
  for (const std::string& name : names) keys.push_back(key_of(name));
  return keys;
}

class RedisStore final : public Store {
 public:
  RedisStore(RedisUrl url, std::chrono::seconds expiry)
      : url_(std::move(url)), expiry_(std::to_string(expiry.count())) {}

  std::string location() const override { return url_.shown; }

  /// Not GETEX, which a read-only replica refuses: only the renewal may fail.
  std::vector<std::optional<std::string>> get(const std::vector<std::string>& names, Use use) override {
    const std::vector<std::string> keys = keys_of(names);
    std::vector<RedisCommand> commands;
    for (const std::string& key : keys) commands.push_back({"GET", key});
    if (use == Use::real) {
      for (const std::string& key : keys) commands.push_back({"EXPIRE", key, expiry_});
    }
    std::vector<RedisReply> replies = run(commands);

    std::vector<std::optional<std::string>> found(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (replies[i].is_error("WRONGTYPE")) {
        found[i] = "";  // A damaged record, which the next write replaces.
        continue;
      }
      replies[i].check();
      if (replies[i].kind != RedisReply::Kind::nil) found[i] = std::move(replies[i].text);
    }
    return found;
  }

  void touch(const std::vector<std::string>& names) override {
    const std::vector<std::string> keys = keys_of(names);
    std::vector<RedisCommand> commands;
    for (const std::string& key : keys) commands.push_back({"EXPIRE", key, expiry_});
    run(commands);
  }

  void put(const std::vector<Record>& records) override {
    std::vector<std::string> keys;
    for (const Record& record : records) keys.push_back(key_of(record.name));
    std::vector<RedisCommand> commands;
    for (std::size_t i = 0; i < keys.size(); ++i) commands.push_back({"SET", keys[i], records[i].bytes, "EX", expiry_});
    run_checked(commands);
  }

  void remove(const std::vector<std::string>& names) override {
    const std::vector<std::string> keys = keys_of(names);
    std::vector<RedisCommand> commands;
    for (const std::string& key : keys) commands.push_back({"DEL", key});
    run_checked(commands);
  }

  std::vector<Listed> list(const std::string& prefix) override {
    const std::string pattern = key_of(prefix) + "*";
    std::vector<Listed> listed;
    std::set<std::string> seen;  // A scan may give a key twice.
    std::string cursor = "0";
    do {
      const RedisReply step = run_checked({"SCAN", cursor, "MATCH", pattern, "COUNT", scan_step});
      std::vector<RedisCommand> measures;
      for (const RedisReply& key : step.items.at(1).items) {
        if (seen.insert(key.text).second) measures.push_back({"STRLEN", key.text});
      }
      const std::vector<RedisReply> sizes = run(measures);
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        const std::string name(measures[i].back().substr(key_prefix.size()));
        listed.push_back({name, static_cast<std::uint64_t>(sizes[i].integer)});
      }
      cursor = step.items.at(0).text;
    } while (cursor != "0");
    return listed;
  }

  void add(const std::string& name, std::int64_t amount) override {
    const std::string key = key_of(name);
    const std::string step = std::to_string(amount);
    const std::vector<RedisReply> replies =
        run({{"SET", key, "0", "NX", "EX", expiry_}, {"INCRBY", key, step}, {"EXPIRE", key, expiry_}});
    // A counter that was overwritten with something else starts again.
    if (replies[1].kind == RedisReply::Kind::error) put({{name, step}});
  }

  /// Redis evicts by itself.
  void trim() override {}

  bool acquire(const std::string& name, const std::string& holder, std::chrono::milliseconds life) override {
    const RedisReply reply =
        run_checked({"EVAL", acquire_script, "1", key_of(name), holder, std::to_string(life.count())});
    return reply.kind != RedisReply::Kind::nil;
  }

  void renew(const std::string& name, const std::string& holder, std::chrono::milliseconds life) override {
    run_checked({"EVAL", renew_script, "1", key_of(name), holder, std::to_string(life.count())});
  }

  /// A key with no expiry is no lease of ours, and waiting for its end would be in vain.
  bool is_leased(const std::string& name) override { return run_checked({"PTTL", key_of(name)}).integer > 0; }

 private:
  void run_checked(const std::vector<RedisCommand>& commands) {
    for (const RedisReply& reply : run(commands)) reply.check();
  }

  RedisReply run_checked(std::initializer_list<std::string_view> command) {
    RedisReply reply = std::move(run({RedisCommand(command)}).front());
    reply.check();
    return reply;
  }

  /// A kept connection may lead to a server that has since restarted, or become a replica. Then all are dropped.
  std::vector<RedisReply> run(const std::vector<RedisCommand>& commands) {
    if (commands.empty()) return {};
    if (std::optional<RedisConnection> kept = take_idle()) {
      try {
        std::vector<RedisReply> replies = kept->run(commands);
        if (!was_demoted(replies)) return keep(std::move(*kept), std::move(replies));
        drop_idle();
      } catch (const ConnectionLost&) {
        drop_idle();
      } catch (const ir::Error&) {
        drop_idle();
        throw;
      }
    }
    RedisConnection fresh = RedisConnection::open(url_);
    std::vector<RedisReply> replies = fresh.run(commands);
    return keep(std::move(fresh), std::move(replies));
  }

  bool was_demoted(const std::vector<RedisReply>& replies) const {
    return !url_.master.empty() && std::ranges::any_of(replies, [](const auto& r) { return r.is_error("READONLY"); });
  }

  std::optional<RedisConnection> take_idle() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::nullopt;
    RedisConnection connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  std::vector<RedisReply> keep(RedisConnection connection, std::vector<RedisReply> replies) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(connection));
    return replies;
  }

  void drop_idle() {
    const std::scoped_lock lock(mutex_);
    idle_.clear();
  }

  RedisUrl url_;
  std::string expiry_;
  std::mutex mutex_;
  std::vector<RedisConnection> idle_;
};

}  // namespace

std::unique_ptr<Store> open_redis_store(std::string_view url, std::chrono::seconds expiry) {
  // hiredis writes with no MSG_NOSIGNAL, so a dead server would end the process.
  std::signal(SIGPIPE, SIG_IGN);
  return std::make_unique<RedisStore>(parse_redis_url(url), expiry);
}

}  // namespace fxfarm::cache
