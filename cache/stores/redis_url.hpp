// Where a Redis is, and how to log in.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/stores/tls.hpp"

namespace fxfarm::cache {

struct RedisLogin {
  std::string user;
  std::string password;
  int database = 0;
};

struct RedisUrl {
  /// The server, the sentinels, or some nodes of the cluster.
  std::vector<Address> addresses;
  bool cluster = false;
  std::optional<TlsFiles> tls;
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
///     redis+cluster://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]
///
/// With `rediss` in place of `redis`, all but the socket use TLS, and take `?ca=PATH`, `cert=PATH` and `key=PATH`.
RedisUrl parse_redis_url(std::string_view text);
/// The URL with this password, in place of any that it has. A lone word before the '@' is then the user.
std::string with_password(std::string_view url, std::string_view password);

}  // namespace fxfarm::cache
