// How the printers write lists, and the fields of a struct.
#pragma once

#include <fmt/format.h>

#include <utility>

#include "ir/graph.hpp"

namespace fxfarm::ir {

std::string in_quotes(std::string_view text);
/// Quoted unless it is one word.
std::string name_text(const std::string& name);

template <class Items, class Show>
std::string joined(const Items& items, Show&& show, std::string_view separator = ", ") {
  std::string out;
  std::string_view between;
  for (const auto& item : items) out.append(std::exchange(between, separator)).append(show(item));
  return out;
}

template <class Items>
std::string listed(const Items& items) {
  return joined(items, [](const auto& item) { return to_string(item); });
}

template <class T>
std::string field_text(const T& value);

/// The fields that differ from their defaults, as "name=value".
template <Reflected T>
std::vector<std::string> changed_fields(const T& value) {
  const T defaults;
  std::vector<std::string> fields;
  T::each_field([&](std::string_view name, auto member) {
    if (value.*member != defaults.*member) fields.push_back(fmt::format("{}={}", name, field_text(value.*member)));
  });
  return fields;
}

template <class T>
std::string field_text(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return ir::in_quotes(value);
  } else if constexpr (std::is_integral_v<T>) {
    return fmt::format("{}", value);
  } else if constexpr (NamedEnum<T>) {
    return std::string(name_of(value));
  } else if constexpr (std::is_same_v<T, Expr> || std::is_same_v<T, Type> || std::is_same_v<T, Arg>) {
    return to_string(value);
  } else if constexpr (Reflected<T>) {
    return fmt::format("{{{}}}", fmt::join(changed_fields(value), ", "));
  } else if constexpr (std::is_same_v<T, Hints>) {
    return "{" +
           joined(value, [](const auto& hint) { return name_text(hint.first) + "=" + ir::in_quotes(hint.second); }) +
           "}";
  } else if constexpr (requires { value.has_value(); }) {
    return value ? field_text(*value) : "None";
  } else {
    return "[" + joined(value, [](const auto& item) { return field_text(item); }) + "]";
  }
}

}  // namespace fxfarm::ir
