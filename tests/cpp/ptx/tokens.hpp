// Splits PTX text into words, strings and punctuation.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ptx/instruction.hpp"

namespace fxfarm::testing::ptx {

/// The type that a name such as `s32` stands for.
std::optional<Type> type_named(std::string_view name);

/// A word includes its dots, so `ld.global.f32` is one token.
class Tokens {
 public:
  explicit Tokens(std::string_view text);

  /// Empty at the end of the text.
  std::string_view peek() const { return ahead_; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string_view name();
  void skip_rest_of_line();

  bool at_number() const;
  std::uint64_t integer();
  /// The bits of a number that has to suit `type`.
  std::uint64_t literal(Type type);
  /// The `+8` or `+-8` after an address, or 0.
  std::int64_t optional_offset();

  /// Of the token taken last.
  int line() const { return line_; }
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  void skip_blanks_and_comments();
  void scan();
  std::uint64_t digits(std::string_view text, int base) const;

  std::string_view text_, rest_, ahead_;
  int line_ = 1, line_ahead_ = 1;
};

}  // namespace fxfarm::testing::ptx
