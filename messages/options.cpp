#include "messages/options.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ir/error.hpp"
#include "ir/words.hpp"

namespace fxfarm::messages {
namespace {

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string normal_word(std::string_view text) {
  std::string word = ir::lower_case(std::string(trimmed(text)));
  std::ranges::replace(word, '_', '-');
  return word;
}

// For each type of option: its kind, its text, and how to read it. `read` returns false on a bad value.

void describe(OptionInfo& info, const std::string& /*unused*/) { info.kind = OptionKind::text; }
std::string show(const std::string& value) { return value; }
bool read(std::string& value, std::string_view text) {
  value = text;
  return true;
}

void describe(OptionInfo& info, const std::vector<std::string>& /*unused*/) { info.kind = OptionKind::list; }
std::string show(const std::vector<std::string>& items) { return fmt::format("{}", fmt::join(items, ",")); }
bool read(std::vector<std::string>& items, std::string_view text) {
  items.clear();
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(','), text.size());
    if (const std::string_view item = trimmed(text.substr(0, end)); !item.empty()) items.emplace_back(item);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return true;
}

std::string show(bool value) { return value ? "on" : "off"; }
void describe(OptionInfo& info, bool by_default) {
  info.kind = OptionKind::switch_;
  info.choices = {show(by_default), show(!by_default)};
}
bool read(bool& value, std::string_view text) {
  const std::string word = normal_word(text);
  value = word == "1" || word == "true" || word == "on";
  return value || word == "0" || word == "false" || word == "off";
}

template <ir::NamedEnum E>
std::string show(E value) {
  return normal_word(ir::name_of(value));
}
template <ir::NamedEnum E>
void describe(OptionInfo& info, E /*unused*/) {
  info.kind = OptionKind::choice;
  for (std::size_t i = 0; i < ir::spellings_of<E>.size(); ++i) info.choices.push_back(show(static_cast<E>(i)));
}
template <ir::NamedEnum E>
bool read(E& value, std::string_view text) {
  const auto named = ir::enum_typed<E>(trimmed(text));
  value = named.value_or(value);
  return named.has_value();
}

template <class O, class Visit>
void with_field(O& options, std::string_view name, Visit&& visit) {
  Options::each_field([&](std::string_view field, auto member) {
    if (field == name) visit(options.*member);
  });
}

OptionInfo option(const char* name, bool affects_artifact, const char* help) {
  OptionInfo info{.name = name, .affects_artifact = affects_artifact, .help = help};
  const Options defaults;
  with_field(defaults, name, [&](const auto& value) { describe(info, value); });
  return info;
}

const OptionInfo& option_named(std::string_view name) {
  std::vector<std::string> names;
  for (const OptionInfo& info : option_table()) {
    if (info.name == name) return info;
    names.push_back(info.name);
  }
  throw ir::Error(ir::ErrorKind::usage,
                  fmt::format("unknown option '{}'; the options are {}", name, fmt::join(names, ", ")));
}

}  // namespace

std::span<const OptionInfo> option_table() {
  constexpr bool keyed = true;
  static const std::vector<OptionInfo> table = {
      option("url", !keyed, "The farm's addresses, such as tcp://host:7450. Without any, the embedded farm compiles."),
      option("key_file", !keyed, "The client's credentials."),
      option("pre_grad_pass_timing", keyed, "Whether pre-grad passes run before the cache lookup or after a miss."),
      option("tracer", keyed, "Who traces: the farm if it can, only the farm, or only the client's AOTAutograd."),
      option("cache", !keyed, "Whether the cache is read and written."),
      option("cache_tag", keyed, "Any text, added to the key."),
      option("disable_passes", keyed, "Names of passes to skip."),
      option("farm_passes", keyed, "Names of plug-in passes to run."),
      option("frozen", keyed, "For inference, fold and pack the weights once."),
      option("audit", !keyed, "Compile again on a hit, and compare."),
      option("strict", !keyed, "Raise rather than fall back."),
      option("plugins", !keyed, "Plug-in libraries for the embedded farm. The passes that run are in the key."),
      option("background", !keyed, "Run eagerly until the compile is done."),
      option("report_dir", !keyed, "Write an HTML report of each compile here."),
      option("request_dir", !keyed, "Save each request here, for `fxfarm compile`."),
      option("skip_dynamo", !keyed, "Load a frame that another process has traced, without running Dynamo."),
      option("compiler", keyed, "Who builds: the farm if it can, only the farm, or only the client's Inductor."),
  };
  return table;
}

void set_option(Options& options, std::string_view name, std::string_view text) {
  const OptionInfo& info = option_named(name);
  with_field(options, name, [&](auto& field) {
    auto value = field;
    if (!read(value, text)) {
      throw ir::Error(ir::ErrorKind::usage, fmt::format("option '{}' cannot be '{}'; its values are {}", name, text,
                                                        fmt::join(info.choices, ", ")));
    }
    field = std::move(value);
  });
}

std::string option_text(const Options& options, std::string_view name) {
  std::string text;
  with_field(options, option_named(name).name, [&](const auto& value) { text = show(value); });
  return text;
}

}  // namespace fxfarm::messages
