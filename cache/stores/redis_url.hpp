// Where a Redis is, and how to log in.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fxfarm::cache {

struct RedisAddress {
  /// A socket's path if there is no port.
  std::string host;
  int port = 0;
};

struct RedisLogin {
  std::string user;
  std::string password;
  int database = 0;
};

struct RedisUrl {
  /// The server, or else the sentinels.
  std::vector<RedisAddress> addresses;
  /// The master's name, if the addresses are of sentinels.
  std::string master;
  RedisLogin login;
  RedisLogin sentinel_login;
  /// The URL without its credentials.
  std::string shown;
};

/// Takes these forms, with percent escapes. A mistake is a `usage` error that repeats no part of the URL.
///
///     redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]
///     redis+unix://[[USER]:PASSWORD@]/PATH[?db=DB]
///     redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]/MASTER[/DB][?sentinel_password=PASSWORD]
RedisUrl parse_redis_url(std::string_view text);
/// The URL with this password, in place of any that it has.
std::string with_password(std::string_view url, std::string_view password);

}  // namespace fxfarm::cache
