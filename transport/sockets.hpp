// ZeroMQ sockets that report what happens to their connections. Only the transport's own files use this.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include <zmq.hpp>

namespace fxfarm::transport {

using Frames = std::vector<zmq::message_t>;

/// Gives false if no message waits.
bool receive_frames(zmq::socket_t& socket, Frames& frames);

struct SocketEvent {
  std::uint16_t kind = 0;
  /// A descriptor, or the code of a failure.
  std::int32_t value = 0;
};

/// A socket for `url`, and a second one that gives its events.
struct Monitored {
  Monitored(zmq::context_t& context, zmq::socket_type type, const std::string& url, int events);
  Monitored(Monitored&&) = default;
  ~Monitored();

  std::optional<SocketEvent> next_event();

  zmq::socket_t socket;
  zmq::socket_t monitor;
};

}  // namespace fxfarm::transport
