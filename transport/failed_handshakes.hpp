// The peers that a listener with keys turns away before they have shown one. ZeroMQ tells only its monitor of them.
#pragma once

#include <map>

#include "transport/sockets.hpp"
#include "transport/transport.hpp"

namespace fxfarm::transport {

class FailedHandshakes {
 public:
  /// What the listener's monitor must report.
  static constexpr int events =
      ZMQ_EVENT_LISTENING | ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_DISCONNECTED;

  /// Those since the last call. The first call must follow `bind`. A check of the port is not among them.
  std::vector<Denied> read(Monitored& listener);

 private:
  /// By descriptor.
  std::map<int, std::string> addresses_;
  /// Of the connection whose end is reported next.
  std::optional<Denied::Reason> failure_;
};

}  // namespace fxfarm::transport
