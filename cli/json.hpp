// Reflected structs as JSON, with every field present, for `--json`.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "ir/reflect.hpp"

namespace fxfarm::cli {

template <class T>
nlohmann::ordered_json json_of(const T& value) {
  if constexpr (ir::Reflected<T>) {
    auto object = nlohmann::ordered_json::object();
    T::each_field([&](std::string_view name, auto field) {
      object[name == "name_space" ? "namespace" : std::string(name)] = json_of(value.*field);  // a keyword in C++
    });
    return object;
  } else if constexpr (ir::NamedEnum<T>) {
    return ir::name_of(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? json_of(*value) : nlohmann::ordered_json();
  } else if constexpr (requires { typename T::mapped_type; }) {
    auto object = nlohmann::ordered_json::object();
    for (const auto& [key, item] : value) object[key] = json_of(item);
    return object;
  } else if constexpr (std::ranges::range<T> && !std::same_as<T, std::string>) {
    auto array = nlohmann::ordered_json::array();
    for (const auto& item : value) array.push_back(json_of(item));
    return array;
  } else {
    return value;
  }
}

template <class T>
std::string json_text(const T& value) {
  return json_of(value).dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace fxfarm::cli
