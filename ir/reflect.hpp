// Names for fields and enumerators, declared beside them, so that codecs and printers need no lists of their own.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <type_traits>

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FXFARM_PARENS ()
#define FXFARM_RESCAN(...) FXFARM_RESCAN2(FXFARM_RESCAN2(FXFARM_RESCAN2(FXFARM_RESCAN2(__VA_ARGS__))))
#define FXFARM_RESCAN2(...) FXFARM_RESCAN1(FXFARM_RESCAN1(FXFARM_RESCAN1(FXFARM_RESCAN1(__VA_ARGS__))))
#define FXFARM_RESCAN1(...) FXFARM_RESCAN0(FXFARM_RESCAN0(FXFARM_RESCAN0(FXFARM_RESCAN0(__VA_ARGS__))))
#define FXFARM_RESCAN0(...) __VA_ARGS__
#define FXFARM_EACH(macro, ...) __VA_OPT__(FXFARM_RESCAN(FXFARM_EACH_STEP(macro, __VA_ARGS__)))
#define FXFARM_EACH_STEP(macro, first, ...) macro(first) __VA_OPT__(FXFARM_EACH_AGAIN FXFARM_PARENS(macro, __VA_ARGS__))
#define FXFARM_EACH_AGAIN() FXFARM_EACH_STEP
#define FXFARM_VISIT_FIELD(field) visit(std::string_view(#field), &Self::field);
#define FXFARM_QUOTE(name) std::string_view(#name),

/// Inside a struct: adds `type_name`, equality, and `each_field(visit)`, which calls `visit(name, member pointer)`.
#define FXFARM_FIELDS(Type, ...)                           \
  static constexpr std::string_view type_name = #Type;     \
  template <class Visit>                                   \
  static void each_field([[maybe_unused]] Visit&& visit) { \
    using Self [[maybe_unused]] = Type;                    \
    FXFARM_EACH(FXFARM_VISIT_FIELD, __VA_ARGS__)           \
  }                                                        \
  bool operator==(const Type&) const = default

/// At namespace scope: declares an enum whose enumerators have names. A trailing underscore is not part of a name.
#define FXFARM_ENUM(Type, ...)                                                                         \
  enum class Type : unsigned char { __VA_ARGS__ };                                                     \
  constexpr auto enumerator_names(Type) { return std::array{FXFARM_EACH(FXFARM_QUOTE, __VA_ARGS__)}; } \
  static_assert(true)
// NOLINTEND(bugprone-macro-parentheses)

namespace fxfarm::ir {

template <class T>
concept Reflected = requires { T::type_name; };

template <class T>
concept NamedEnum = std::is_enum_v<T> && requires(T value) { enumerator_names(value); };

template <NamedEnum E>
inline constexpr auto spellings_of = enumerator_names(E{});

template <NamedEnum E>
constexpr std::string_view name_of(E value) {
  std::string_view name = spellings_of<E>[static_cast<std::size_t>(value)];
  if (name.ends_with('_')) name.remove_suffix(1);
  return name;
}

template <NamedEnum E>
constexpr std::optional<E> enum_named(std::string_view name) {
  for (std::size_t i = 0; i < spellings_of<E>.size(); ++i) {
    if (name_of(static_cast<E>(i)) == name) return static_cast<E>(i);
  }
  return std::nullopt;
}

/// Whether a table can be indexed by the enum in its rows.
template <class Table, class Row, NamedEnum E>
constexpr bool has_a_row_each(const Table& table, E Row::* key) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].*key != static_cast<E>(i)) return false;
  }
  return table.size() == spellings_of<E>.size();
}

}  // namespace fxfarm::ir
