#include "cli/cache_output.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cache/admin/admin.hpp"
#include "cache/keys/names.hpp"
#include "cli/status_text.hpp"

namespace fxfarm::cli {
namespace {

using messages::CacheAnswer;
using messages::CacheVerb;
using messages::EntryInfo;
using messages::Variant;
using Json = nlohmann::ordered_json;

/// Enough to be unique among millions of keys.
constexpr std::size_t key_digits = 16;

/// Names and hints are users' text, which must not steer a terminal.
std::string line(std::string_view text) {
  std::string safe;
  for (const unsigned char c : text) {
    safe += std::iscntrl(c) != 0 ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return safe + "\n";
}

std::string size_text(std::int64_t bytes) {
  constexpr double kilo = 1024;
  auto size = static_cast<double>(bytes);
  if (size < kilo) return fmt::format("{} B", bytes);
  for (const char* unit : {"KiB", "MiB"}) {
    size /= kilo;
    if (size < kilo) return fmt::format("{:.1f} {}", size, unit);
  }
  return fmt::format("{:.1f} GiB", size / kilo);
}

std::string time_text(std::int64_t seconds) {
  return fmt::format("{:%Y-%m-%d %H:%M}", fmt::localtime(static_cast<std::time_t>(seconds)));
}

std::int64_t bytes_of(const EntryInfo& info) {
  std::int64_t bytes = 0;
  for (const Variant& variant : info.entry.variants) bytes += variant.artifact_bytes;
  return bytes;
}

std::vector<std::string> conditions_of(const Variant& variant) {
  std::vector<std::string> conditions;
  for (std::size_t i = 0; i < variant.symbols.size(); ++i) {
    const ir::Symbol& symbol = variant.symbols[i];
    if (symbol.data_dependent) continue;
    if (symbol.range.lower != INT64_MIN) conditions.push_back(fmt::format("s{} >= {}", i, symbol.range.lower));
    if (symbol.range.upper != INT64_MAX) conditions.push_back(fmt::format("s{} <= {}", i, symbol.range.upper));
  }
  for (const ir::Expr& guard : variant.guards) conditions.push_back(ir::to_string(guard));
  return conditions;
}

std::vector<std::string> checks_of(const Variant& variant) {
  std::vector<std::string> names;
  for (const messages::Read& read : variant.checks) names.push_back(read.what);
  return names;
}

std::string outcome_of(const Variant& variant) {
  if (variant.failure) return "cannot be compiled: " + variant.failure->message;
  if (variant.opaque) return "is cached at level 2, because of " + *variant.opaque;
  if (variant.uncacheable) return "is not cached: " + *variant.uncacheable;
  if (!variant.checks.empty()) return fmt::format("depends on: {}", fmt::join(checks_of(variant), ", "));
  if (!variant.graphs.empty()) {
    std::string text = size_text(variant.artifact_bytes);
    for (const messages::GraphLink& graph : variant.graphs) text += ", calls " + graph.key.substr(0, key_digits);
    return text;
  }
  const std::string time = variant.seconds > 0 ? ", compiled in " + duration_text(variant.seconds) : "";
  const std::string kernels = variant.kernels > 0 ? fmt::format(", {} kernels", variant.kernels) : "";
  return size_text(variant.artifact_bytes) + kernels + time;
}

std::string graph_text(const messages::Entry& entry) {
  return entry.label.empty() ? entry.summary : entry.label + ": " + entry.summary;
}

/// Not every request has a label.
std::string label_line(std::string_view title, const std::string& label) {
  return label.empty() ? "" : line(fmt::format("{:8} {}", title, label));
}

std::string listing(const CacheAnswer& answer) {
  if (answer.entries.empty()) return line("no entries in " + answer.store);
  const auto row = [](const auto&... cells) {
    return line(fmt::format("{:16}  {:16}  {:>5}  {:>8}  {:>10}  {}", cells...));
  };
  std::string text = row("KEY", "STORED", "LEVEL", "VARIANTS", "SIZE", "GRAPH");
  for (const EntryInfo& info : answer.entries) {
    const std::string key = info.key.substr(0, key_digits);
    text += info.damage ? row(key, "-", "-", "-", "-", "the entry " + *info.damage)
                        : row(key, time_text(info.entry.stored_at), info.entry.level, info.entry.variants.size(),
                              size_text(bytes_of(info)), graph_text(info.entry));
  }
  return text;
}

std::string details(const EntryInfo& info) {
  std::string text = line("key      " + info.key);
  if (info.damage) return text + line("the entry " + *info.damage);
  text += line("stored   " + time_text(info.entry.stored_at)) + label_line("function", info.entry.label) +
          line("graph    " + info.entry.summary);
  for (const Variant& variant : info.entry.variants) {
    text += line("variant  " + outcome_of(variant));
    for (const std::string& condition : conditions_of(variant)) text += line("           if " + condition);
  }
  text += line("fields");
  for (const messages::KeyField& field : info.fields) {
    const std::string subject = cache::named(field.subject, info.input_names);
    text += line(fmt::format("  {}: {}{}{}", subject, field.name, field.name.empty() ? "" : " ", field.value));
  }
  return text;
}

std::string explanation_text(const messages::Explanation& explanation) {
  std::string text = line("key      " + explanation.key) + label_line("function", explanation.label) +
                     line("reason   " + explanation.reason);
  if (explanation.nearest) text += line("nearest  " + *explanation.nearest);
  if (explanation.nearest_label != explanation.label) text += label_line("of", explanation.nearest_label);
  for (const std::string& difference : explanation.differences) text += line("  " + difference);
  return text + label_line("level 0", explanation.traced_because);
}

std::string counts_text(const CacheAnswer& answer) {
  const cache::Place place = cache::place_in(answer);
  std::string text = line("store      " + place.store);
  if (place.name_space) text += line("namespace  " + *place.name_space);
  for (const auto& [name, count] : answer.counts) {
    text += line(fmt::format("{:10} {}", name, name == "bytes" ? size_text(count) : std::to_string(count)));
  }
  return text;
}

Json json_of(const std::optional<std::string>& text) { return text ? Json(*text) : Json(); }

Json json_of(const EntryInfo& info) {
  Json json{{"key", info.key},
            {"level", info.entry.level},
            {"stored_at", info.entry.stored_at},
            {"function", info.entry.label},
            {"graph", info.entry.summary},
            {"bytes", bytes_of(info)},
            {"damage", json_of(info.damage)},
            {"variants", Json::array()}};
  for (const Variant& variant : info.entry.variants) {
    json["variants"].push_back({{"guards", conditions_of(variant)},
                                {"bytes", variant.artifact_bytes},
                                {"kernels", variant.kernels},
                                {"seconds", variant.seconds},
                                {"failure", variant.failure ? Json(variant.failure->message) : Json()},
                                {"opaque", json_of(variant.opaque)},
                                {"checks", checks_of(variant)},
                                {"uncacheable", json_of(variant.uncacheable)}});
  }
  for (const messages::KeyField& field : info.fields) {
    json["fields"].push_back({{"subject", field.subject}, {"name", field.name}, {"value", field.value}});
  }
  if (!info.fields.empty()) json["input_names"] = info.input_names;
  return json;
}

}  // namespace

std::string as_text(CacheVerb verb, const CacheAnswer& answer) {
  if (answer.explanation) return explanation_text(*answer.explanation);
  if (verb == CacheVerb::list) return listing(answer);
  if (verb != CacheVerb::show) return counts_text(answer);
  std::string text;
  for (const EntryInfo& info : answer.entries) text += (text.empty() ? "" : "\n") + details(info);
  return text;
}

std::string as_json(CacheVerb verb, const CacheAnswer& answer) {
  const cache::Place place = cache::place_in(answer);
  Json json{{"store", place.store}, {"namespace", json_of(place.name_space)}};
  for (const auto& [name, count] : answer.counts) json[name] = count;
  if (verb == CacheVerb::list || verb == CacheVerb::show) json["entries"] = Json::array();
  for (const EntryInfo& info : answer.entries) json["entries"].push_back(json_of(info));
  if (const auto& explanation = answer.explanation) {
    json["key"] = explanation->key;
    json["function"] = explanation->label;
    json["reason"] = explanation->reason;
    json["nearest"] = json_of(explanation->nearest);
    json["nearest_function"] = explanation->nearest_label;
    json["differences"] = explanation->differences;
    json["traced_because"] = explanation->traced_because;
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fxfarm::cli
