#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "ir/error.hpp"
#include "ir/text/syntax.hpp"

namespace fxfarm::ir {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
/// Editors and web pages leave these where a space is meant.
constexpr std::string_view no_break_space = "\xC2\xA0";

}  // namespace

Scanner::Scanner(std::string_view text, std::string_view file) : text_(text), file_(file) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("the file is in UTF-16; save it as UTF-8");
  if (text.starts_with(byte_order_mark)) text_.remove_prefix(byte_order_mark.size());
}

void Scanner::skip_space() {
  while (position_ < text_.size()) {
    const char c = text_[position_];
    if (c == '#') {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
      ++position_;
    } else if (text_.substr(position_).starts_with(no_break_space)) {
      position_ += no_break_space.size();
    } else {
      return;
    }
  }
}

bool Scanner::at_end() {
  skip_space();
  return position_ == text_.size();
}

char Scanner::peek() { return at_end() ? '\0' : text_[position_]; }

bool Scanner::accept(char c) {
  if (peek() != c) return false;
  ++position_;
  return true;
}

void Scanner::expect(char c) {
  if (!accept(c)) expected(fmt::format("'{}'", c));
}

std::string_view Scanner::peek_word() {
  skip_space();
  const std::string_view rest = text_.substr(position_);
  return {rest.begin(), std::ranges::find_if_not(rest, continues_word)};
}

bool Scanner::accept_word(std::string_view word) {
  if (peek_word() != word) return false;
  position_ += word.size();
  return true;
}

std::string Scanner::name() {
  if (peek() == '"') return in_quotes();
  const std::string_view word = peek_word();
  if (word.empty()) expected("a name");
  position_ += word.size();
  return std::string(word);
}

std::string Scanner::in_quotes() {
  expect('"');
  std::string text;
  const auto next = [&] {
    if (position_ == text_.size() || text_[position_] == '\n') fail("the text has no closing quote");
    return text_[position_++];
  };
  for (char c = next(); c != '"'; c = next()) {
    const bool escaped = c == '\\';
    if (escaped) c = next();
    if (escaped && c == 'x') {
      const char digits[] = {next(), next()};
      unsigned char byte = 0;
      if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) fail("\\x needs two hexadecimal digits");
      c = static_cast<char>(byte);
    }
    text += c;
  }
  return text;
}

Expr Scanner::number() {
  skip_space();
  const char* first = text_.data() + position_;
  const char* last = text_.data() + text_.size();
  std::int64_t integer = 0;
  double real = 0;
  const auto as_integer = std::from_chars(first, last, integer);
  const auto as_real = std::from_chars(first, last, real);
  const bool is_real = as_real.ptr != as_integer.ptr;
  const auto& result = is_real ? as_real : as_integer;
  if (result.ec == std::errc::result_out_of_range) fail("the number is out of range");
  if (result.ec != std::errc()) expected("a number");
  position_ += static_cast<std::size_t>(result.ptr - first);
  return is_real ? Expr::real(real) : Expr(integer);
}

bool Scanner::at_assignment() {
  if (peek() != '"' && !starts_word(peek())) return false;
  Scanner ahead = *this;
  ahead.name();
  return ahead.peek() == '=';
}

std::string Scanner::next_line() {
  skip_space();
  count_lines();
  return fmt::format("{}:{}", file_, line_);
}

void Scanner::count_lines() const {
  for (; counted_ < position_; ++counted_) {
    const char c = text_[counted_];
    const bool ends_line = c == '\n' || (c == '\r' && text_.substr(counted_ + 1, 1) != "\n");
    line_ += ends_line ? 1 : 0;
    column_ = ends_line ? 1 : column_ + 1;
  }
}

void Scanner::fail(std::string_view message) const {
  count_lines();
  throw Error(ErrorKind::invalid, fmt::format("{}:{}:{}: {}", file_, line_, column_, message));
}

void Scanner::expected(std::string_view what) {
  if (at_end()) fail(fmt::format("expected {}, but the text ends", what));
  const auto byte = static_cast<unsigned char>(peek());
  if (byte < ' ' || byte > '~') fail(fmt::format("expected {}, got the byte 0x{:02x}", what, byte));
  const std::string_view word = peek_word();
  fail(fmt::format("expected {}, got '{:.40}'", what, word.empty() ? text_.substr(position_, 1) : word));
}

}  // namespace fxfarm::ir
