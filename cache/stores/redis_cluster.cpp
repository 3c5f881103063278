// A Redis Cluster: each command goes to the master of its key, and follows the key when slots or masters change.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <thread>

#include "cache/stores/race.hpp"
#include "cache/stores/redis.hpp"
#include "cache/stores/redis_slots.hpp"

namespace fxfarm::cache {
namespace {

using Clock = std::chrono::steady_clock;

/// Two nodes send a command back and forth for the moment in which only one knows that a slot has moved.
constexpr int most_rounds = 16;
constexpr std::chrono::milliseconds pause_between_rounds{10};
/// A stale map, a slot on the move and a new master take this many rounds, which need no pause.
constexpr int usual_rounds = 4;
/// While slots move, the map is always behind. A redirection costs less than asking for it again.
constexpr std::chrono::milliseconds shortest_map_life{200};
/// Few enough that, if all are mute, the URL's hosts are still asked within a job's deadline.
constexpr std::size_t most_guides = 4;

std::string_view key_in(const RedisCommand& command) { return command.at(command.front() == "EVAL" ? 3 : 1); }

class RedisCluster final : public Redis {
 public:
  explicit RedisCluster(RedisUrl url) : dialer_(std::move(url)) {}

  std::vector<RedisReply> run(const std::vector<RedisCommand>& commands) override {
    std::vector<RedisReply> replies(commands.size());
    std::vector<Errand> open;
    for (std::size_t i = 0; i < commands.size(); ++i) open.push_back({&commands[i], &replies[i]});
    for (int round = 0; !open.empty(); ++round) {
      if (round == most_rounds) unavailable("the cluster's nodes do not agree on which of them has a key");
      if (round >= usual_rounds) std::this_thread::sleep_for(pause_between_rounds);
      std::vector<Errand> again;
      for (const auto& [node, errands] : by_node(open)) visit(node, errands, again);
      open = std::move(again);
    }
    return replies;
  }

  std::vector<std::shared_ptr<RedisPool>> masters() override {
    std::vector<std::shared_ptr<RedisPool>> pools;
    for (const Address& master : read_map()->masters()) pools.push_back(pool_of(master));
    return pools;
  }

  std::vector<std::string> key_on_each_master(const std::string& start) override {
    const Map map = known_map(Clock::now() - shortest_map_life);
    return (map ? map : read_map())->key_on_each_master(start);
  }

 private:
  struct Errand {
    const RedisCommand* command;
    RedisReply* reply;
    std::optional<Redirection> redirection;

    int slot() const { return slot_of(key_in(*command)); }
    bool needs_asking() const { return redirection && redirection->only_once; }
  };
  using Map = std::shared_ptr<const SlotMap>;

  std::map<Address, std::vector<Errand>> by_node(const std::vector<Errand>& errands) {
    const bool moved = std::ranges::any_of(errands, [](auto& e) { return e.redirection && !e.needs_asking(); });
    Map map = known_map(moved ? Clock::now() - shortest_map_life : Clock::time_point::min());
    const auto has_master = [&](const Errand& errand) { return errand.redirection || map->master_of(errand.slot()); };
    if (!map || !std::ranges::all_of(errands, has_master)) map = read_map();
    std::map<Address, std::vector<Errand>> groups;
    for (const Errand& errand : errands) {
      if (!has_master(errand)) unavailable("some slots of the cluster have no master");
      groups[errand.redirection ? errand.redirection->to : *map->master_of(errand.slot())].push_back(errand);
    }
    return groups;
  }

  /// Adds to `again` the errands that belong elsewhere.
  void visit(const Address& node, const std::vector<Errand>& errands, std::vector<Errand>& again) {
    std::vector<RedisCommand> commands;
    for (const Errand& errand : errands) {
      if (errand.needs_asking()) commands.push_back({"ASKING"});
      commands.push_back(*errand.command);
    }
    std::vector<RedisReply> replies;
    try {
      replies = pool_of(node)->run(commands);
      // A master that is cut off from the others says this, while they may have replaced it.
      for (const RedisReply& reply : replies) {
        if (reply.is_error("CLUSTERDOWN")) reply.check();
      }
    } catch (const ir::Error& error) {
      return go_around(node, errands, error, again);
    }
    auto reply = replies.begin();
    for (const Errand& errand : errands) {
      if (errand.needs_asking()) (reply++)->check();
      if (std::optional<Redirection> redirection = Redirection::read(*reply, node)) {
        again.push_back({errand.command, errand.reply, std::move(redirection)});
      }
      if (reply->kind == RedisReply::Kind::error) reply->node = node.text();
      *errand.reply = std::move(*reply++);
    }
  }

  /// The failure stands unless others have taken the node's slots.
  void go_around(const Address& node, const std::vector<Errand>& errands, const ir::Error& failure,
                 std::vector<Errand>& again) {
    bool waited = dynamic_cast<const NoAnswer*>(&failure) != nullptr;
    Map map;
    try {
      map = read_map(node);
    } catch (const ir::Error& error) {
      waited = waited || dynamic_cast<const NoAnswer*>(&error) != nullptr;
    }
    for (const Errand& errand : errands) {
      if (!map || errand.needs_asking() || map->master_of(errand.slot()) == node) {
        const std::string cause = fmt::format("{}: {}", node.text(), failure.what());
        if (waited) throw NoAnswer(cause);
        unavailable(cause);
      }
      again.push_back({errand.command, errand.reply});
    }
  }

  /// Nothing if it was read before `since`.
  Map known_map(Clock::time_point since) {
    const std::scoped_lock lock(mutex_);
    return map_time_ >= since ? map_ : nullptr;
  }

  Map read_map(const std::optional<Address>& suspect = std::nullopt) {
    std::vector<Race<SlotMap>::Attempt> attempts;
    for (const Address& guide : guides(suspect))
      attempts.push_back({guide.text(), [this, guide] { return ask(guide); }});
    Map map = std::make_shared<const SlotMap>(race_.first_of(attempts));
    const std::vector<Address> masters = map->masters();
    const std::scoped_lock lock(mutex_);
    std::erase_if(pools_, [&](const auto& pool) { return !std::ranges::binary_search(masters, pool.first); });
    map_ = map;
    map_time_ = Clock::now();
    return map;
  }

  /// Known masters come first, since a name in the URL may lead to the suspect.
  std::vector<Address> guides(const std::optional<Address>& suspect) {
    const Map map = known_map(Clock::time_point::min());
    std::vector<Address> guides = map ? map->masters() : std::vector<Address>();
    guides.resize(std::min(guides.size(), most_guides));
    for (const Address& given : dialer_.url().addresses) {
      if (std::ranges::count(guides, given) == 0) guides.push_back(given);
    }
    std::ranges::stable_partition(guides, [&](const Address& guide) { return guide != suspect; });
    return guides;
  }

  SlotMap ask(const Address& guide) {
    const RedisUrl& url = dialer_.url();
    const RedisReply reply = dialer_.dial(guide, url.login, RedisDialer::guide_timeout).run_one({"CLUSTER", "SLOTS"});
    if (reply.is_error("ERR This instance has cluster support disabled")) {
      throw ir::Error(ir::ErrorKind::usage,
                      fmt::format("this Redis is no cluster: start its URL with {}://", url.tls ? "rediss" : "redis"));
    }
    return SlotMap::read(reply, guide);
  }

  std::shared_ptr<RedisPool> pool_of(const Address& node) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<RedisPool>& pool = pools_[node];
    if (!pool) pool = std::make_shared<RedisPool>([this, node] { return dialer_.dial(node); }, node.text());
    return pool;
  }

  RedisDialer dialer_;
  std::mutex mutex_;
  Map map_;
  Clock::time_point map_time_;
  std::map<Address, std::shared_ptr<RedisPool>> pools_;
  Race<SlotMap> race_;
};

}  // namespace

std::unique_ptr<Redis> open_redis_cluster(RedisUrl url) { return std::make_unique<RedisCluster>(std::move(url)); }

}  // namespace fxfarm::cache
