#include "messages/url.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/un.h>

#include <charconv>

#include "ir/error.hpp"

namespace fxfarm::messages {
namespace {

constexpr std::string_view tcp_scheme = "tcp://";
constexpr std::string_view ipc_scheme = "ipc://";

bool is_port(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  return text == "*" || (error == std::errc() && end == text.end());
}

std::string host_of(const std::string& url) {
  return url.substr(tcp_scheme.size(), url.rfind(':') - tcp_scheme.size());
}

}  // namespace

void check_url(const std::string& url) {
  const std::size_t colon = url.rfind(':');
  if (url.starts_with(tcp_scheme) && colon > tcp_scheme.size() && is_port(url.substr(colon + 1))) return;
  const std::size_t path_length = url.size() - ipc_scheme.size();
  if (url.starts_with(ipc_scheme) && path_length > 0 && path_length < sizeof(sockaddr_un::sun_path)) return;
  throw ir::Error(ir::ErrorKind::usage, fmt::format("{:?} is not a farm's URL: write tcp://HOST:PORT or ipc://PATH, "
                                                    "with a path of under {} bytes",
                                                    url, sizeof(sockaddr_un::sun_path)));
}

bool is_local_url(const std::string& url) {
  if (url.starts_with(ipc_scheme)) return true;
  const std::string host = host_of(url);
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1)
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return host == "localhost" || host == "[::1]";
}

}  // namespace fxfarm::messages
