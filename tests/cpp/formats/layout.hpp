// The layout of a format: a line for each struct, field and enumerator that its roots reach.
#pragma once

#include <fmt/format.h>

#include <set>

#include "host/hash.hpp"
#include "messages/codec.hpp"

namespace fxfarm::testing {

using Lines = std::set<std::string>;

class Layout {
 public:
  template <class... Roots>
  static Lines of() {
    Layout layout;
    (layout.add<Roots>(), ...);
    return std::move(layout.lines_);
  }

 private:
  /// Gives the type's name.
  template <class T>
  std::string add() {
    if constexpr (ir::Reflected<T>) {
      return add_struct<T>();
    } else if constexpr (ir::NamedEnum<T>) {
      return add_enum<T>();
    } else if constexpr (messages::Primitive<T>) {
      return add_primitive<T>();
    } else if constexpr (std::integral<T>) {
      return fmt::format("int{}", 8 * sizeof(T));
    } else if constexpr (requires { typename T::mapped_type; }) {
      return fmt::format("map of {} to {}", add<typename T::key_type>(), add<typename T::mapped_type>());
    } else {
      return (std::ranges::range<T> ? "list of " : "optional ") + add<typename T::value_type>();
    }
  }

  template <class T>
  std::string add_struct() {
    if (lines_.emplace(T::type_name).second) {
      T::each_field([&]<class Field, class Owner>(std::string_view name, Field Owner::* field) {
        lines_.insert(fmt::format("{}.{}: {}{}", T::type_name, name, add<Field>(), default_text(T{}.*field)));
      });
    }
    return std::string(T::type_name);
  }

  template <class T>
  std::string add_enum() {
    // GCC and Clang both spell the type out there, as "T = fxfarm::ir::DType".
    std::string_view name = __PRETTY_FUNCTION__;
    name.remove_prefix(name.find("T = "));
    name = name.substr(0, name.find_first_of(";]"));
    name.remove_prefix(name.rfind(':') + 1);
    for (std::size_t i = 0; i < ir::spellings_of<T>.size(); ++i) {
      lines_.insert(fmt::format("{} may be {}", name, ir::name_of(static_cast<T>(i))));
    }
    return std::string(name);
  }

  template <class T>
  std::string add_primitive() {
    if constexpr (std::same_as<T, ir::Arg>) {
      lines_.insert(fmt::format("Arg has {} kinds", std::variant_size_v<decltype(ir::Arg::data)>));
      return fmt::format("Arg of {} and {}", add<ir::DType>(), add<ir::Expr>());
    }
    if constexpr (std::same_as<T, ir::Expr>) return "Expr of " + add<ir::Fn>();
    if constexpr (std::same_as<T, ir::Bytes>) return "bytes";
    if constexpr (std::same_as<T, std::string>) return "text";
    return std::same_as<T, bool> ? "bool" : "double";
  }

  /// The encoding leaves a default out, so to change one changes what old bytes mean.
  template <class T>
  static std::string default_text(const T& value) {
    if constexpr (ir::NamedEnum<T>) {
      return fmt::format(" = {}", ir::name_of(value));
    } else if constexpr (std::is_arithmetic_v<T>) {
      return fmt::format(" = {}", value);
    } else {
      return value == T{} ? "" : " = " + host::to_hex(messages::encode(value));
    }
  }

  Lines lines_;
};

}  // namespace fxfarm::testing
