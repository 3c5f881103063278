#include "ir/arg.hpp"

#include <fmt/core.h>

#include <bit>

#include "ir/checked.hpp"
#include "ir/error.hpp"

namespace fxfarm::ir {
namespace {

template <class T>
const T& expect(const Arg& arg, std::string_view wanted) {
  if (const T* value = arg.get<T>()) return *value;
  throw Error(ErrorKind::invalid, fmt::format("expected {}, got {:.80}", wanted, to_string(arg)));
}

std::size_t hash_list(std::size_t hash, const ArgList& items) {
  for (const Arg& item : items) hash = mix_hash(hash, hash_of(item));
  return hash;
}

}  // namespace

bool Tagged::operator==(const Tagged& other) const { return tag == other.tag && items == other.items; }

Arg::Arg(const Expr& value) {
  if (value.is_constant()) {
    data = value.value();
  } else if (value.fn() == Fn::real) {
    data = std::bit_cast<double>(value.value());
  } else {
    data = value;
  }
}

Arg::Arg(const Arg&) = default;
Arg::Arg(Arg&&) noexcept = default;
Arg& Arg::operator=(const Arg&) = default;
Arg& Arg::operator=(Arg&&) noexcept = default;
Arg::~Arg() = default;

bool Arg::is_number() const { return get<bool>() || get<std::int64_t>() || get<double>() || get<Expr>(); }

ValueId Arg::value() const { return expect<Ref>(*this, "a value").id; }
bool Arg::boolean() const { return expect<bool>(*this, "a bool"); }
std::int64_t Arg::integer() const { return expect<std::int64_t>(*this, "an integer"); }
const std::string& Arg::text() const { return expect<std::string>(*this, "a text"); }
DType Arg::dtype() const { return expect<DType>(*this, "a dtype"); }
const ArgList& Arg::list() const { return expect<ArgList>(*this, "a list"); }

double Arg::real() const {
  if (const auto* flag = get<bool>()) return *flag ? 1 : 0;
  if (const auto* integer = get<std::int64_t>()) return static_cast<double>(*integer);
  return expect<double>(*this, "a constant number");
}

Expr Arg::expr() const {
  if (const auto* flag = get<bool>()) return *flag ? 1 : 0;
  if (const auto* integer = get<std::int64_t>()) return *integer;
  if (const auto* real = get<double>()) return Expr::real(*real);
  return expect<Expr>(*this, "a number");
}

std::vector<std::int64_t> Arg::integers() const {
  std::vector<std::int64_t> values;
  for (const Arg& item : list()) values.push_back(item.integer());
  return values;
}

Shape Arg::shape() const {
  Shape values;
  for (const Arg& item : list()) values.push_back(item.expr());
  return values;
}

bool Arg::operator==(const Arg& other) const {
  const auto* a = get<double>();
  const auto* b = other.get<double>();
  return a && b ? std::bit_cast<std::uint64_t>(*a) == std::bit_cast<std::uint64_t>(*b) : data == other.data;
}

std::size_t hash_of(const Arg& arg) {
  const std::size_t kind = arg.data.index();
  const std::hash<std::string> hash_text;
  if (arg.is_number()) return mix_hash(kind, hash_of(arg.expr()));
  if (const auto* ref = arg.get<Ref>()) return mix_hash(kind, static_cast<std::size_t>(ref->id));
  if (const auto* items = arg.get<ArgList>()) return hash_list(kind, *items);
  if (const auto* tagged = arg.get<Tagged>()) return hash_list(hash_text(tagged->tag), tagged->items);
  if (const auto* text = arg.get<std::string>()) return hash_text(*text);
  if (const auto* bytes = arg.get<Bytes>()) return hash_text(bytes->data);
  if (const auto* dtype = arg.get<DType>()) return mix_hash(kind, static_cast<std::size_t>(*dtype));
  return kind;
}

}  // namespace fxfarm::ir
