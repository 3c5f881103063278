// Looks up host names. ZeroMQ would do that on its one I/O thread, where a slow name stalls every connection.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fxfarm::transport {

struct Lookup {
  /// As a URL spells them. IPv4 comes first, since a farm on 0.0.0.0 has nothing else.
  std::vector<std::string> addresses;
  /// Why there are none.
  std::string failure;
  /// The resolver failed, and did not say that there is no such name.
  bool may_pass = false;
};

/// Blocks for as long as the system's resolver does.
Lookup look_up(const std::string& name);

/// For use on one thread, which it never blocks.
class Resolver {
 public:
  using Clock = std::chrono::steady_clock;

  struct Name {
    /// Its addresses outlast an outage of the resolver.
    Lookup latest;
    /// While a lookup runs.
    std::optional<Clock::time_point> asked;
    bool was_slow = false;

    /// Until then, a better answer than `latest` is worth waiting for.
    Clock::time_point usable_from() const;
  };

  Resolver();

  /// Starts a lookup unless one runs. The result lives as long as the resolver, and `collect` updates it.
  const Name& refresh(const std::string& name);
  /// Becomes readable when there is something to collect.
  int descriptor() const;
  void collect();

 private:
  /// Shared with the threads that look up, which cannot be interrupted and may outlive the resolver.
  struct Mailbox;
  std::shared_ptr<Mailbox> mailbox_;
  std::map<std::string, Name> names_;
};

}  // namespace fxfarm::transport
