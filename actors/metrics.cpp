#include "actors/metrics.hpp"

#include <fmt/format.h>

namespace fxfarm::actors {
namespace {

std::string printed(const std::pair<std::string, std::string>& label) {
  if (label.first.empty()) return {};
  std::string text = fmt::format("{}=\"", label.first);
  for (const char c : label.second) {
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

std::string braced(const std::string& labels) { return labels.empty() ? labels : "{" + labels + "}"; }

}  // namespace

void Metrics::count(std::string_view name, Label label, std::int64_t amount) {
  const std::scoped_lock lock(mutex_);
  counters_[std::string(name)][{std::string(label.name), std::string(label.value)}] += amount;
}

void Metrics::set(std::string_view name, std::int64_t value) {
  const std::scoped_lock lock(mutex_);
  gauges_[std::string(name)] = value;
}

void Metrics::observe(std::string_view name, Label label, double seconds) {
  const std::scoped_lock lock(mutex_);
  Histogram& histogram = histograms_[std::string(name)][{std::string(label.name), std::string(label.value)}];
  for (std::size_t i = 0; i < bounds.size(); ++i) histogram.at_most[i] += seconds <= bounds[i] ? 1 : 0;
  ++histogram.count;
  histogram.sum += seconds;
}

std::map<std::string, std::int64_t> Metrics::totals() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::int64_t> totals = gauges_;
  for (const auto& [name, series] : counters_) {
    for (const auto& [label, value] : series) totals[name] += value;
  }
  return totals;
}

std::map<std::string, std::int64_t> Metrics::by_label(const std::string& counter) const {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::int64_t> counts;
  if (!counters_.contains(counter)) return counts;
  for (const auto& [label, value] : counters_.at(counter)) {
    if (value > 0) counts[label.second] = value;
  }
  return counts;
}

std::string Metrics::exposition() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const auto& [name, value] : gauges_)
    text += fmt::format("# TYPE fxfarm_{0} gauge\nfxfarm_{0} {1}\n", name, value);
  for (const auto& [name, series] : counters_) {
    text += fmt::format("# TYPE fxfarm_{}_total counter\n", name);
    for (const auto& [label, value] : series)
      text += fmt::format("fxfarm_{}_total{} {}\n", name, braced(printed(label)), value);
  }
  for (const auto& [name, series] : histograms_) {
    text += fmt::format("# TYPE fxfarm_{} histogram\n", name);
    for (const auto& [pair, histogram] : series) {
      const std::string label = printed(pair);
      const std::string bucket = fmt::format("fxfarm_{}_bucket{{{}{}le=", name, label, label.empty() ? "" : ",");
      for (std::size_t i = 0; i < bounds.size(); ++i) {
        text += fmt::format("{}\"{}\"}} {}\n", bucket, bounds[i], histogram.at_most[i]);
      }
      text += fmt::format("{0}\"+Inf\"}} {1}\nfxfarm_{2}_sum{3} {4}\nfxfarm_{2}_count{3} {1}\n", bucket,
                          histogram.count, name, braced(label), histogram.sum);
    }
  }
  return text;
}

std::string counter_exposition(std::string_view name, const std::string& label,
                               const std::map<std::string, double>& values) {
  std::string text = fmt::format("# TYPE fxfarm_{}_total counter\n", name);
  for (const auto& [which, value] : values)
    text += fmt::format("fxfarm_{}_total{} {}\n", name, braced(printed({label, which})), value);
  return text;
}

}  // namespace fxfarm::actors
