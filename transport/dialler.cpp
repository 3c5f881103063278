#include "transport/dialler.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "transport/peer_user.hpp"
#include "transport/url.hpp"

namespace fxfarm::transport {
namespace {

using namespace std::literals;

/// ZeroMQ must not connect again by itself, to a peer whom nobody has checked. To turn that off would silence its
/// report of the failure too.
constexpr std::chrono::milliseconds never_reconnect = std::chrono::days(10);
/// Of one address over the next, as RFC 8305 advises.
constexpr auto head_start = 250ms;
constexpr auto probe_patience = 1s;

/// The signature and major version of ZeroMQ's RFC 23. A peer answers with its whole greeting, which names its
/// mechanism of security.
constexpr std::string_view start_of_greeting = "\xFF\0\0\0\0\0\0\0\0\x7F\x03"sv;
constexpr std::size_t mechanism_offset = 12;
constexpr std::size_t greeting_bytes = 64;

[[noreturn]] void refused(const std::string& cause) { throw ir::Error(ir::ErrorKind::refused, cause); }
[[noreturn]] void unavailable(const std::string& cause) { throw ir::Error(ir::ErrorKind::unavailable, cause); }

/// For a connection that was dialled without a key.
std::optional<std::string> reason_to_distrust(int descriptor) {
  // Only `serve --insecure` listens there, and its URL tells the user as much.
  if (leaves_loopback(descriptor)) return std::nullopt;
  const std::optional<uid_t> user = PeerUsers().of(descriptor);
  if (user == geteuid()) return std::nullopt;
  return fmt::format("it is run by {}, and only your own farm is trusted without a key file",
                     user ? fmt::format("another user (uid {})", *user) : "an unknown user");
}

void connect_once(zmq::socket_t& socket, const std::string& url) {
  socket.set(zmq::sockopt::reconnect_ivl, static_cast<int>(never_reconnect.count()));
  socket.connect(url);
}

}  // namespace

Dialler::Dialler(zmq::context_t& context, Resolver& resolver, std::string url, std::optional<Credentials> credentials)
    : context_(context), url_(std::move(url)), credentials_(std::move(credentials)) {
  if (const std::string host = host_of(url_); !host.empty() && !is_address(host)) name_ = &resolver.refresh(host);
}

void Dialler::advance() try {
  if (probe_) return read_probe();
  if (!connection_) race();
  if (connection_) shake_hands();
} catch (const zmq::error_t& error) {
  if (error.num() != EINTR) unavailable(fmt::format("cannot open a connection: {}", error.what()));
}

std::vector<zmq::socket_t*> Dialler::watched() {
  if (probe_) return {&probe_->socket, &probe_->monitor};
  if (connection_) return {&connection_->monitor};
  std::vector<zmq::socket_t*> monitors;
  for (Attempt& attempt : attempts_) monitors.push_back(&attempt.monitor);
  return monitors;
}

Dialler::Clock::time_point Dialler::due() const {
  if (probe_) return probe_->deadline;
  if (connection_ || (!attempts_.empty() && !untried_url())) return Clock::time_point::max();
  return name_ != nullptr && tried_.empty() ? name_->usable_from() : next_attempt_;
}

std::optional<std::string> Dialler::untried_url() const {
  if (name_ == nullptr) return tried_.empty() ? std::optional(url_) : std::nullopt;
  for (const std::string& address : name_->latest.addresses) {
    if (std::string url = with_host(url_, address); !tried_.contains(url)) return url;
  }
  return std::nullopt;
}

void Dialler::start_attempt(const std::string& url) {
  constexpr int events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                         ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_DISCONNECTED;
  Attempt attempt{{context_, zmq::socket_type::dealer, url, events}, url};
  if (credentials_) {
    attempt.socket.set(zmq::sockopt::curve_serverkey, zmq::buffer(credentials_->server_key));
    attempt.socket.set(zmq::sockopt::curve_publickey, zmq::buffer(credentials_->public_key));
    attempt.socket.set(zmq::sockopt::curve_secretkey, zmq::buffer(credentials_->secret_key));
  }
  connect_once(attempt.socket, url);
  attempts_.push_back(std::move(attempt));
  tried_.insert(url);
  next_attempt_ = Clock::now() + head_start;
}

void Dialler::race() {
  for (auto attempt = attempts_.begin(); attempt != attempts_.end();) {
    const std::optional<SocketEvent> event = attempt->next_event();
    if (!event) {
      ++attempt;
    } else if (event->kind == ZMQ_EVENT_CONNECTED) {
      descriptor_ = event->value;
      connection_.emplace(std::move(*attempt));
      return attempts_.clear();
    } else {
      attempt = attempts_.erase(attempt);
      next_attempt_ = {};
    }
  }
  if (Clock::now() < due()) return;
  if (const auto url = untried_url()) return start_attempt(*url);
  unavailable(tried_.empty() ? name_->latest.failure : "nothing accepts a connection there");
}

void Dialler::shake_hands() {
  const std::optional<SocketEvent> event = connection_->next_event();
  if (!event) return;
  if (is_trusted_) unavailable("the connection was closed");
  if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) refused("the key is unknown or revoked");
  if (event->kind != ZMQ_EVENT_HANDSHAKE_SUCCEEDED) return start_probe();
  // With a key, the handshake itself proves who the peer is.
  if (!credentials_) {
    const std::optional<std::string> distrust = reason_to_distrust(descriptor_);
    // ZeroMQ reports a loss before it closes the descriptor. If it reports none, that was still this connection's.
    if (connection_->next_event()) unavailable("the connection was closed");
    if (distrust) refused(*distrust);
  }
  is_trusted_ = true;
}

/// A farm that turns a peer away closes without a word, just as a proxy does that has no farm behind it.
void Dialler::start_probe() {
  const std::string url = connection_->url;
  connection_.reset();
  probe_.emplace(Probe{{{context_, zmq::socket_type::stream, url, ZMQ_EVENT_CONNECT_RETRIED}, url},
                       Clock::now() + probe_patience});
  connect_once(probe_->socket, url);
}

void Dialler::read_probe() {
  std::string& greeting = probe_->greeting;
  const bool is_over = probe_->next_event() || Clock::now() >= probe_->deadline;
  // A stream socket announces its connection by an empty message.
  for (Frames frames; greeting.size() < greeting_bytes && receive_frames(probe_->socket, frames);) {
    greeting += frames[1].to_string_view();
    if (std::exchange(probe_->has_asked, true) || is_over) continue;
    probe_->socket.send(frames[0], zmq::send_flags::sndmore | zmq::send_flags::dontwait);
    probe_->socket.send(zmq::buffer(start_of_greeting), zmq::send_flags::dontwait);
  }
  if (!greeting.empty() && greeting[0] != start_of_greeting[0]) unavailable("what listens there is not a farm");
  if (greeting.size() < greeting_bytes) {
    if (is_over) unavailable("the connection was closed before a farm answered; a proxy may have none behind it");
    return;
  }
  const bool uses_keys = greeting.substr(mechanism_offset).starts_with("CURVE");
  if (uses_keys && !credentials_) refused("the farm uses keys, and none was given: you may need a key file");
  if (!uses_keys && credentials_) refused("a key file was given, and the farm runs without keys");
  if (std::exchange(is_second_try_, true)) {
    if (uses_keys) refused("the handshake failed twice: the key file may be for another farm");
    unavailable("the connection was closed during the handshake");
  }
  const std::string url = probe_->url;
  probe_.reset();
  start_attempt(url);
}

}  // namespace fxfarm::transport
