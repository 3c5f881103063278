// The figures behind `fxfarm status` and /metrics.
#pragma once

#include <prometheus/registry.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace fxfarm::actors {

/// Label values come from a small fixed set, never from a client: each distinct one is kept for good.
struct Label {
  std::string_view name;
  std::string_view value;
};

/// Safe to use from several threads. Names go without the prefix "fxfarm_", and counters without "_total".
class Metrics {
 public:
  void count(std::string_view name, Label label = {}, double amount = 1);
  void set(std::string_view name, std::int64_t value);
  void observe(std::string_view name, Label label, double seconds);

  /// Each counter, summed over its labels, and each gauge.
  std::map<std::string, std::int64_t> totals() const;
  std::map<std::string, std::int64_t> by_label(std::string_view counter) const;
  /// In Prometheus's text format.
  std::string exposition() const;

 private:
  prometheus::Registry registry_;
};

}  // namespace fxfarm::actors
