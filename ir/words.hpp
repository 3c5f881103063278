// Words as people type them.
#pragma once

#include <algorithm>
#include <cctype>
#include <string>

#include "ir/reflect.hpp"

namespace fxfarm::ir {

inline std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// Takes any case, and dashes for underscores.
template <NamedEnum E>
std::optional<E> enum_typed(std::string_view word) {
  std::string name = lower_case(std::string(word));
  std::ranges::replace(name, '-', '_');
  return enum_named<E>(name);
}

}  // namespace fxfarm::ir
