// A Redis string a record, under the key "fxfarm:" and the record's name. Every key expires.
#include <algorithm>
#include <charconv>
#include <set>

#include "cache/stores/failures.hpp"
#include "cache/stores/redis.hpp"
#include "cache/stores/store.hpp"

namespace fxfarm::cache {
namespace {

constexpr std::string_view key_prefix = "fxfarm:";
/// Keys for one step of a scan, which blocks Redis for about a millisecond.
constexpr std::string_view scan_step = "1000";
/// Takes, renews or with a life of zero ends a lease, and says whether it did. The arguments are the holder, the life
/// and a margin. Under `volatile-ttl` Redis evicts first what expires first, so the key outlives its lease by the
/// margin, which its value names: "HOLDER MARGIN".
constexpr std::string_view lease_script = R"(
local value = redis.pcall('GET', KEYS[1])
local holder, margin = string.match(type(value) == 'string' and value or '', '^(.*) (%d+)$')
local function expiry(extra) return string.format('%.0f', ARGV[2] + extra) end
if holder == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2] == '0' and '0' or expiry(margin)) end
if ARGV[2] == '0' or redis.call('PTTL', KEYS[1]) > tonumber(margin or 0) then return 0 end
redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. ARGV[3], 'PX', expiry(ARGV[3]))
return 1)";

std::int64_t margin_in(std::string_view lease) {
  std::int64_t margin = 0;
  const std::size_t space = lease.rfind(' ');
  if (space != std::string_view::npos) std::from_chars(lease.data() + space + 1, lease.data() + lease.size(), margin);
  return std::max<std::int64_t>(margin, 0);
}

std::string_view kind_in(std::string_view name) { return name.substr(0, name.rfind('/')); }

std::string key_of(const std::string& name) { return std::string(key_prefix) + name; }

std::vector<std::string> keys_of(const std::vector<std::string>& names) {
  std::vector<std::string> keys;
  for (const std::string& name : names) keys.push_back(key_of(name));
  return keys;
}

class RedisStore final : public Store {
 public:
  RedisStore(RedisUrl url, std::chrono::seconds expiry)
      : location_(url.shown),
        key_life_(expiry),
        expiry_(std::to_string(expiry.count())),
        redis_(url.cluster ? open_redis_cluster(std::move(url)) : open_single_redis(std::move(url))) {}

  std::string location() const override { return location_; }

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
    for (std::size_t i = 0; i < keys.size(); ++i) {
      commands.push_back({"SET", keys[i], records[i].bytes, "EX", expiry_});
      // A cluster's nodes keep no order among themselves.
      if (i + 1 < keys.size() && kind_in(keys[i + 1]) == kind_in(keys[i])) continue;
      run_checked(commands);
      commands.clear();
    }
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
    for (const std::shared_ptr<RedisPool>& master : redis_->masters()) {
      std::string cursor = "0";
      do {
        const RedisReply step = scan(*master, cursor, pattern);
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
    }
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
    const std::string margin = std::to_string(std::max<std::int64_t>((key_life_ - life).count(), 0));
    const RedisReply reply =
        run({{"EVAL", lease_script, "1", key_of(name), holder, std::to_string(life.count()), margin}}).front();
    reply.check();
    return reply.integer == 1;
  }

  void renew(const std::string& name, const std::string& holder, std::chrono::milliseconds life) override {
    acquire(name, holder, life);
  }

  /// A key with no expiry is no lease of ours, and waiting for its end would be in vain.
  bool is_leased(const std::string& name) override {
    const std::string key = key_of(name);
    // In this order: a lease that is taken between the two answers must not show its time without its margin.
    const std::vector<RedisReply> replies = run({RedisCommand{"PTTL", key}, RedisCommand{"GET", key}});
    replies[0].check();
    return replies[1].kind == RedisReply::Kind::text && replies[0].integer > margin_in(replies[1].text);
  }

  std::vector<std::string> name_on_each_server(const std::string& start) override {
    std::vector<std::string> names = redis_->key_on_each_master(key_of(start));
    for (std::string& name : names) name.erase(0, key_prefix.size());
    return names;
  }

  void probe() override {
    for (const std::shared_ptr<RedisPool>& master : redis_->masters()) {
      try {
        master->run({RedisCommand{"PTTL", key_prefix}});
      } catch (const NoAnswer&) {
        throw;
      } catch (const ir::Error&) {  // NOLINT(bugprone-empty-catch): one that refuses must not hide one that is mute
      }
    }
  }

 private:
  std::vector<RedisReply> run(const std::vector<RedisCommand>& commands) { return redis_->run(commands); }

  static RedisReply scan(RedisPool& master, const std::string& cursor, const std::string& pattern) {
    try {
      RedisReply step = std::move(master.run({{"SCAN", cursor, "MATCH", pattern, "COUNT", scan_step}})[0]);
      step.check();
      return step;
    } catch (const ir::Error& error) {
      if (master.node().empty()) throw;
      const std::string cause = master.node() + ": " + error.what();
      if (dynamic_cast<const NoAnswer*>(&error) != nullptr) throw NoAnswer(cause);
      unavailable(cause);
    }
  }

  void run_checked(const std::vector<RedisCommand>& commands) {
    for (const RedisReply& reply : run(commands)) reply.check();
  }

  std::string location_;
  std::chrono::milliseconds key_life_;
  /// The same, in seconds.
  std::string expiry_;
  std::unique_ptr<Redis> redis_;
};

}  // namespace

std::unique_ptr<Store> open_redis_store(std::string_view url, std::chrono::seconds expiry) {
  return std::make_unique<RedisStore>(parse_redis_url(url), expiry);
}

}  // namespace fxfarm::cache
