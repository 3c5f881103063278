// Counts and logs the peers that a coordinator turns away. They try again and again, and must not fill the log.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "actors/metrics.hpp"
#include "transport/transport.hpp"

namespace fxfarm::actors {

class Denials {
 public:
  explicit Denials(Metrics& metrics) : metrics_(&metrics) {}
  void operator()(const transport::Denied& denied);

 private:
  struct Minute {
    std::chrono::steady_clock::time_point end;
    /// The keys and addresses that have had their line.
    std::set<std::pair<std::string, std::string>> logged;
    /// Since the last line, which may be from an earlier minute.
    std::int64_t unlogged = 0;
  };

  Metrics* metrics_;
  std::map<transport::Denied::Reason, Minute> minutes_;
};

}  // namespace fxfarm::actors
