#include "transport/sockets.hpp"

#include <atomic>
#include <cstring>
#include <zmq_addon.hpp>

namespace fxfarm::transport {
namespace {

/// A peer that lets this many messages pile up has stopped reading.
constexpr int max_queued_messages = 20'000;
/// Keeps a NAT's entry, and frees the descriptor of a peer that vanished. The kernel's default is two hours.
constexpr int keepalive_seconds = 25;

}  // namespace

bool receive_frames(zmq::socket_t& socket, Frames& frames) {
  frames.clear();
  return zmq::recv_multipart(socket, std::back_inserter(frames), zmq::recv_flags::dontwait).has_value();
}

Monitored::Monitored(zmq::context_t& context, zmq::socket_type type, const std::string& url, int events)
    : socket(context, type), monitor(context, zmq::socket_type::pair) {
  static std::atomic<std::int64_t> monitors = 0;
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::sndhwm, max_queued_messages);
  socket.set(zmq::sockopt::ipv6, url.starts_with("tcp://[") || url.starts_with("tcp://*"));
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, keepalive_seconds);
  socket.set(zmq::sockopt::tcp_keepalive_intvl, keepalive_seconds);
  monitor.set(zmq::sockopt::linger, 0);
  monitor.set(zmq::sockopt::rcvhwm, 0);  // A full one would block ZeroMQ's I/O thread.
  const std::string address = "inproc://monitor-" + std::to_string(++monitors);
  if (zmq_socket_monitor(socket.handle(), address.c_str(), events) != 0) throw zmq::error_t();
  monitor.connect(address);
}

/// ZeroMQ's I/O thread would block for good on an event for a monitor that has gone.
Monitored::~Monitored() {
  if (socket) zmq_socket_monitor(socket.handle(), nullptr, 0);
}

std::optional<SocketEvent> Monitored::next_event() {
  Frames frames;
  if (!receive_frames(monitor, frames)) return std::nullopt;
  SocketEvent event;
  std::memcpy(&event.kind, frames[0].data(), sizeof event.kind);
  std::memcpy(&event.value, frames[0].data<char>() + sizeof event.kind, sizeof event.value);
  return event;
}

}  // namespace fxfarm::transport
