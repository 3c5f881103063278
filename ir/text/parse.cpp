// Parsing the text form.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <unordered_map>
#include <utility>

#include "ir/error.hpp"
#include "ir/text.hpp"
#include "ir/text/file.hpp"
#include "ir/text/syntax.hpp"
#include "ir/verify.hpp"

namespace fxfarm::ir {
namespace {

/// Bounds the parser's recursion. Real programs nest less than ten deep.
constexpr int max_depth = 200;

class Parser {
 public:
  /// With `cite_text`, each node's source is its own place in the text.
  Parser(std::string_view text, std::string_view file, bool cite_text = false)
      : in_(text, file), cite_text_(cite_text) {}

  template <class T>
  T whole(T (Parser::*part)()) {
    T result = (this->*part)();
    if (!in_.at_end()) in_.expected("the end of the text");
    return result;
  }

  Program program() {
    Program program;
    if (!in_.accept_word(text_magic)) in_.expected(fmt::format("the header '{} {} LEVEL'", text_magic, text_version));
    if (const auto version = field<std::int64_t>(); version != text_version) {
      in_.fail(
          fmt::format("this is version {} of the text form, and this build reads version {}", version, text_version));
    }
    program.level = field<Level>();
    while (in_.accept_word("symbol")) program.symbols.push_back(field<Symbol>());
    while (in_.accept_word("guard")) program.guards.push_back(expr());
    if (in_.accept_word("convention")) program.convention = field<Convention>();
    program.graph = graph();
    if (in_.accept_word("backward")) program.backward = graph();
    return program;
  }

  Graph graph() {
    const Nesting nesting(*this);
    if (!in_.accept_word("graph")) in_.expected("'graph'");
    Graph graph;
    Names outer = std::exchange(names_, {});
    items('(', ')', [&] { graph.inputs.push_back(bind(definition(graph))); });
    in_.expect('{');
    while (!in_.accept_word("return")) graph.nodes.push_back(node(graph));
    items_until('}', [&] { graph.outputs.push_back(arg()); });
    names_ = std::move(outer);
    return graph;
  }

  Expr expr() {
    const Nesting nesting(*this);
    Expr sum = term();
    while (in_.peek() == '+' || in_.peek() == '-') {
      const bool subtract = in_.accept('-');
      if (!subtract) in_.expect('+');
      const Expr next = term();
      sum = located([&] { return subtract ? sum - next : sum + next; });
    }
    return sum;
  }

 private:
  using Names = std::unordered_map<std::string, ValueId>;
  using Definition = std::pair<std::string, ValueId>;

  class Nesting {
   public:
    explicit Nesting(Parser& parser) : depth_(parser.depth_) {
      if (++depth_ > max_depth) parser.in_.fail("the text is nested too deeply");
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  /// Adds the position to errors of arithmetic.
  template <class Build>
  std::invoke_result_t<Build> located(Build&& build) {
    try {
      return build();
    } catch (const Error& error) {
      in_.fail(error.what());
    }
  }

  void items_until(char close, const std::function<void()>& item) {
    while (!in_.accept(close)) {
      item();
      if (in_.peek() != close && !in_.accept(',')) in_.expected(fmt::format("',' or '{}'", close));
    }
  }

  void items(char open, char close, const std::function<void()>& item) {
    in_.expect(open);
    items_until(close, item);
  }

  Shape exprs(char open, char close) {
    Shape shape;
    items(open, close, [&] { shape.push_back(expr()); });
    return shape;
  }

  ArgList args(char open, char close) {
    ArgList list;
    items(open, close, [&] { list.push_back(arg()); });
    return list;
  }

  Expr term() {
    Expr product = factor();
    while (in_.accept('*')) {
      const Expr next = factor();
      product = located([&] { return product * next; });
    }
    return product;
  }

  Expr factor() {
    if (in_.accept('(')) {
      Expr inner = expr();
      in_.expect(')');
      return inner;
    }
    const std::string_view word = in_.peek_word();
    if (!starts_word(in_.peek()) || word == "inf") return in_.number();
    if (in_.accept_word("nan")) {
      if (!in_.accept('(')) return Expr::real(std::numeric_limits<double>::quiet_NaN());
      const auto bits = field<std::int64_t>();
      in_.expect(')');
      return Expr::leaf(Fn::real, bits);
    }
    if (const auto fn = enum_named<Fn>(word)) {
      in_.name();
      Shape operands = exprs('(', ')');
      return located([&] { return Expr::apply(*fn, std::move(operands)); });
    }
    const std::size_t letter = leaf_letters.find(word.front());
    std::int64_t index = 0;
    const auto [end, error] = std::from_chars(word.data() + 1, word.data() + word.size(), index);
    if (letter == std::string_view::npos || error != std::errc() || end != word.data() + word.size()) {
      in_.expected("a value, a number or a symbol");
    }
    in_.name();
    return Expr::leaf(static_cast<Fn>(static_cast<std::size_t>(Fn::symbol) + letter), index);
  }

  Type type() {
    if (in_.accept_word("none")) return Type::none();
    if (in_.accept_word("object")) return {.kind = TypeKind::object};
    const auto dtype = field<DType>();
    if (in_.peek() == '(') return Type::number(dtype, factor());
    Type type{.dtype = dtype, .sizes = exprs('[', ']')};
    type.strides = in_.peek() == '{' ? exprs('{', '}') : located([&] { return contiguous_strides(type.sizes); });
    if (type.strides.size() != type.sizes.size()) in_.fail("a tensor needs as many strides as sizes");
    if (in_.accept('@')) type.offset = expr();
    type.exotic = in_.accept_word("exotic");
    type.on_host = in_.accept_word("on_host");
    return type;
  }

  Bytes bytes() {
    in_.expect('(');
    const std::string hex = in_.in_quotes();
    Bytes bytes;
    for (std::size_t i = 0; i < hex.size(); i += 2) {
      unsigned char byte = 0;
      if (i + 1 == hex.size() || std::from_chars(&hex[i], &hex[i + 2], byte, 16).ptr != &hex[i + 2]) {
        in_.fail("bytes are written as pairs of hexadecimal digits");
      }
      bytes.data += static_cast<char>(byte);
    }
    in_.expect(')');
    return bytes;
  }

  Arg arg() {
    const Nesting nesting(*this);
    if (in_.accept('%')) {
      const std::string name = in_.name();
      if (!names_.contains(name)) in_.fail(fmt::format("%{} is not defined", name));
      return Ref{names_[name]};
    }
    if (in_.accept('!')) return Tagged{in_.name(), args('(', ')')};
    if (in_.peek() == '[') return args('[', ']');
    if (in_.peek() == '"') return in_.in_quotes();
    if (in_.accept_word("None")) return {};
    if (in_.accept_word("bytes")) return bytes();
    const std::string_view word = in_.peek_word();
    if (word == "true" || word == "false") return field<bool>();
    if (enum_named<DType>(word)) return field<DType>();
    return expr();
  }

  Definition definition(Graph& graph) {
    in_.expect('%');
    std::string name = in_.name();
    in_.expect(':');
    return {std::move(name), graph.add_value(type())};
  }

  ValueId bind(const Definition& definition) {
    if (!names_.insert(definition).second) in_.fail(fmt::format("%{} is defined twice", definition.first));
    return definition.second;
  }

  Node node(Graph& graph) {
    const std::string place = cite_text_ ? in_.next_line() : "";
    std::vector<Definition> results;
    if (in_.peek() == '%') items_until('=', [&] { results.push_back(definition(graph)); });
    if (in_.peek() == '}' || in_.at_end()) in_.expected("a node or 'return'");
    Node node{.op = in_.name()};
    items('(', ')', [&] {
      if (in_.at_assignment()) {
        node.keywords.push_back({key(), arg()});
      } else {
        node.args.push_back(arg());
      }
    });
    for (const Definition& result : results) node.results.push_back(bind(result));
    if (in_.peek() == '{') items('{', '}', [&] { attribute(node); });
    if (cite_text_) node.origin.source = place;
    while (in_.accept_word("with")) node.regions.push_back(this->graph());
    return node;
  }

  std::string key() {
    std::string name = in_.name();
    in_.expect('=');
    return name;
  }

  void attribute(Node& node) {
    const std::string name = key();
    if (name == "effect") {
      node.effect = field<Effect>();
    } else if (name == "view") {
      node.view = field<bool>();
    } else if (name == "mutates") {
      node.mutates = field<std::vector<std::int32_t>>();
    } else {
      member(node.origin, name);
    }
  }

  template <Reflected T>
  void member(T& object, const std::string& name) {
    bool known = false;
    T::each_field([&](std::string_view field_name, auto pointer) {
      if (field_name != name) return;
      object.*pointer = field<std::remove_reference_t<decltype(object.*pointer)>>();
      known = true;
    });
    if (!known) in_.fail(fmt::format("unknown attribute '{}'", name));
  }

  template <class T>
  T field() {
    T value{};
    if constexpr (std::is_same_v<T, std::string>) {
      value = in_.in_quotes();
    } else if constexpr (std::is_same_v<T, bool>) {
      value = in_.accept_word("true");
      if (!value && !in_.accept_word("false")) in_.expected("true or false");
    } else if constexpr (std::is_integral_v<T>) {
      const Expr number = in_.number();
      if (!number.is_constant() || !std::in_range<T>(number.value()))
        in_.fail("the number is no integer of this range");
      value = static_cast<T>(number.value());
    } else if constexpr (NamedEnum<T>) {
      const auto named = enum_named<T>(in_.peek_word());
      if (!named) in_.expected(fmt::format("a name such as {} or {}", name_of(T{0}), name_of(T{1})));
      in_.name();
      value = *named;
    } else if constexpr (std::is_same_v<T, Expr>) {
      value = expr();
    } else if constexpr (std::is_same_v<T, Type>) {
      value = type();
    } else if constexpr (std::is_same_v<T, Arg>) {
      value = arg();
    } else if constexpr (Reflected<T>) {
      items('{', '}', [&] { member(value, key()); });
    } else if constexpr (std::is_same_v<T, Hints>) {
      items('{', '}', [&] {
        const std::string name = key();
        value[name] = in_.in_quotes();
      });
    } else if constexpr (requires { value.has_value(); }) {
      if (!in_.accept_word("None")) value = field<typename T::value_type>();
    } else {
      items('[', ']', [&] { value.push_back(field<typename T::value_type>()); });
    }
    return value;
  }

  Scanner in_;
  bool cite_text_ = false;
  Names names_;
  int depth_ = 0;
};

}  // namespace

Program parse_program(std::string_view text, std::string_view file) {
  return Parser(text, file).whole(&Parser::program);
}

Program read_program(std::string_view text, std::string_view file) {
  Program program = parse_program(text, file);
  try {
    verify(Parser(text, file, true).whole(&Parser::program));
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("node ")) throw;
    throw Error(error.kind(), fmt::format("{}: {}", file, error.what()));
  }
  return program;
}

Graph parse_graph(std::string_view text) { return Parser(text, "<text>").whole(&Parser::graph); }
Expr parse_expr(std::string_view text) { return Parser(text, "<text>").whole(&Parser::expr); }

}  // namespace fxfarm::ir
