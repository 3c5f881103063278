#include "cache/stores/redis_slots.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "cache/stores/failures.hpp"

namespace fxfarm::cache {
namespace {

constexpr int slot_count = 16384;
constexpr std::uint16_t xmodem_polynomial = 0x1021;

/// No host means that of the node which says so.
Address announced(std::string_view host, std::int64_t port, const Address& asked) {
  if (host == "?") unavailable("a node of the cluster has no cluster-announce-hostname");
  if (port <= 0 || port > UINT16_MAX) unavailable("a node of the cluster announces no port");
  return {std::string(host.empty() ? asked.host : host), static_cast<int>(port)};
}

}  // namespace

int slot_of(std::string_view key) {
  std::uint16_t crc = 0;
  for (const unsigned char byte : key) {
    crc ^= byte << 8;
    for (int bit = 0; bit < 8; ++bit) crc = (crc << 1) ^ ((crc & 0x8000) != 0 ? xmodem_polynomial : 0);
  }
  return crc % slot_count;
}

SlotMap SlotMap::read(const RedisReply& reply, const Address& asked) {
  reply.check();
  SlotMap map;
  for (const RedisReply& range : reply.items) {
    const std::vector<RedisReply>& parts = range.items;
    if (parts.size() < 3 || parts[2].items.size() < 2) unavailable("its list of slots is malformed");
    map.ranges.push_back({static_cast<int>(parts[0].integer), static_cast<int>(parts[1].integer),
                          announced(parts[2].items[0].text, parts[2].items[1].integer, asked)});
  }
  if (map.ranges.empty()) unavailable("it knows of no node that has slots");
  std::ranges::sort(map.ranges, {}, &Range::last);
  return map;
}

std::optional<Address> SlotMap::master_of(int slot) const {
  const auto range = std::ranges::lower_bound(ranges, slot, {}, &Range::last);
  if (range == ranges.end() || range->first > slot) return std::nullopt;
  return range->master;
}

std::vector<Address> SlotMap::masters() const {
  std::set<Address> addresses;
  for (const Range& range : ranges) addresses.insert(range.master);
  return {addresses.begin(), addresses.end()};
}

std::vector<std::string> SlotMap::key_on_each_master(const std::string& start) const {
  std::set<std::optional<Address>> wanted;
  for (int slot = 0; slot < slot_count; ++slot) wanted.insert(master_of(slot));
  std::vector<std::string> keys;
  // Whatever the start, the numbers of up to six digits reach every slot.
  for (int number = 0; !wanted.empty(); ++number) {
    std::string key = start + std::to_string(number);
    if (wanted.erase(master_of(slot_of(key))) > 0) keys.push_back(std::move(key));
  }
  return keys;
}

std::optional<Redirection> Redirection::read(const RedisReply& reply, const Address& asked) {
  const bool only_once = reply.is_error("ASK ");
  if (!only_once && !reply.is_error("MOVED ")) return std::nullopt;
  // "MOVED 3999 ::1:6381": an IPv6 address has no brackets here.
  const std::string_view place = std::string_view(reply.text).substr(reply.text.rfind(' ') + 1);
  const std::size_t colon = place.rfind(':');
  int port = 0;
  if (colon != std::string_view::npos) std::from_chars(place.data() + colon + 1, place.data() + place.size(), port);
  return Redirection{announced(place.substr(0, colon), port, asked), only_once};
}

}  // namespace fxfarm::cache
