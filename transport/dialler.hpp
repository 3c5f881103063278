// One outgoing connection, from its URL to a peer that may be trusted, or to the reason why there is none.
#pragma once

#include <list>
#include <set>

#include "ir/error.hpp"
#include "transport/credentials.hpp"
#include "transport/resolver.hpp"
#include "transport/sockets.hpp"

namespace fxfarm::transport {

/// It never blocks. Call `advance` at first, when one of `watched` is readable, at `due`, and after a lookup.
class Dialler {
 public:
  using Clock = Resolver::Clock;

  Dialler(zmq::context_t& context, Resolver& resolver, std::string url, std::optional<Credentials> credentials);

  /// Throws an `ir::Error` once the connection has failed or is lost.
  void advance();
  std::vector<zmq::socket_t*> watched();
  Clock::time_point due() const;
  /// Null until the peer has shown who it is.
  zmq::socket_t* socket() { return is_trusted_ ? &connection_->socket : nullptr; }

 private:
  struct Attempt : Monitored {
    std::string url;
  };
  /// Asks a peer that broke off the handshake what it is.
  struct Probe : Attempt {
    Clock::time_point deadline;
    bool has_asked = false;
    std::string greeting;
  };

  std::optional<std::string> untried_url() const;
  void start_attempt(const std::string& url);
  void race();
  void shake_hands();
  void start_probe();
  void read_probe();

  zmq::context_t& context_;
  const std::string url_;
  const std::optional<Credentials> credentials_;
  /// Null unless the URL has one.
  const Resolver::Name* name_ = nullptr;

  std::set<std::string> tried_;
  /// The first that connects wins.
  std::list<Attempt> attempts_;
  Clock::time_point next_attempt_;
  std::optional<Attempt> connection_;
  int descriptor_ = -1;
  bool is_trusted_ = false;
  std::optional<Probe> probe_;
  bool is_second_try_ = false;
};

}  // namespace fxfarm::transport
