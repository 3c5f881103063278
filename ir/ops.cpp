// Rules that many ops share. The table itself is in op_table.cpp.
#include "ir/ops.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "ir/error.hpp"

namespace fxfarm::ir {
namespace {

int category(DType dtype) {
  if (is_complex(dtype)) return 3;
  if (is_floating(dtype)) return 2;
  return dtype == DType::bool_ ? 0 : 1;
}

DType number_type(const Arg& number, DType default_float) {
  if (number.get<bool>()) return DType::bool_;
  if (number.get<Tagged>()) return default_float == DType::float64 ? DType::complex128 : DType::complex64;
  const Expr value = number.expr();
  if (value.is_real()) return default_float;
  return value.is_truth() ? DType::bool_ : DType::int64;
}

/// The lower rank only counts if it is of a higher category.
std::optional<DType> outrank(std::optional<DType> higher, std::optional<DType> lower) {
  if (!higher || !lower) return higher ? higher : lower;
  if (category(*lower) <= category(*higher)) return higher;
  return is_floating(*higher) ? promote(*higher, DType::complex32) : lower;
}

std::vector<Parameter> parse_signature(std::string_view signature) {
  std::vector<Parameter> parameters;
  while (!signature.empty()) {
    const std::string_view item = signature.substr(0, signature.find(", "));
    signature.remove_prefix(std::min(item.size() + 2, signature.size()));
    if (item == "TensorOptions") {
      std::ranges::copy(parse_signature("any dtype, any layout, any device, bool? pin_memory"),
                        std::back_inserter(parameters));
    } else {
      parameters.push_back({item.substr(item.find(' ') + 1), item.substr(0, item.find_first_of("[? ")),
                            item.find('[') != std::string_view::npos, item.find('?') != std::string_view::npos});
    }
  }
  return parameters;
}

struct KnownOp {
  explicit KnownOp(const OpInfo& op) : info(op), parameters(parse_signature(op.signature)) {}
  OpInfo info;
  std::vector<Parameter> parameters;
};

std::unordered_map<std::string_view, KnownOp>& known_ops() {
  static auto by_name = [] {
    std::unordered_map<std::string_view, KnownOp> common;
    for (const OpInfo& op : common_ops()) common.emplace(op.name, op);
    return common;
  }();
  return by_name;
}

}  // namespace

void declare_op(const OpInfo& op) {
  if (!known_ops().emplace(op.name, op).second)
    throw Error(ErrorKind::internal, fmt::format("{} is declared twice", op.name));
}

const OpInfo* find_op(std::string_view name) {
  const auto found = known_ops().find(name);
  return found == known_ops().end() ? nullptr : &found->second.info;
}

std::span<const Parameter> parameters_of(std::string_view op) {
  const auto found = known_ops().find(op);
  return found == known_ops().end() ? std::span<const Parameter>() : found->second.parameters;
}

std::optional<std::size_t> position_of(std::string_view op, std::string_view operand) {
  const std::span<const Parameter> parameters = parameters_of(op);
  const auto found = std::ranges::find(parameters, operand, &Parameter::name);
  return found == parameters.end() ? std::nullopt : std::optional<std::size_t>(found - parameters.begin());
}

bool Node::takes(std::string_view operand) const { return position_of(op, operand).has_value(); }

const Arg& Node::arg(std::string_view operand) const {
  if (const auto position = position_of(op, operand)) return args.at(*position);
  throw Error(ErrorKind::internal, fmt::format("the op table gives {} no operand '{}'", op, operand));
}

OpKind kind_of(const Node& node) {
  const OpInfo* op = find_op(node.op);
  return op ? op->kind : OpKind::other;
}

Arg fill_value(const Node& node) {
  if (node.op.starts_with("aten.arange.")) return {};
  if (node.takes("value")) return node.arg("value");
  if (node.op.find("zeros") != std::string::npos) return 0;
  return node.op.find("ones") != std::string::npos ? Arg(1) : Arg();
}

DType result_type(const Graph& graph, std::span<const Arg> operands, DType default_float) {
  std::optional<DType> dimensioned;
  std::optional<DType> zero_dim;
  std::optional<DType> numbers;
  const auto add = [](std::optional<DType>& rank, DType dtype) { rank = rank ? promote(*rank, dtype) : dtype; };
  for (const Arg& operand : operands) {
    if (!operand.is_value()) {
      add(numbers, number_type(operand, default_float));
    } else if (const Type& type = graph.type(operand); type.is_tensor()) {
      add(type.rank() > 0 ? dimensioned : zero_dim, type.dtype);
    } else {
      add(numbers, is_floating(type.dtype) ? default_float : type.dtype);
    }
  }
  return outrank(dimensioned, outrank(zero_dim, numbers)).value_or(default_float);
}

int wrap_dim(std::int64_t dim, int rank) {
  const int dims = std::max(rank, 1);
  if (dim < -dims || dim >= dims) {
    throw Error(ErrorKind::invalid, fmt::format("dimension {} is out of range for a tensor of rank {}", dim, rank));
  }
  return static_cast<int>(dim < 0 ? dim + dims : dim);
}

std::vector<int> reduced_dims(const Arg& dim, int rank) {
  std::vector<std::int64_t> named;
  if (!dim.is_none()) named = dim.get<ArgList>() ? dim.integers() : std::vector{dim.integer()};
  std::vector<int> dims;
  for (int d = 0; d < rank; ++d) {
    if (named.empty() || std::ranges::any_of(named, [&](std::int64_t n) { return wrap_dim(n, rank) == d; })) {
      dims.push_back(d);
    }
  }
  return dims;
}

}  // namespace fxfarm::ir
