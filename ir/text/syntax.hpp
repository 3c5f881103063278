// What the printer and the parser of the text form must agree on, and the scanner that the parser reads through.
#pragma once

#include <string>
#include <string_view>

#include "ir/expr.hpp"

namespace fxfarm::ir {

inline constexpr std::string_view text_magic = "fxfarm.ir";
inline constexpr int text_version = 1;

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
constexpr bool continues_word(char c) { return starts_word(c) || is_digit(c) || c == '.'; }

/// The letters of the variable leaves, from `Fn::symbol` on.
inline constexpr std::string_view leaf_letters = "sfiv";
constexpr char letter_of(Fn leaf) { return leaf_letters[static_cast<int>(leaf) - static_cast<int>(Fn::symbol)]; }

/// Each method first skips white space and comments.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view file);

  /// The next character, or zero at the end.
  char peek();
  bool at_end();
  bool accept(char c);
  void expect(char c);
  /// The next word, or nothing.
  std::string_view peek_word();
  bool accept_word(std::string_view word);
  /// A word or a quoted text.
  std::string name();
  std::string in_quotes();
  /// An integer or a real, with its sign.
  Expr number();
  /// Whether a name and then `=` follow.
  bool at_assignment();
  /// "file:line" of what comes next.
  std::string next_line();

  [[noreturn]] void fail(std::string_view message) const;
  [[noreturn]] void expected(std::string_view what);

 private:
  void skip_space();
  /// Goes on counting from where it last stopped.
  void count_lines() const;

  std::string_view text_;
  std::string_view file_;
  std::size_t position_ = 0;
  mutable std::size_t counted_ = 0;
  mutable int line_ = 1;
  mutable int column_ = 1;
};

}  // namespace fxfarm::ir
