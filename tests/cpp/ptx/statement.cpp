#include "ptx/statement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace fxfarm::testing::ptx {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t begin = 0; begin <= text.size(); begin += parts.back().size() + 1)
    parts.push_back(text.substr(begin, text.find(separator, begin) - begin));
  return parts;
}

}  // namespace

Statement::Statement(Tokens& tokens, Symbols& symbols, Function& function)
    : tokens_(tokens), symbols_(symbols), function_(function) {
  if (tokens_.accept("@")) {
    instruction.guard_negated = tokens_.accept("!");
    instruction.guard = source(kPredicate, Fit::Exact);
  }
  mnemonic_ = tokens_.name();
  instruction.line = tokens_.line();
  modifiers_ = split(mnemonic_, '.');
  modifiers_.erase(modifiers_.begin());
}

bool Statement::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<int> Statement::take_one_of(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers)
    if (take(modifier)) return &modifier - modifiers.begin();
  return std::nullopt;
}

Type Statement::take_type(std::string_view allowed) {
  const auto found = std::find_if(modifiers_.begin(), modifiers_.end(), type_named);
  const std::vector<std::string_view> names = split(allowed, ' ');
  if (found == modifiers_.end() || std::find(names.begin(), names.end(), *found) == names.end())
    fail(fmt::format("expected one of the types {}", allowed));
  const Type type = *type_named(*found);
  modifiers_.erase(found);
  return type;
}

bool Statement::take_rounding() {
  const std::optional<int> mode = take_one_of({"rn", "rz", "rm", "rp"});
  if (mode) instruction.rounding = static_cast<Rounding>(*mode);
  return mode.has_value();
}

Space Statement::take_space() {
  const std::optional<int> space = take_one_of({"global", "shared", "local", "const", "param"});
  return space ? static_cast<Space>(*space) : Space::Generic;
}

bool Statement::has_float_type() const {
  return !modifiers_.empty() && type_named(modifiers_.back()).value_or(Type{}).is_float();
}

void Statement::begin_operand() {
  if (std::exchange(has_operand_, true)) tokens_.expect(",");
}

Slot Statement::checked(Slot slot, Type type, Fit fit) const {
  const int bits = symbols_.program().registers[slot].bits;
  if (bits < type.bits() || (fit == Fit::Exact && bits > type.bits()))
    fail(fmt::format("a register of {} bits stands where {} belong", bits, type.bits()));
  return slot;
}

Slot Statement::destination(Type type, Fit fit) {
  const std::string_view name = tokens_.name();
  if (name == "_") return symbols_.add_register({.bits = type.bits()});
  const std::optional<Slot> slot = symbols_.find_register(name);
  if (!slot || symbols_.program().registers[*slot].origin != Origin::Undefined)
    fail(fmt::format("`{}` is no register that can be written", name));
  return checked(*slot, type, fit);
}

int Statement::use_variable(std::string_view name) {
  return function_.variables.emplace_back(symbols_.variable_named(name));
}

Slot Statement::source(Type type, Fit fit) {
  if (tokens_.at_number()) return symbols_.constant(tokens_.literal(type));
  const std::string_view name = tokens_.name();
  if (const std::optional<Slot> slot = symbols_.find_register(name)) return checked(*slot, type, fit);
  const Variable& variable = symbols_.program().variables[use_variable(name)];
  if (opcode() != "mov" && opcode() != "cvta") fail("only `mov` and `cvta` take a variable's address");
  return checked(symbols_.constant(variable.address + tokens_.optional_offset()), type, fit);
}

void Statement::writes(Type type, Fit fit) {
  begin_operand();
  add_output(destination(type, fit));
}

void Statement::reads(Type type, Fit fit) {
  begin_operand();
  add_input(source(type, fit));
}

bool Statement::reads_predicate() {
  begin_operand();
  const bool negated = tokens_.accept("!");
  add_input(source(kPredicate, Fit::Exact));
  return negated;
}

bool Statement::may_write_predicate() {
  if (!tokens_.accept("|")) return false;
  add_output(destination(kPredicate, Fit::Exact));
  return true;
}

void Statement::writes_vector(int count, Type type, Fit fit) {
  if (count == 1) return writes(type, fit);
  begin_operand();
  for (int element = 0; element < count; ++element) {
    tokens_.expect(element == 0 ? "{" : ",");
    add_output(destination(type, fit));
  }
  tokens_.expect("}");
}

void Statement::reads_vector(int count, Type type, Fit fit) {
  if (count == 1) return reads(type, fit);
  begin_operand();
  for (int element = 0; element < count; ++element) {
    tokens_.expect(element == 0 ? "{" : ",");
    add_input(source(type, fit));
  }
  tokens_.expect("}");
}

void Statement::reads_address() {
  begin_operand();
  tokens_.expect("[");
  if (tokens_.at_number()) {
    reads_constant(tokens_.integer());
  } else if (const std::string_view name = tokens_.name();
             const std::optional<Slot> slot = symbols_.find_register(name)) {
    add_input(checked(*slot, kB64, Fit::Exact));
  } else {
    const Variable& variable = symbols_.program().variables[use_variable(name)];
    const bool is_generic = instruction.space == Space::Generic;
    if (!is_generic && instruction.space != variable.space) fail(fmt::format("`{}` lies in another space", name));
    reads_constant(variable.address + (is_generic ? generic_base(variable.space) : 0));
  }
  instruction.offset = tokens_.optional_offset();
  if (!std::in_range<std::int32_t>(instruction.offset)) fail("an offset has to fit in 32 bits");
  tokens_.expect("]");
}

std::uint64_t Statement::reads_integer() {
  begin_operand();
  return tokens_.integer();
}

void Statement::reads_label() {
  begin_operand();
  label = tokens_.name();
}

std::vector<int> Statement::call_parameters() {
  std::vector<int> parameters;
  tokens_.expect("(");
  if (tokens_.accept(")")) return parameters;
  do {
    parameters.push_back(use_variable(tokens_.name()));
    const Variable& variable = symbols_.program().variables[parameters.back()];
    if (variable.space != Space::Parameter || !variable.per_thread) fail("a call takes `.param` variables of its own");
  } while (tokens_.accept(","));
  tokens_.expect(")");
  return parameters;
}

void Statement::reads_call() {
  Call call;
  if (tokens_.peek() == "(") {
    call.results = call_parameters();
    tokens_.expect(",");
  }
  call.callee = tokens_.name();
  if (!symbols_.program().functions.contains(call.callee)) fail(fmt::format("unknown function `{}`", call.callee));
  if (tokens_.accept(",")) call.arguments = call_parameters();
  instruction.target = static_cast<int>(function_.calls.size());
  function_.calls.push_back(std::move(call));
}

void Statement::writes_and_reads(int count) {
  writes(instruction.type);
  for (int operand = 0; operand < count; ++operand) reads(instruction.type);
}

int Statement::vector_length_ahead() const {
  Tokens ahead = tokens_;
  if (has_operand_) ahead.expect(",");
  if (!ahead.accept("{")) return 0;
  int length = 1;
  while (!ahead.accept("}")) length += ahead.next() == ",";
  return length;
}

void Statement::finish() {
  if (!modifiers_.empty()) fail(fmt::format("unknown modifier `.{}`", modifiers_.front()));
  tokens_.expect(";");
}

}  // namespace fxfarm::testing::ptx
