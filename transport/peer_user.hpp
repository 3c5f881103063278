// Which user of this machine holds the other end of a connection. Without keys, that is all that tells who it is.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace fxfarm::transport {

struct TcpEnd {
  /// In digits.
  std::string address;
  int port = 0;
};

/// Asks the kernel. Its tables of TCP sockets take milliseconds to read, so one object reads each at most once, and
/// knows only the connections that were open then.
class PeerUsers {
 public:
  /// Nothing if the other end is on another host, or has been closed.
  std::optional<uid_t> of(const TcpEnd& local, const TcpEnd& remote);
  /// For a connected TCP or unix socket.
  std::optional<uid_t> of(int descriptor);

 private:
  /// By the table's file, and then by a socket's own end and its peer's.
  std::map<std::string, std::map<std::string, uid_t>> owners_;
};

/// In digits. Empty unless it is an open TCP connection.
std::string peer_address(int descriptor);
/// Whether it is a TCP connection that does not run over loopback.
bool leaves_loopback(int descriptor);

/// The connections that listeners without keys have accepted. A message names its connection only by a descriptor,
/// which a later connection may have taken over. So each connection is also given a ticket during its handshake.
class Admissions {
 public:
  /// A stranger is new at its first message.
  enum class Verdict { own_user, new_stranger, stranger, closed };

  void note(int descriptor, std::optional<uid_t> user);
  /// For a connection that has been noted, and is still open.
  std::int64_t ticket() const { return noted_; }
  Verdict judge(int descriptor, std::int64_t ticket);

 private:
  struct Connection {
    std::int64_t number = 0;
    Verdict verdict = Verdict::closed;
  };
  std::map<int, Connection> latest_;
  std::int64_t noted_ = 0;
};

}  // namespace fxfarm::transport
