// Rules that many ops share. The table itself is in op_table.cpp.
#include "ir/ops.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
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

}  // namespace

const OpInfo* find_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const OpInfo*> index;
    for (const OpInfo& op : op_table()) index.emplace(op.name, &op);
    return index;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

OpKind kind_of(const Node& node) {
  const OpInfo* op = find_op(node.op);
  return op ? op->kind : OpKind::other;
}

Arg fill_value(const Node& node) {
  if (node.op.starts_with("aten.arange.")) return {};
  const std::size_t number = find_op(node.op)->signature.find('n');
  if (number != std::string_view::npos) return node.args[number];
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

std::optional<Shape> broadcast(std::span<const Expr> a, std::span<const Expr> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape sizes(a.begin(), a.end());
  for (std::size_t d = 0; d < b.size(); ++d) {
    Expr& size = sizes[a.size() - b.size() + d];
    if (size == 1) size = b[d];
    if (b[d] != 1 && b[d] != size) return std::nullopt;
  }
  return sizes;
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
