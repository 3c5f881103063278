#include "messages/codec.hpp"

#include <fmt/format.h>

#include <bit>

namespace fxfarm::messages {
namespace {

ir::Expr read_leaf(Reader& in, ir::Fn fn, std::size_t operands) {
  if (operands != 1) in.fail(fmt::format("'{}' takes one value", ir::name_of(fn)));
  if (fn == ir::Fn::real) return ir::Expr::real(in.real());
  return ir::Expr::leaf(fn, fn == ir::Fn::integer ? in.integer() : in.integer(0, INT32_MAX));
}

template <class T>
T read_new(Reader& in) {
  T value{};
  read_value(in, value);
  return value;
}

ir::Arg read_keyed_arg(Reader& in) {
  if (in.map(0) != 1) in.fail("an argument that is a map has exactly one key");
  const std::string_view key = in.text();
  if (key == "value") return ir::Ref{read_new<ir::ValueId>(in)};
  if (key == "expr") return read_new<ir::Expr>(in);
  if (key == "dtype") return read_new<ir::DType>(in);
  return ir::Tagged{std::string(key), read_new<ir::ArgList>(in)};
}

struct ArgWriter {
  Writer& out;

  template <class T>
  void keyed(std::string_view key, const T& value) const {
    out.map(1);
    out.text(key);
    write_value(out, value);
  }
  void operator()(std::monostate) const { out.nil(); }
  void operator()(ir::Ref ref) const { keyed("value", ref.id); }
  void operator()(const ir::Expr& expr) const { keyed("expr", expr); }
  void operator()(ir::DType dtype) const { keyed("dtype", dtype); }
  void operator()(const ir::Tagged& tagged) const { keyed(tagged.tag, tagged.items); }
  void operator()(const auto& plain) const { write_value(out, plain); }
};

}  // namespace

void write_primitive(Writer& out, bool value) { out.boolean(value); }
void write_primitive(Writer& out, double value) { out.real(value); }
void write_primitive(Writer& out, const std::string& value) { out.text(value); }
void write_primitive(Writer& out, const ir::Bytes& value) { out.binary(value.data); }
void write_primitive(Writer& out, const ir::Arg& value) { std::visit(ArgWriter{out}, value.data); }

void write_primitive(Writer& out, const ir::Expr& value) {
  if (value.is_constant()) return out.integer(value.value());
  out.array(value.is_leaf() ? 2 : 1 + value.operands().size());
  write_value(out, value.fn());
  if (value.fn() == ir::Fn::real) return out.real(std::bit_cast<double>(value.value()));
  if (value.is_leaf()) return out.integer(value.value());
  for (const ir::Expr& operand : value.operands()) write_primitive(out, operand);
}

void read_primitive(Reader& in, bool& value) { value = in.boolean(); }
void read_primitive(Reader& in, double& value) { value = in.real(); }
void read_primitive(Reader& in, std::string& value) { value = in.text(); }
void read_primitive(Reader& in, ir::Bytes& value) { value.data = in.binary(); }

void read_primitive(Reader& in, ir::Expr& value) {
  if (in.peek() == ItemKind::integer) {
    value = in.integer();
    return;
  }
  const std::size_t size = in.array(sizeof(ir::Expr));
  if (size == 0) in.fail("an expression is an empty array");
  const auto fn = read_new<ir::Fn>(in);
  if (fn <= ir::Fn::loaded) {
    value = read_leaf(in, fn, size - 1);
    return;
  }
  std::vector<ir::Expr> operands(size - 1);
  for (ir::Expr& operand : operands) read_primitive(in, operand);
  try {
    value = ir::Expr::apply(fn, std::move(operands));
  } catch (const ir::Error& error) {
    in.fail(error.what(), error.kind());
  }
}

void read_primitive(Reader& in, ir::Arg& value) {
  switch (in.peek()) {
    case ItemKind::nil:
      in.skip();
      value = ir::Arg();
      break;
    case ItemKind::boolean: value = in.boolean(); break;
    case ItemKind::integer: value = in.integer(); break;
    case ItemKind::float_: value = in.real(); break;
    case ItemKind::string: value = read_new<std::string>(in); break;
    case ItemKind::binary: value = read_new<ir::Bytes>(in); break;
    case ItemKind::array: value = read_new<ir::ArgList>(in); break;
    case ItemKind::map: value = read_keyed_arg(in); break;
  }
}

std::size_t read_enumerator(Reader& in, std::span<const std::string_view> spellings) {
  const auto name_at = [&](std::size_t i) { return spellings[i].substr(0, spellings[i].find_last_not_of('_') + 1); };
  const std::string_view name = in.text();
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    if (name_at(i) == name) return i;
  }
  std::vector<std::string_view> known;
  for (std::size_t i = 0; i < spellings.size(); ++i) known.push_back(name_at(i));
  in.fail(fmt::format("'{:.{}}' is not one of {}", name, max_quoted, fmt::join(known, ", ")));
}

void reject_option(const Reader& in, std::string_view name) {
  in.fail(fmt::format("unknown option '{:.{}}'", name, max_quoted), ir::ErrorKind::usage);
}

template struct StructCodec<ir::Type>;
template struct StructCodec<ir::Node>;
template struct StructCodec<ir::Graph>;
template struct StructCodec<ir::Convention>;
template struct StructCodec<ir::Program>;
template struct StructCodec<ir::CallState>;
template struct StructCodec<Options>;
template struct StructCodec<ir::Kernel>;
template struct StructCodec<ir::Plan>;
template struct StructCodec<ir::Artifact>;

}  // namespace fxfarm::messages
