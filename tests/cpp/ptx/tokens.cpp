#include "ptx/tokens.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "ptx/program.hpp"

namespace fxfarm::testing::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

}  // namespace

void fail_at(std::string_view text, int line, std::string_view problem) {
  for (int skipped = 1; skipped < line; ++skipped) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  throw Fault(fmt::format("{}, at line {}: {}", problem, line, text));
}

std::optional<Type> type_named(std::string_view name) {
  using enum Kind;
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"b8", {Bits, 8}},         {"b16", {Bits, 16}},          {"b32", {Bits, 32}},
      {"b64", {Bits, 64}},       {"u8", {Unsigned, 8}},        {"u16", {Unsigned, 16}},
      {"u32", {Unsigned, 32}},   {"u64", {Unsigned, 64}},      {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},     {"s32", {Signed, 32}},        {"s64", {Signed, 64}},
      {"f16", {Float, 16}},      {"f32", {Float, 32}},         {"f64", {Float, 64}},
      {"pred", kPredicate},      {"bf16", {BrainFloat, 16}},   {"bf16x2", {BrainFloat, 16, 2}},
      {"f16x2", {Float, 16, 2}}, {"u16x2", {Unsigned, 16, 2}}, {"s16x2", {Signed, 16, 2}}};
  for (const auto& [spelling, type] : kTypes)
    if (spelling == name) return type;
  return std::nullopt;
}

Tokens::Tokens(std::string_view text) : text_(text), rest_(text) { scan(); }

void Tokens::skip_blanks_and_comments() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.size(), rest_.find('\n'));
    } else if (rest_.starts_with("/*")) {
      const std::size_t end = rest_.find("*/", 2);
      if (end == std::string_view::npos) fail_at(text_, line_ahead_, "a comment never ends");
      length = end + 2;
    } else if (rest_[0] != ' ' && rest_[0] != '\t' && rest_[0] != '\n' && rest_[0] != '\r') {
      return;
    }
    line_ahead_ += std::count(rest_.begin(), rest_.begin() + length, '\n');
    rest_.remove_prefix(length);
  }
}

void Tokens::scan() {
  skip_blanks_and_comments();
  std::size_t length = std::find_if_not(rest_.begin(), rest_.end(), is_word_character) - rest_.begin();
  if (rest_.starts_with('"')) {
    const std::size_t end = rest_.find('"', 1);
    if (end == std::string_view::npos) fail_at(text_, line_ahead_, "a string never ends");
    length = end + 1;
  }
  ahead_ = rest_.substr(0, std::max<std::size_t>(length, 1));
  rest_.remove_prefix(ahead_.size());
}

std::string_view Tokens::next() {
  if (ahead_.empty()) fail("the text ends too early");
  const std::string_view token = ahead_;
  line_ = line_ahead_;
  scan();
  return token;
}

bool Tokens::accept(std::string_view token) {
  if (ahead_ != token) return false;
  next();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (const std::string_view found = next(); found != token) fail(fmt::format("expected `{}`, not `{}`", token, found));
}

std::string_view Tokens::name() {
  const std::string_view token = next();
  if (!is_word_character(token[0]) || is_digit(token[0]) || token[0] == '.')
    fail(fmt::format("unexpected `{}`", token));
  return token;
}

void Tokens::skip_rest_of_line() {
  while (!ahead_.empty() && line_ahead_ == line_) next();
}

bool Tokens::at_number() const { return !ahead_.empty() && (ahead_[0] == '-' || is_digit(ahead_[0])); }

std::uint64_t Tokens::digits(std::string_view text, int base) const {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) fail("a malformed number");
  return value;
}

std::uint64_t Tokens::integer() {
  if (accept("-")) return -integer();
  std::string_view token = next();
  if (token.ends_with('U')) token.remove_suffix(1);
  if (token.starts_with("0x") || token.starts_with("0X")) return digits(token.substr(2), 16);
  if (token.starts_with("0b") || token.starts_with("0B")) return digits(token.substr(2), 2);
  return digits(token, token.starts_with('0') ? 8 : 10);
}

std::uint64_t Tokens::literal(Type type) {
  const bool is_f32 = ahead_.starts_with("0f") || ahead_.starts_with("0F");
  const bool is_f64 = ahead_.starts_with("0d") || ahead_.starts_with("0D");
  if (!is_f32 && !is_f64) {
    const std::uint64_t value = integer();
    if (type.is_float()) fail("an integer stands where a float belongs");
    return type == kPredicate ? value != 0 : value;
  }
  const std::string_view hexadecimal = next().substr(2);
  const int bits = is_f32 ? 32 : 64;
  if (std::cmp_not_equal(hexadecimal.size(), bits / 4)) fail("a malformed number");
  if (type.element_bits != bits || (!type.is_float() && type.kind != Kind::Bits)) fail("a float of the wrong type");
  return digits(hexadecimal, 16);
}

std::int64_t Tokens::optional_offset() { return accept("+") ? static_cast<std::int64_t>(integer()) : 0; }

void Tokens::fail(std::string_view problem) const { fail_at(text_, line_, problem); }

}  // namespace fxfarm::testing::ptx
