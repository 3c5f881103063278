// One instruction's text, as a decoder consumes it. Whatever the decoder leaves is a fault.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "ptx/program.hpp"
#include "ptx/symbols.hpp"
#include "ptx/tokens.hpp"

namespace fxfarm::testing::ptx {

/// Only `ld`, `st` and `cvt` take registers that are wider than their type.
enum class Fit : std::uint8_t { Exact, OrWider };

class Statement {
 public:
  /// Reads the guard and the mnemonic.
  Statement(Tokens& tokens, Symbols& symbols, Function& function);

  std::string_view mnemonic() const { return mnemonic_; }
  std::string_view opcode() const { return mnemonic_.substr(0, mnemonic_.find('.')); }

  bool take(std::string_view modifier);
  /// The position in the list of the modifier that was there.
  std::optional<int> take_one_of(std::initializer_list<std::string_view> modifiers);
  /// Takes the first type, which must be among the space-separated `allowed`.
  Type take_type(std::string_view allowed);
  bool take_rounding();
  Space take_space();
  bool has_float_type() const;

  // Each of these consumes the next operand.
  void writes(Type type, Fit fit = Fit::Exact);
  void reads(Type type, Fit fit = Fit::Exact);
  /// Says whether it is negated.
  bool reads_predicate();
  /// The `|p` that may follow a destination.
  bool may_write_predicate();
  void writes_vector(int count, Type type, Fit fit);
  void reads_vector(int count, Type type, Fit fit);
  /// Needs `instruction.space`.
  void reads_address();
  std::uint64_t reads_integer();
  void reads_label();
  void reads_call();

  /// The usual operands: a destination and `count` sources, all of `instruction.type`.
  void writes_and_reads(int count);
  /// The number of elements in the next operand if it is in braces, or else 0.
  int vector_length_ahead() const;

  void writes_carry() { add_output(symbols_.carry()); }
  void reads_carry() { add_input(symbols_.carry()); }
  void reads_constant(std::uint64_t bits) { add_input(symbols_.constant(bits)); }

  void finish();
  [[noreturn]] void fail(std::string_view problem) const { tokens_.fail(problem); }

  Instruction instruction;
  std::string_view label;

 private:
  void begin_operand();
  void add_output(Slot slot) { instruction.outputs.at(instruction.output_count++) = slot; }
  void add_input(Slot slot) { instruction.inputs.at(instruction.input_count++) = slot; }
  Slot checked(Slot slot, Type type, Fit fit) const;
  Slot destination(Type type, Fit fit);
  Slot source(Type type, Fit fit);
  int use_variable(std::string_view name);
  std::vector<int> call_parameters();

  Tokens& tokens_;
  Symbols& symbols_;
  Function& function_;
  std::string_view mnemonic_;
  std::vector<std::string_view> modifiers_;
  bool has_operand_ = false;
};

}  // namespace fxfarm::testing::ptx
