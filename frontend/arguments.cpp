// Reads Python arguments as the types of rules' parameters.
#include <algorithm>

#include "frontend/devices.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

template <class T>
bool read_exactly(const Arg& arg, T& to) {
  const T* value = arg.get<T>();
  if (value) to = *value;
  return value != nullptr;
}

template <class T>
bool read_items(const ArgList& items, std::vector<T>& to) {
  return std::ranges::all_of(items, [&](const Arg& item) { return read(item, to.emplace_back()); });
}

template <class T>
bool read_numbers(const Arg& arg, std::vector<T>& to) {
  if (const ArgList* items = items_of(arg)) return read_items(*items, to);
  return arg.is_none() || read(arg, to.emplace_back());
}

}  // namespace

const ArgList* items_tagged(const Arg& arg, std::string_view tag) {
  const auto* tagged = arg.get<ir::Tagged>();
  return tagged && tagged->tag == tag ? &tagged->items : nullptr;
}

const ArgList* items_of(const Arg& arg) { return arg.get<ArgList>() ? arg.get<ArgList>() : items_tagged(arg, "tuple"); }

bool read(const Arg& arg, Tensor& to) {
  to = Tensor::of(arg);
  return arg.is_value() || arg.is_none();
}

bool read(const Arg& arg, Tensors& to) { return items_of(arg) && read_items(*items_of(arg), to); }

bool read(const Arg& arg, Operand& to) {
  to = Operand(arg);
  return arg.is_value() || arg.is_number() || arg.is_none();
}

bool read(const Arg& arg, Scalar& to) { return !arg.is_value() && read(arg, static_cast<Operand&>(to)); }

bool read(const Arg& arg, bool& to) { return read_exactly(arg, to); }

bool read(const Arg& arg, std::int64_t& to) { return read_exactly(arg, to); }

bool read(const Arg& arg, double& to) {
  if (!arg.is_constant()) return false;
  to = arg.real();
  return true;
}

bool read(const Arg& arg, Expr& to) {
  if (!arg.get<std::int64_t>() && !arg.get<Expr>()) return false;
  to = arg.expr();
  return !to.is_real();
}

bool read(const Arg& arg, Ints& to) { return read_numbers(arg, to); }

bool read(const Arg& arg, Shape& to) { return read_numbers(arg, to); }

bool read(const Arg& arg, std::string& to) { return read_exactly(arg, to); }

bool read(const Arg& arg, DType& to) { return read_exactly(arg, to); }

bool read(const Arg& arg, Format& to) {
  to = Format::preserve_format;
  const ArgList* name = items_tagged(arg, "memory_format");
  if (!name || name->size() != 1) return arg.is_none();
  const std::optional<Format> format = ir::enum_named<Format>(name->front().text());
  to = format.value_or(to);
  return format.has_value();
}

bool read(const Arg& arg, Arg& to) {
  to = arg;
  return true;
}

bool read(const Arg& /*arg*/, Ignored& /*to*/) { return true; }

bool read(const Arg& arg, Unset& /*to*/) { return arg.is_none(); }

bool read(const Arg& arg, Off& /*to*/) { return arg.is_none() || arg == Arg(false); }

bool read(const Arg& arg, Device& /*to*/) {
  const auto* tagged = arg.get<ir::Tagged>();
  const auto* name = (tagged != nullptr && tagged->tag == "device" ? tagged->items.at(0) : arg).get<std::string>();
  return arg.is_none() || (name != nullptr && (*name == "cpu" || (on_gpu() && name->starts_with("cuda"))));
}

}  // namespace fxfarm::frontend
