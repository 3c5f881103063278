#include "transport/url.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/un.h>

#include <algorithm>
#include <charconv>

#include "ir/error.hpp"

namespace fxfarm::transport {
namespace {

constexpr std::string_view tcp_scheme = "tcp://";
constexpr std::string_view ipc_scheme = "ipc://";
constexpr std::string_view spaces = " \t\r\n";

bool is_port(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  return text == "*" || (error == std::errc() && end == text.end());
}

bool is_host(const std::string& text) { return text == "*" || is_name(text) || is_address(text); }

/// A path may hold spaces, so only those before a scheme count.
std::size_t end_of_first_url(std::string_view text) {
  for (std::size_t i = 1; i < text.size(); ++i) {
    const bool starts_url = text.substr(i).starts_with(tcp_scheme) || text.substr(i).starts_with(ipc_scheme);
    if (starts_url && spaces.find(text[i - 1]) != std::string_view::npos) return i;
  }
  return text.size();
}

/// Also where the message has it in quotes, with escapes.
void replace_in(std::string& message, std::string_view secret, std::string_view blank) {
  const std::string quoted = fmt::format("{:?}", secret);
  for (const std::string_view form : {secret, std::string_view(quoted).substr(1, quoted.size() - 2)}) {
    for (std::size_t at = 0; (at = message.find(form, at)) != std::string::npos; at += blank.size()) {
      message.replace(at, form.size(), blank);
    }
  }
}

}  // namespace

std::string without_credentials(std::string message, std::string_view value) {
  constexpr std::string_view separator = "://";
  value = value.substr(0, value.find_last_not_of(spaces) + 1);
  const std::size_t scheme = value.find(separator);
  if (scheme == std::string_view::npos) return message;
  const std::string_view rest = value.substr(scheme);
  const std::size_t parameters = rest.find('?');
  const bool has_password = rest.find("password=", parameters) != std::string_view::npos;
  // An option that takes a list quotes only what comes before a comma.
  const auto blank = [&](std::string_view secret, std::string_view whole, std::string_view part) {
    replace_in(message, secret, whole);
    if (const std::size_t comma = secret.find(','); comma != std::string_view::npos && comma > separator.size()) {
      replace_in(message, secret.substr(0, comma), part);
    }
  };
  if (has_password) blank(rest.substr(parameters), "?***", "?***");
  // In a socket's path, '@' is a character like any other.
  const std::size_t at = rest.rfind('@', has_password ? parameters : std::string_view::npos);
  if (at != std::string_view::npos && at > separator.size() && rest[separator.size()] != '/') {
    blank(rest.substr(0, at + 1), "://***@", "://***");
  }
  return message;
}

void check_url(const std::string& url) {
  const std::size_t colon = url.rfind(':');
  if (is_host(host_of(url)) && is_port(url.substr(colon + 1))) return;
  const std::size_t path_length = url.size() - ipc_scheme.size();
  if (url.starts_with(ipc_scheme) && path_length > 0 && path_length < sizeof(sockaddr_un::sun_path)) return;
  // A list that was split at commas leaves a part of a password, with nothing to tell it by.
  const std::size_t scheme = url.find("://");
  const bool is_redis = scheme != std::string::npos && url.find("redis") < scheme;
  const std::string shown = is_redis ? url.substr(0, scheme) + "://***" : without_credentials(url, url);
  throw ir::Error(ir::ErrorKind::usage,
                  fmt::format("{:?} is not a farm's URL: write tcp://HOST:PORT, with an IPv6 address in brackets, or "
                              "ipc://PATH, with a path of under {} bytes; commas separate several",
                              shown, sizeof(sockaddr_un::sun_path)));
}

std::vector<std::string> urls_in(const std::vector<std::string>& items) {
  std::vector<std::string> urls;
  for (std::string_view rest : items) {
    while (!rest.empty()) {
      const std::string_view url = rest.substr(0, end_of_first_url(rest));
      rest.remove_prefix(url.size());
      const std::size_t last = url.find_last_not_of(spaces);
      if (last != std::string_view::npos) check_url(urls.emplace_back(url.substr(0, last + 1)));
    }
  }
  if (urls.empty()) throw ir::Error(ir::ErrorKind::usage, "no farm's URL was given");
  return urls;
}

bool is_local_url(const std::string& url) {
  if (url.starts_with(ipc_scheme)) return true;
  const std::string host = host_of(url);
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1)
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return host == "localhost" || host == "[::1]";
}

std::string host_of(const std::string& url) {
  const std::size_t colon = url.rfind(':');
  if (!url.starts_with(tcp_scheme) || colon < tcp_scheme.size()) return {};
  return url.substr(tcp_scheme.size(), colon - tcp_scheme.size());
}

std::string with_host(const std::string& url, const std::string& host) {
  return fmt::format("{}{}{}", tcp_scheme, host, url.substr(url.rfind(':')));
}

bool is_name(std::string_view text) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_'; };
  return !text.empty() && std::ranges::all_of(text, fits);
}

bool is_address(const std::string& host) {
  in6_addr address{};
  if (!host.starts_with('[') || !host.ends_with(']')) return inet_pton(AF_INET, host.c_str(), &address) == 1;
  const std::string inside = host.substr(1, host.size() - 2);
  const std::size_t zone = inside.find('%');
  return inet_pton(AF_INET6, inside.substr(0, zone).c_str(), &address) == 1 &&
         (zone == std::string::npos || is_name(inside.substr(zone + 1)));
}

}  // namespace fxfarm::transport
