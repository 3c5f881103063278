#include "transport/failed_handshakes.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <set>
#include <utility>

#include "transport/peer_user.hpp"

namespace fxfarm::transport {
namespace {

/// Whichever side first reads the other's whole greeting sees that one lacks a key, and closes without finishing its
/// own. That is always the listener if it accepts only once the peer has begun.
void let_peers_speak_first(int listening) {
  const int seconds = 3;
  setsockopt(listening, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
}

std::optional<Denied::Reason> reason_for(int protocol_error) {
  if (protocol_error == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH) return Denied::Reason::no_key;
  if (protocol_error == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC) return Denied::Reason::key_of_another_farm;
  return std::nullopt;
}

}  // namespace

std::vector<Denied> FailedHandshakes::read(Monitored& listener) {
  std::vector<Denied> denied;
  // A descriptor may have been closed and used again. ZeroMQ reports the end first, so another round would show that.
  std::map<int, std::string> unconfirmed;
  do {
    std::set<int> accepted;
    while (const auto event = listener.next_event()) {
      if (event->kind == ZMQ_EVENT_LISTENING) {
        let_peers_speak_first(event->value);
      } else if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL) {
        failure_ = reason_for(event->value);
      } else {
        const auto known = addresses_.extract(event->value);
        unconfirmed.erase(event->value);
        accepted.erase(event->value);
        if (event->kind == ZMQ_EVENT_ACCEPTED) accepted.insert(event->value);
        if (const auto reason = std::exchange(failure_, std::nullopt)) {
          denied.push_back({.reason = *reason, .address = known ? known.mapped() : ""});
        }
      }
    }
    addresses_.merge(unconfirmed);
    for (const int descriptor : accepted) unconfirmed[descriptor] = peer_address(descriptor);
  } while (!unconfirmed.empty());
  return denied;
}

}  // namespace fxfarm::transport
