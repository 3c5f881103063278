// Reads a module's directives, declarations and function bodies.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "ptx/decoders.hpp"
#include "ptx/program.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

/// No variable may reach beyond its window.
constexpr std::uint64_t kLargestVariable = std::uint64_t{1} << (kWindowBits - 2);

class Parser {
 public:
  explicit Parser(Program& program) : program_(program), tokens_(program.text), symbols_(program, tokens_) {}

  void parse_module() {
    parse_header();
    while (!tokens_.peek().empty()) {
      if (skip_hint()) continue;
      const bool is_external = tokens_.accept(".extern");
      if (!is_external && !tokens_.accept(".visible")) tokens_.accept(".weak");
      const std::string_view directive = tokens_.next();
      if (directive == ".entry" || directive == ".func") {
        parse_function(directive == ".entry");
        continue;
      }
      if (is_external) tokens_.fail("nothing defines an external variable");
      if (directive == ".global") {
        parse_initialiser(parse_variable(Space::Global));
      } else if (directive == ".const") {
        parse_initialiser(parse_variable(Space::Constant));
      } else if (directive == ".shared") {
        parse_variable(Space::Shared);
      } else {
        tokens_.fail(fmt::format("unknown directive `{}`", directive));
      }
      tokens_.expect(";");
    }
  }

 private:
  void parse_header() {
    tokens_.expect(".version");
    tokens_.next();
    tokens_.expect(".target");
    if (!tokens_.name().starts_with("sm_")) tokens_.fail("unknown target");
    if (tokens_.accept(",")) tokens_.expect("debug");
    tokens_.expect(".address_size");
    tokens_.expect("64");
  }

  /// Skips a directive that cannot change a result.
  bool skip_hint() {
    if (tokens_.accept(".file") || tokens_.accept(".loc")) {
      tokens_.skip_rest_of_line();
    } else if (tokens_.accept(".pragma")) {
      tokens_.expect("\"nounroll\"");
      tokens_.expect(";");
    } else if (tokens_.accept(".section")) {
      if (!tokens_.next().starts_with(".debug_")) tokens_.fail("unknown section");
      while (!tokens_.accept("}")) tokens_.next();
    } else {
      return false;
    }
    return true;
  }

  Type parse_type() {
    const std::string_view token = tokens_.next();
    const std::optional<Type> type = token.starts_with('.') ? type_named(token.substr(1)) : std::nullopt;
    if (!type) tokens_.fail(fmt::format("unknown type `{}`", token));
    return *type;
  }

  struct Declared {
    int variable;
    Type element;
  };

  Declared parse_variable(Space space, bool per_thread = false) {
    const std::uint64_t stated_alignment = tokens_.accept(".align") ? tokens_.integer() : 1;
    if (!std::has_single_bit(stated_alignment) || stated_alignment > kLargestVariable) tokens_.fail("a bad alignment");
    const Type element = parse_type();
    if (element == kPredicate) tokens_.fail("only a register holds a predicate");
    const std::string_view name = tokens_.name();
    std::uint64_t count = 1;
    if (tokens_.accept("[")) {
      count = tokens_.integer();
      tokens_.expect("]");
    }
    if (count > kLargestVariable / element.bytes()) tokens_.fail("the variable is too large");
    Variable variable;
    variable.space = space;
    variable.size = count * element.bytes();
    variable.alignment = std::max<std::size_t>(stated_alignment, element.bytes());
    variable.per_thread = per_thread;
    return {symbols_.declare_variable(name, std::move(variable)), element};
  }

  std::uint64_t parse_initial_value(Type type) {
    if (tokens_.at_number()) return tokens_.literal(type);
    const bool is_generic = tokens_.accept("generic");
    if (is_generic) tokens_.expect("(");
    const Variable& pointee = program_.variables[symbols_.variable_named(tokens_.name())];
    if (is_generic) tokens_.expect(")");
    if (type.bits() != 64) tokens_.fail("an address takes 64 bits");
    return pointee.address + (is_generic ? generic_base(pointee.space) : 0) + tokens_.optional_offset();
  }

  void parse_initialiser(Declared declared) {
    if (!tokens_.accept("=")) return;
    const Variable& variable = program_.variables[declared.variable];
    const bool is_list = tokens_.accept("{");
    std::size_t filled = 0;
    do {
      const std::uint64_t value = parse_initial_value(declared.element);
      if (filled == variable.size) tokens_.fail("too many initial values");
      std::memcpy(variable.contents + filled, &value, declared.element.bytes());
      filled += declared.element.bytes();
    } while (is_list && tokens_.accept(","));
    if (is_list) tokens_.expect("}");
  }

  std::vector<int> parse_parameters(bool per_thread) {
    std::vector<int> parameters;
    if (!tokens_.accept("(") || tokens_.accept(")")) return parameters;
    do {
      tokens_.expect(".param");
      parameters.push_back(parse_variable(Space::Parameter, per_thread).variable);
    } while (tokens_.accept(","));
    tokens_.expect(")");
    return parameters;
  }

  Dim3 parse_block_size() {
    Dim3 size;
    size.x = tokens_.integer();
    if (tokens_.accept(",")) size.y = tokens_.integer();
    if (tokens_.accept(",")) size.z = tokens_.integer();
    return size;
  }

  void parse_attributes(Function& function) {
    while (true) {
      if (tokens_.accept(".maxntid")) {
        function.largest_block = parse_block_size();
      } else if (tokens_.accept(".reqntid")) {
        function.required_block = parse_block_size();
      } else if (tokens_.accept(".minnctapersm") || tokens_.accept(".maxnreg")) {
        tokens_.integer();
      } else if (!tokens_.accept(".noreturn")) {
        return;
      }
    }
  }

  bool same_sizes(const std::vector<int>& first, const std::vector<int>& second) const {
    return std::equal(first.begin(), first.end(), second.begin(), second.end(),
                      [&](int a, int b) { return program_.variables[a].size == program_.variables[b].size; });
  }

  void parse_function(bool is_entry) {
    symbols_.open_scope();
    Function function;
    function.is_entry = is_entry;
    if (!is_entry) function.results = parse_parameters(true);
    const std::string_view name = tokens_.name();
    const int line = tokens_.line();
    function.parameters = parse_parameters(!is_entry);
    parse_attributes(function);
    function.is_defined = !tokens_.accept(";");

    Function& known = program_.functions.try_emplace(std::string(name), function).first->second;
    if (known.is_entry != is_entry || !same_sizes(known.parameters, function.parameters) ||
        !same_sizes(known.results, function.results))
      fail_at(program_.text, line, "the declaration differs from an earlier one");
    if (function.is_defined) {
      if (!known.code.empty()) fail_at(program_.text, line, "the function is defined twice");
      parse_body(function);
      known = std::move(function);
    }
    symbols_.close_scope();
  }

  void parse_registers() {
    const int bits = parse_type().bits();
    do {
      const std::string_view name = tokens_.name();
      if (tokens_.accept("<")) {
        symbols_.declare_registers(name, tokens_.integer(), bits);
        tokens_.expect(">");
      } else {
        symbols_.declare_register(name, bits);
      }
    } while (tokens_.accept(","));
  }

  bool parse_declaration() {
    if (tokens_.accept(".reg")) {
      parse_registers();
    } else if (tokens_.accept(".shared")) {
      parse_variable(Space::Shared);
    } else if (tokens_.accept(".local")) {
      parse_variable(Space::Local, true);
    } else if (tokens_.accept(".param")) {
      parse_variable(Space::Parameter, true);
    } else {
      return false;
    }
    tokens_.expect(";");
    return true;
  }

  void parse_body(Function& function) {
    std::unordered_map<std::string_view, int> labels;
    std::vector<std::pair<std::size_t, std::string_view>> branches;
    tokens_.expect("{");
    symbols_.open_scope();
    for (int depth = 1; depth > 0;) {
      if (tokens_.accept("{")) {
        symbols_.open_scope();
        ++depth;
      } else if (tokens_.accept("}")) {
        symbols_.close_scope();
        --depth;
      } else if (!skip_hint() && !parse_declaration()) {
        Statement statement(tokens_, symbols_, function);
        if (tokens_.accept(":")) {
          if (!labels.emplace(statement.mnemonic(), function.code.size()).second) tokens_.fail("a repeated label");
          continue;
        }
        decode(statement);
        if (statement.instruction.flow == Flow::Branch) branches.emplace_back(function.code.size(), statement.label);
        function.code.push_back(statement.instruction);
      }
    }
    function.code.push_back({.flow = Flow::Return, .line = tokens_.line()});

    for (const auto& [index, label] : branches) {
      const auto found = labels.find(label);
      if (found == labels.end()) fail_at(program_.text, function.code[index].line, "unknown label");
      function.code[index].target = found->second;
    }
  }

  Program& program_;
  Tokens tokens_;
  Symbols symbols_;
};

}  // namespace

Program parse(std::string_view text) {
  Program program;
  // A driver's image ends with a null character.
  program.text = text.substr(0, text.find('\0'));
  Parser(program).parse_module();
  return program;
}

}  // namespace fxfarm::testing::ptx
