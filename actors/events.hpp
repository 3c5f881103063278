// What a transport tells the actor that it serves.
#pragma once

#include <caf/send.hpp>

#include "actors/protocols.hpp"
#include "transport/transport.hpp"

namespace fxfarm::actors {

/// Once a heartbeat interval. Time-outs count these and read no clock, so a paused process blames nobody for it.
struct Tick {};
/// Take no new work, finish what is open, and quit.
struct Drain {};

}  // namespace fxfarm::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Message)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::transport::Received)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::transport::Lost)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::Tick)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::Drain)

namespace fxfarm::actors {

using NetworkActor = caf::typed_actor<caf::reacts_to<transport::Received>, caf::reacts_to<transport::Lost>,
                                      caf::reacts_to<Tick>, caf::reacts_to<Drain>>;

inline transport::Transport::Events events_for(const NetworkActor& actor) {
  return {.received = [actor](transport::Received received) { caf::anon_send(actor, std::move(received)); },
          .lost = [actor](transport::Lost lost) { caf::anon_send(actor, std::move(lost)); },
          .tick =
              [actor] {
                caf::anon_send(actor, Tick{});
                return transport::heartbeat_interval;
              }};
}

}  // namespace fxfarm::actors
