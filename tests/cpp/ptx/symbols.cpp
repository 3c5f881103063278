#include "ptx/symbols.hpp"

#include <fmt/core.h>

#include <charconv>

namespace fxfarm::testing::ptx {

Symbols::Symbols(Program& program, const Tokens& tokens)
    : program_(program), tokens_(tokens), scopes_(1), carry_(add_register({.bits = 1})) {
  const auto declare_axes = [&](Origin origin, std::initializer_list<std::string_view> names) {
    std::uint64_t axis = 0;
    for (const std::string_view name : names) scopes_[0].registers[name] = add_register({32, origin, axis++});
  };
  declare_axes(Origin::ThreadIndex, {"%tid.x", "%tid.y", "%tid.z"});
  declare_axes(Origin::BlockSize, {"%ntid.x", "%ntid.y", "%ntid.z"});
  declare_axes(Origin::BlockIndex, {"%ctaid.x", "%ctaid.y", "%ctaid.z"});
  declare_axes(Origin::GridSize, {"%nctaid.x", "%nctaid.y", "%nctaid.z"});
  declare_axes(Origin::LaneIndex, {"%laneid"});
  scopes_[0].registers["WARP_SZ"] = add_register({32, Origin::Constant, kWarpSize});
}

void Symbols::require_new(bool is_new, std::string_view name) const {
  if (!is_new) tokens_.fail(fmt::format("`{}` is declared twice", name));
}

Slot Symbols::add_register(Register added) {
  program_.registers.push_back(added);
  return static_cast<Slot>(program_.registers.size() - 1);
}

void Symbols::declare_register(std::string_view name, int bits) {
  require_new(scopes_.back().registers.emplace(name, add_register({.bits = bits})).second, name);
}

void Symbols::declare_registers(std::string_view prefix, std::uint64_t count, int bits) {
  require_new(scopes_.back().ranges.emplace(prefix, Range{count, bits}).second, prefix);
}

int Symbols::declare_variable(std::string_view name, Variable variable) {
  const int index = static_cast<int>(program_.variables.size());
  require_new(scopes_.back().variables.emplace(name, index).second, name);
  variable.name = name;
  variable.address = window_address(index);
  if (variable.space == Space::Global || variable.space == Space::Constant) {
    variable.storage.resize(variable.size + variable.alignment);
    const auto start = reinterpret_cast<std::uintptr_t>(variable.storage.data());
    variable.contents = variable.storage.data() + (-start & (variable.alignment - 1));
    if (variable.space == Space::Global) variable.address = reinterpret_cast<std::uintptr_t>(variable.contents);
  }
  program_.variables.push_back(std::move(variable));
  return index;
}

std::optional<Slot> Symbols::find_register(std::string_view name) {
  const std::string_view prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
  std::uint64_t number = 0;
  const bool is_numbered =
      std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number).ec == std::errc{};
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->registers.find(name); found != scope->registers.end()) return found->second;
    if (const auto range = scope->ranges.find(prefix);
        is_numbered && range != scope->ranges.end() && number < range->second.count)
      return scope->registers[name] = add_register({.bits = range->second.bits});
  }
  return std::nullopt;
}

int Symbols::variable_named(std::string_view name) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope)
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
  tokens_.fail(fmt::format("unknown name `{}`", name));
}

Slot Symbols::constant(std::uint64_t bits) {
  const auto [found, is_new] = constants_.try_emplace(bits);
  if (is_new) found->second = add_register({64, Origin::Constant, bits});
  return found->second;
}

}  // namespace fxfarm::testing::ptx
