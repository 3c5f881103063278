#include "cache/stores/socket.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "cache/stores/failures.hpp"

namespace fxfarm::cache {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

/// After this a name's next address is tried as well, as RFC 8305 advises.
constexpr auto head_start = 250ms;
/// A refusal takes one round trip. A failure that takes longer has waited for a name server or a missing host.
constexpr auto slow_failure = 250ms;
/// Address translators and cloud load balancers forget a silent connection, some after a minute.
constexpr int keep_alive_seconds = 30;

std::string text_of(int error) { return std::generic_category().message(error); }

/// Whether any had an event before the deadline.
bool poll_until(std::span<pollfd> watched, Clock::time_point deadline) {
  for (;;) {
    const milliseconds left = std::max(std::chrono::ceil<milliseconds>(deadline - Clock::now()), 0ms);
    const int ready = ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) unavailable(text_of(errno));
  }
}

std::unique_ptr<Socket> connect_unix(const std::string& path, milliseconds timeout) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) unavailable("the socket's path is too long");
  path.copy(address.sun_path, path.size());
  auto socket = std::make_unique<Socket>(AF_UNIX, timeout);
  if (::connect(socket->descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    unavailable(text_of(errno));
  }
  return socket;
}

std::unique_ptr<Socket> begin_tcp(const addrinfo& address, milliseconds timeout) {
  auto socket = std::make_unique<Socket>(address.ai_family, timeout);
  const auto set = [&](int level, int option, int value) {
    ::setsockopt(socket->descriptor(), level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, keep_alive_seconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, keep_alive_seconds / 3);
  if (::connect(socket->descriptor(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) {
    unavailable(text_of(errno));
  }
  return socket;
}

std::unique_ptr<Socket> first_to_accept(const addrinfo* next, milliseconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  std::vector<std::unique_ptr<Socket>> begun;
  std::string cause;
  while (next != nullptr || !begun.empty()) {
    if (next != nullptr) {
      const addrinfo& address = *next;
      next = next->ai_next;
      try {
        begun.push_back(begin_tcp(address, timeout));
      } catch (const ir::Error& error) {
        if (cause.empty()) cause = error.what();
        continue;
      }
    }
    std::vector<pollfd> watched;
    for (const auto& socket : begun) watched.push_back({socket->descriptor(), POLLOUT});
    if (!poll_until(watched, next != nullptr ? std::min(Clock::now() + head_start, deadline) : deadline)) {
      if (next == nullptr) throw NoAnswer();
      continue;
    }
    const auto ready = std::ranges::find_if(watched, [](const pollfd& each) { return each.revents != 0; });
    const auto socket = begun.begin() + (ready - watched.begin());
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(ready->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == 0) return std::move(*socket);
    cause = text_of(error);
    begun.erase(socket);
  }
  unavailable(cause);
}

std::unique_ptr<Socket> connect_tcp(const Address& address, milliseconds timeout) {
  const addrinfo wanted{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &found)) {
    unavailable(::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  return first_to_accept(found, timeout);
}

}  // namespace

std::string Address::text() const {
  if (port == 0) return host;
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

std::unique_ptr<Socket> Socket::connect(const Address& address, milliseconds timeout) {
  if (address.port == 0) return connect_unix(address.host, timeout);
  const Clock::time_point start = Clock::now();
  try {
    return connect_tcp(address, timeout);
  } catch (const ir::Error& error) {
    if (Clock::now() - start < slow_failure) throw;
    throw NoAnswer(error.what());
  }
}

Socket::Socket(int family, milliseconds timeout)
    : descriptor_(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)), timeout_(timeout) {
  if (descriptor_ < 0) unavailable(text_of(errno));
}

Socket::~Socket() { ::close(descriptor_); }

std::size_t Socket::read(std::span<char> buffer) {
  for (;;) {
    await(POLLIN);
    const ssize_t count = ::recv(descriptor_, buffer.data(), buffer.size(), 0);
    if (count > 0) return count;
    if (count == 0) throw ConnectionLost("the server closed the connection");
    if (errno != EAGAIN) throw ConnectionLost(text_of(errno));
  }
}

std::size_t Socket::write(std::string_view bytes) {
  for (;;) {
    const ssize_t count = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count > 0) return count;
    if (errno != EAGAIN) throw ConnectionLost(text_of(errno));
    await(POLLOUT);
  }
}

void Socket::await(short events, milliseconds at_most) const {
  pollfd watched{descriptor_, events};
  if (!poll_until({&watched, 1}, Clock::now() + std::min(timeout_, at_most))) throw NoAnswer();
}

}  // namespace fxfarm::cache
