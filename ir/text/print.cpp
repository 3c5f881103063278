// Printing the text form.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ir/text.hpp"
#include "ir/text/fields.hpp"
#include "ir/text/syntax.hpp"

namespace fxfarm::ir {
namespace {

std::string real_text(double value) {
  if (std::isnan(value)) {
    const auto bits = std::bit_cast<std::int64_t>(value);
    return bits == std::bit_cast<std::int64_t>(std::numeric_limits<double>::quiet_NaN()) ? "nan"
                                                                                         : fmt::format("nan({})", bits);
  }
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

std::string attributes_text(const Node& node) {
  std::vector<std::string> fields = changed_fields(node.origin);
  if (node.effect != Effect::pure) fields.push_back("effect=" + field_text(node.effect));
  if (node.view) fields.emplace_back("view=true");
  if (!node.mutates.empty()) fields.push_back("mutates=" + field_text(node.mutates));
  return fields.empty() ? "" : fmt::format(" {{{}}}", fmt::join(fields, ", "));
}

void print_graph(std::string& out, const Graph& graph, const std::string& indent) {
  const auto definition = [&](ValueId id) { return fmt::format("%{}: {}", id, to_string(graph.type(id))); };
  out += fmt::format("graph({}) {{\n", joined(graph.inputs, definition));
  for (const Node& node : graph.nodes) {
    std::string args = listed(node.args);
    for (const Keyword& keyword : node.keywords) {
      args += fmt::format("{}{}={}", args.empty() ? "" : ", ", name_text(keyword.name), to_string(keyword.value));
    }
    out += fmt::format("{}  {}{}{}({}){}", indent, joined(node.results, definition), node.results.empty() ? "" : " = ",
                       name_text(node.op), args, attributes_text(node));
    for (const Graph& region : node.regions) {
      out += " with ";
      print_graph(out, region, indent + "  ");
    }
    out += '\n';
  }
  out += fmt::format("{0}  return{1}{2}\n{0}}}", indent, graph.outputs.empty() ? "" : " ", listed(graph.outputs));
}

}  // namespace

std::string in_quotes(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') {
      out += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  return out + '"';
}

std::string name_text(const std::string& name) {
  const bool plain = !name.empty() && starts_word(name.front()) && std::ranges::all_of(name, continues_word);
  return plain && name != "return" ? name : in_quotes(name);
}

std::string to_string(const Expr& expr) {
  if (expr.is_constant()) return std::to_string(expr.value());
  if (expr.fn() == Fn::real) return real_text(std::bit_cast<double>(expr.value()));
  if (expr.is_leaf()) return fmt::format("{}{}", letter_of(expr.fn()), expr.value());
  if (expr.fn() > Fn::mul || expr.is_real()) return fmt::format("{}({})", name_of(expr.fn()), listed(expr.operands()));
  return joined(
      expr.operands(), [](const Expr& operand) { return to_string(operand); }, expr.fn() == Fn::add ? " + " : "*");
}

std::string to_string(const Type& type) {
  if (type.kind == TypeKind::number) return fmt::format("{}({})", name_of(type.dtype), to_string(type.value));
  if (!type.is_tensor()) return std::string(name_of(type.kind));
  std::string text = fmt::format("{}[{}]", name_of(type.dtype), listed(type.sizes));
  if (type.strides != contiguous_strides(type.sizes)) text += fmt::format("{{{}}}", listed(type.strides));
  if (type.offset != 0) text += "@" + to_string(type.offset);
  return text + (type.exotic ? " exotic" : "") + (type.on_host ? " on_host" : "");
}

std::string to_string(const Arg& arg) {
  if (const auto* ref = arg.get<Ref>()) return fmt::format("%{}", ref->id);
  if (const auto* flag = arg.get<bool>()) return field_text(*flag);
  if (arg.is_number()) return to_string(arg.expr());
  if (const auto* text = arg.get<std::string>()) return in_quotes(*text);
  if (const auto* dtype = arg.get<DType>()) return field_text(*dtype);
  if (const auto* items = arg.get<ArgList>()) return "[" + listed(*items) + "]";
  if (const auto* tagged = arg.get<Tagged>())
    return fmt::format("!{}({})", name_text(tagged->tag), listed(tagged->items));
  if (const auto* bytes = arg.get<Bytes>()) {
    const auto hex = [](char byte) { return fmt::format("{:02x}", static_cast<unsigned char>(byte)); };
    return "bytes(\"" + joined(bytes->data, hex, "") + "\")";
  }
  return "None";
}

std::string to_text(const Graph& graph) {
  std::string out;
  print_graph(out, graph, "");
  return out + '\n';
}

std::string to_text(const Program& program) {
  std::string out = fmt::format("{} {} {}\n", text_magic, text_version, name_of(program.level));
  for (const Symbol& symbol : program.symbols) out += "symbol " + field_text(symbol) + '\n';
  for (const Expr& guard : program.guards) out += "guard " + to_string(guard) + '\n';
  if (program.convention != Convention()) out += "convention " + field_text(program.convention) + '\n';
  out += to_text(program.graph);
  return program.backward ? out + "backward " + to_text(*program.backward) : out;
}

}  // namespace fxfarm::ir
