// Which node of a Redis Cluster has which key, as its replies tell.
#pragma once

#include <optional>

#include "cache/stores/redis_connection.hpp"

namespace fxfarm::cache {

/// For keys without braces, which no record's name has.
int slot_of(std::string_view key);

struct SlotMap {
  struct Range {
    int first = 0;
    int last = 0;
    Address master;
  };
  std::vector<Range> ranges;

  /// From the reply of the node at `asked` to CLUSTER SLOTS. A reply with no slots is an `unavailable` error.
  static SlotMap read(const RedisReply& reply, const Address& asked);
  std::optional<Address> master_of(int slot) const;
  /// Each once.
  std::vector<Address> masters() const;
  /// As `Redis::key_on_each_master`.
  std::vector<std::string> key_on_each_master(const std::string& start) const;
};

struct Redirection {
  Address to;
  /// ASK: the slot is on its way there. Otherwise it has arrived.
  bool only_once = false;

  /// Nothing unless the reply of the node at `asked` is MOVED or ASK.
  static std::optional<Redirection> read(const RedisReply& reply, const Address& asked);
};

}  // namespace fxfarm::cache
