#include "actors/metrics.hpp"

#include <fmt/format.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/text_serializer.h>

namespace fxfarm::actors {
namespace {

constexpr std::string_view prefix = "fxfarm_";
constexpr std::string_view counter_suffix = "_total";

std::string full_name(std::string_view name, std::string_view suffix = {}) {
  return fmt::format("{}{}{}", prefix, name, suffix);
}

prometheus::Labels labels_of(Label label) {
  if (label.name.empty()) return {};
  return {{std::string(label.name), std::string(label.value)}};
}

}  // namespace

void Metrics::count(std::string_view name, Label label, double amount) {
  auto& family = prometheus::BuildCounter().Name(full_name(name, counter_suffix)).Register(registry_);
  family.Add(labels_of(label)).Increment(amount);
}

void Metrics::set(std::string_view name, std::int64_t value) {
  prometheus::BuildGauge().Name(full_name(name)).Register(registry_).Add({}).Set(static_cast<double>(value));
}

void Metrics::observe(std::string_view name, Label label, double seconds) {
  static const std::vector bounds = {0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0};
  prometheus::BuildHistogram().Name(full_name(name)).Register(registry_).Add(labels_of(label), bounds).Observe(seconds);
}

std::map<std::string, std::int64_t> Metrics::totals() const {
  std::map<std::string, std::int64_t> totals;
  for (const prometheus::MetricFamily& family : registry_.Collect()) {
    if (family.type == prometheus::MetricType::Histogram) continue;
    std::string name = family.name.substr(prefix.size());
    if (name.ends_with(counter_suffix)) name.resize(name.size() - counter_suffix.size());
    for (const auto& series : family.metric) {
      totals[name] += static_cast<std::int64_t>(series.counter.value + series.gauge.value);
    }
  }
  return totals;
}

std::map<std::string, std::int64_t> Metrics::by_label(std::string_view counter) const {
  std::map<std::string, std::int64_t> counts;
  for (const prometheus::MetricFamily& family : registry_.Collect()) {
    if (family.name != full_name(counter, counter_suffix)) continue;
    for (const auto& series : family.metric) {
      if (series.counter.value > 0) counts[series.label.at(0).value] = static_cast<std::int64_t>(series.counter.value);
    }
  }
  return counts;
}

std::string Metrics::exposition() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

}  // namespace fxfarm::actors
