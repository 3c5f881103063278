// The figures behind `fxfarm status` and /metrics.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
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
  void count(std::string_view name, Label label = {}, std::int64_t amount = 1);
  void set(std::string_view name, std::int64_t value);
  void observe(std::string_view name, Label label, double seconds);

  /// Each counter, summed over its labels, and each gauge.
  std::map<std::string, std::int64_t> totals() const;
  std::map<std::string, std::int64_t> by_label(const std::string& counter) const;
  /// In Prometheus's text format.
  std::string exposition() const;

 private:
  static constexpr std::array bounds = {0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0};
  struct Histogram {
    std::array<std::int64_t, bounds.size()> at_most{};
    std::int64_t count = 0;
    double sum = 0;
  };
  /// By name, then by the label's name and value.
  template <class T>
  using Family = std::map<std::string, std::map<std::pair<std::string, std::string>, T>>;

  mutable std::mutex mutex_;
  Family<std::int64_t> counters_;
  Family<Histogram> histograms_;
  std::map<std::string, std::int64_t> gauges_;
};

/// As `Metrics::exposition`, for a counter of fractions that is kept elsewhere. `values` are by that of the label.
std::string counter_exposition(std::string_view name, const std::string& label,
                               const std::map<std::string, double>& values);

}  // namespace fxfarm::actors
