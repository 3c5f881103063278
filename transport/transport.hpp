// Messages over ZeroMQ. One thread owns all sockets, so callers on any thread never block.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "messages/envelope.hpp"
#include "transport/credentials.hpp"

namespace fxfarm::transport {

/// One connection. An id is never used again.
using PeerId = std::int64_t;

inline constexpr std::chrono::seconds heartbeat_interval{1};
/// Of small messages. Large ones take the room of several.
inline constexpr std::int64_t most_unhandled_messages = 1024;

struct Received {
  PeerId peer = 0;
  /// The sender's public key in hex, if the listener demands keys.
  std::string key;
  std::int64_t job = 0;
  messages::Message message;
  /// While too many of these live, listeners are not read. A flood then waits in its sender, and peers take turns.
  std::shared_ptr<void> room;
  /// The sender's IP address, if it came to a listener over TCP.
  std::string address;
};

struct Lost {
  PeerId peer = 0;
  /// `refused` for a wrong key, user or version, and otherwise `unavailable`.
  ir::ErrorKind kind = ir::ErrorKind::unavailable;
  std::string cause;
  /// The job of the message that could not be sent, if that is how the loss showed.
  std::int64_t undelivered = 0;
};

/// A peer that a listener turned away.
struct Denied {
  enum class Reason { no_key, key_of_another_farm, unknown_key, another_user };
  Reason reason = Reason::no_key;
  /// In hex, if it showed one.
  std::string key;
  /// Empty if it has none, or was gone before the kernel could be asked.
  std::string address;
};

/// Whom a listener without keys admits.
enum class Keyless { own_user, anyone };

/// The sending half of a transport.
using Send = std::function<void(PeerId peer, std::int64_t job, messages::Message message)>;

class Transport {
 public:
  /// All are called on the transport's thread.
  struct Events {
    std::function<void(Received)> received;
    /// A dialled peer's loss shows at once, and that of a listener's peer at the next message to it.
    std::function<void(Lost)> lost;
    /// Optional.
    std::function<void(const Denied&)> denied;
    /// Called first, and then after each pause that it asks for, or sooner after `wake`.
    std::function<std::chrono::milliseconds()> tick;
  };

  Transport();
  ~Transport();

  /// Only before `start`. With `keys`, only their holders get in. Gives the URL, with the port if it was `*` or 0.
  std::string listen(const std::string& url, const std::shared_ptr<KeyDirectory>& keys, std::int64_t max_frame_bytes,
                     Keyless keyless = Keyless::own_user);
  void start(Events events);
  /// Sends what is queued, and ends the thread.
  void stop();

  /// Tries each address of the host once: after `lost`, dial again. Without credentials, a peer on loopback or a unix
  /// socket must be this user's: nothing is sent to another, and nothing read from it.
  PeerId dial(const std::string& url, const std::optional<Credentials>& credentials);
  void hang_up(PeerId peer);
  /// A message to a peer that is gone is dropped.
  void send(PeerId peer, std::int64_t job, messages::Message message);
  void wake();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace fxfarm::transport
