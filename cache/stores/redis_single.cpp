// A Redis with one master, at a fixed address or wherever its sentinels say.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "cache/stores/race.hpp"
#include "cache/stores/redis.hpp"

namespace fxfarm::cache {
namespace {

bool is_redirection(const RedisReply& reply) { return reply.is_error("MOVED ") || reply.is_error("ASK "); }

/// Asks for keys all over the slots, which any ACL for the store allows. A cluster with one master is as good as a
/// plain server, and some services pose as one.
bool holds_all_keys(RedisConnection& connection) {
  constexpr int samples = 16;
  std::vector<std::string> keys;
  for (int i = 0; i < samples; ++i) keys.push_back(fmt::format("fxfarm:{}", i));
  std::vector<RedisCommand> commands;
  for (const std::string& key : keys) commands.push_back({"PTTL", key});
  return std::ranges::none_of(connection.run(commands), is_redirection);
}

class SingleRedis final : public Redis {
 public:
  explicit SingleRedis(RedisUrl url) : dialer_(std::move(url)), sentinels_(dialer_.url().addresses) {}

  std::vector<RedisReply> run(const std::vector<RedisCommand>& commands) override {
    std::vector<RedisReply> replies = pool_->run(commands);
    if (std::ranges::any_of(replies, is_redirection)) refuse_cluster();
    return replies;
  }

  std::vector<std::shared_ptr<RedisPool>> masters() override { return {pool_}; }

 private:
  struct Lead {
    Address master;
    std::optional<Address> sentinel;
    RedisConnection connection;
  };

  [[noreturn]] void refuse_cluster() const {
    const std::string_view scheme = dialer_.url().tls ? "rediss" : "redis";
    throw ir::Error(ir::ErrorKind::usage,
                    fmt::format("this Redis is a node of a cluster: start its URL with {}+cluster://", scheme));
  }

  RedisConnection connect() {
    const RedisUrl& url = dialer_.url();
    RedisConnection connection = url.master.empty() ? dialer_.dial(url.addresses.front()) : ask_sentinels();
    if (url.master.empty() && !holds_all_keys(connection)) refuse_cluster();
    if (url.login.database != 0) connection.run_one({"SELECT", std::to_string(url.login.database)}).check();
    return connection;
  }

  RedisConnection ask_sentinels() {
    std::vector<Race<Lead>::Attempt> attempts;
    std::unique_lock lock(mutex_);
    for (const Address& sentinel : sentinels_) {
      attempts.push_back({"sentinel " + sentinel.text(), [this, sentinel] { return through(sentinel); }});
    }
    // A master needs no sentinel to serve.
    if (last_master_) {
      attempts.push_back({"the last master", [this, master = *last_master_] { return to_master(master, {}); }});
    }
    lock.unlock();
    Lead lead = race_.first_of(attempts);
    lock.lock();
    last_master_ = lead.master;
    std::ranges::stable_partition(sentinels_, [&](const Address& sentinel) { return sentinel == lead.sentinel; });
    return std::move(lead.connection);
  }

  Lead through(const Address& sentinel) {
    const RedisUrl& url = dialer_.url();
    const RedisReply master = dialer_.dial(sentinel, url.sentinel_login, RedisDialer::guide_timeout)
                                  .run_one({"SENTINEL", "get-master-addr-by-name", url.master});
    master.check();
    if (master.items.size() != 2) unavailable("the master's name is unknown");
    Address address{master.items[0].text};
    const std::string& port = master.items[1].text;
    std::from_chars(port.data(), port.data() + port.size(), address.port);
    if (address.port <= 0) unavailable("it names no port");
    return to_master(address, sentinel);
  }

  Lead to_master(const Address& address, const std::optional<Address>& sentinel) {
    RedisConnection connection = dialer_.dial(address);
    // A sentinel that is behind names the old master. An ACL may forbid asking, and then the first write tells.
    const RedisReply role = connection.run_one({"ROLE"});
    if (!role.items.empty() && role.items.front().text != "master") unavailable(address.text() + " is a replica");
    return {address, sentinel, std::move(connection)};
  }

  RedisDialer dialer_;
  std::shared_ptr<RedisPool> pool_ = std::make_shared<RedisPool>([this] { return connect(); });
  std::mutex mutex_;
  /// The last one to answer comes first.
  std::vector<Address> sentinels_;
  std::optional<Address> last_master_;
  Race<Lead> race_;
};

}  // namespace

std::unique_ptr<Redis> open_single_redis(RedisUrl url) { return std::make_unique<SingleRedis>(std::move(url)); }

}  // namespace fxfarm::cache
