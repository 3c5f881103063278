// The names of registers and variables, in nested scopes.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ptx/program.hpp"
#include "ptx/tokens.hpp"

namespace fxfarm::testing::ptx {

class Symbols {
 public:
  Symbols(Program& program, const Tokens& tokens);

  void open_scope() { scopes_.emplace_back(); }
  void close_scope() { scopes_.pop_back(); }

  void declare_register(std::string_view name, int bits);
  /// As in `%r<12>`.
  void declare_registers(std::string_view prefix, std::uint64_t count, int bits);
  int declare_variable(std::string_view name, Variable variable);

  std::optional<Slot> find_register(std::string_view name);
  /// Fails if there is none.
  int variable_named(std::string_view name) const;
  Slot constant(std::uint64_t bits);
  Slot add_register(Register added);
  /// The flag that `add.cc` leaves for `addc`.
  Slot carry() const { return carry_; }

  Program& program() const { return program_; }

 private:
  struct Range {
    std::uint64_t count = 0;
    int bits = 0;
  };
  struct Scope {
    std::unordered_map<std::string_view, Slot> registers;
    std::unordered_map<std::string_view, Range> ranges;
    std::unordered_map<std::string_view, int> variables;
  };

  void require_new(bool is_new, std::string_view name) const;

  Program& program_;
  const Tokens& tokens_;
  std::vector<Scope> scopes_;
  std::unordered_map<std::uint64_t, Slot> constants_;
  Slot carry_;
};

}  // namespace fxfarm::testing::ptx
