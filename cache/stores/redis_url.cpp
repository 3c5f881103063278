#include "cache/stores/redis_url.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>

#include "ir/error.hpp"

namespace fxfarm::cache {
namespace {

constexpr int redis_port = 6379;
constexpr int sentinel_port = 26379;
constexpr int highest_port = 65535;

[[noreturn]] void fail(std::string_view cause) {
  throw ir::Error(ir::ErrorKind::usage,
                  fmt::format("the Redis URL {}. It looks like redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB], "
                              "redis[s]+cluster://HOST[:PORT][,...], "
                              "redis[s]+sentinel://HOST[:PORT][,...]/MASTER[/DB] or redis+unix:///PATH[?db=DB]",
                              cause));
}

/// Removes from `text` all up to the first separator, and returns it.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::size_t at = text.find(separator);
  const std::string_view head = text.substr(0, at);
  text.remove_prefix(at == std::string_view::npos ? text.size() : at + separator.size());
  return head;
}

int number(std::string_view text, int lowest, int highest, std::string_view what, int base = 10) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size() || value < lowest || value > highest) {
    fail(fmt::format("has a bad {}", what));
  }
  return value;
}

int database(std::string_view text) { return number(text, 0, INT_MAX, "database number"); }

std::string unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      plain += text[i];
      continue;
    }
    if (i + 2 >= text.size()) fail("has a bad percent escape");
    plain += static_cast<char>(number(text.substr(i + 1, 2), 0, UCHAR_MAX, "percent escape", 16));
    i += 2;
  }
  return plain;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

Address address(std::string_view text, int usual_port) {
  std::string_view host;
  if (text.starts_with('[')) {
    host = take_until(text, "]").substr(1);
    if (text.starts_with(':')) text.remove_prefix(1);
  } else {
    if (std::ranges::count(text, ':') > 1) fail("has several colons in a host: put an IPv6 address in brackets");
    host = take_until(text, ":");
  }
  if (host.empty()) fail("names no host");
  return {std::string(host), text.empty() ? usual_port : number(text, 1, highest_port, "port")};
}

void read_credentials(std::string_view text, RedisLogin& login) {
  // As for redis-cli, a lone word is the password.
  if (text.find(':') != std::string_view::npos) login.user = unescaped(take_until(text, ":"));
  login.password = unescaped(text);
}

void read_tls_file(std::string_view name, std::string_view value, RedisUrl& url) {
  if (!url.tls) fail("names a file for TLS, but does not start with rediss");
  if (value.empty()) fail("has an empty path");
  // Paths show in errors, and what follows a mistaken '?' may be a password.
  if (value.find('?') != std::string_view::npos) fail("has a second '?': join parameters with '&'");
  (name == "ca" ? url.tls->ca : name == "cert" ? url.tls->cert : url.tls->key) = unescaped(value);
}

void read_query(std::string_view query, RedisUrl& url) {
  while (!query.empty()) {
    std::string_view value = take_until(query, "&");
    const std::string_view name = take_until(value, "=");
    if (name == "db") {
      url.login.database = database(value);
    } else if (name == "password") {
      url.login.password = unescaped(value);
    } else if (name == "sentinel_user") {
      url.sentinel_login.user = unescaped(value);
    } else if (name == "sentinel_password") {
      url.sentinel_login.password = unescaped(value);
    } else if (name == "ca" || name == "cert" || name == "key") {
      read_tls_file(name, value, url);
    } else {
      fail("has a parameter other than db, password, ca, cert, key, sentinel_user and sentinel_password");
    }
  }
}

void read_hosts(std::string_view place, bool sentinels, RedisUrl& url) {
  std::string_view hosts = take_until(place, "/");
  do {
    url.addresses.push_back(address(trimmed(take_until(hosts, ",")), sentinels ? sentinel_port : redis_port));
  } while (!hosts.empty());
  if (sentinels) url.master = unescaped(take_until(place, "/"));
  if (sentinels && url.master.empty()) fail("names no master");
  if (!sentinels && !url.cluster && url.addresses.size() > 1) fail("names several hosts, but no cluster or sentinels");
  if (!place.empty()) url.login.database = database(place);
}

}  // namespace

std::string with_password(std::string_view url, std::string_view password) {
  std::string text(trimmed(url));
  std::string_view rest = text;
  take_until(rest, "://");
  const std::size_t start = text.size() - rest.size();
  const std::string_view place = take_until(rest, "?");
  const std::size_t at = place.rfind('@');
  if (at != std::string_view::npos && !place.starts_with('/') && place.find(':') > at) text.insert(start + at, ":");
  if (!text.ends_with('?') && !text.ends_with('&')) text += text.find('?') == std::string::npos ? '?' : '&';
  text += "password=";
  for (const unsigned char c : password) text += fmt::format("%{:02x}", c);
  return text;
}

RedisUrl parse_redis_url(std::string_view text) {
  text = trimmed(text);
  const std::string_view scheme = take_until(text, "://");
  const bool sentinels = scheme == "redis+sentinel" || scheme == "rediss+sentinel";
  const bool socket = scheme == "redis+unix" || scheme == "unix";
  RedisUrl url{.cluster = scheme == "redis+cluster" || scheme == "rediss+cluster"};
  if (scheme != "redis" && scheme != "rediss" && !sentinels && !socket && !url.cluster) fail("has an unknown scheme");
  if (scheme.starts_with("rediss")) url.tls.emplace();

  // A password may hold any character unescaped but '?', which starts the parameters.
  std::string_view place = take_until(text, "?");
  if (const std::size_t at = place.rfind('@'); at != std::string_view::npos && !place.starts_with('/')) {
    read_credentials(place.substr(0, at), url.login);
    place.remove_prefix(at + 1);
  }
  if ((socket || scheme == "redis") && place.size() > 1 && place.starts_with('/')) {
    url.addresses.push_back({unescaped(place), 0});
  } else if (socket) {
    fail("needs the absolute path of a socket");
  } else {
    read_hosts(place, sentinels, url);
  }
  read_query(text, url);
  if (url.cluster && url.login.database != 0) fail("names a database, but a cluster has only one");
  if (url.tls && url.tls->cert.empty() && !url.tls->key.empty()) fail("has a key but no cert");
  url.shown = fmt::format("{}://{}", scheme, place);
  return url;
}

}  // namespace fxfarm::cache
