#include "kernels/lowering/rules.hpp"

#include <algorithm>
#include <cmath>

#include "ir/ops.hpp"
#include "ir/raising.hpp"
#include "kernels/lowering/views.hpp"
#include "kernels/lowering/write_ops.hpp"

namespace fxfarm::kernels {
namespace {

using ir::OpKind;

const Rule* find_rule(const ir::Node& node) {
  switch (ir::kind_of(node)) {
    case OpKind::pointwise: return &pointwise_rule;
    case OpKind::reduction: return &reduction_rule;
    case OpKind::fill: return &fill_rule;
    case OpKind::movement: return movement_rule(node.op);
    default: return nullptr;
  }
}

/// Empty tensors have errors of their own, and no work to save.
bool suits_kernels(const ir::Type& type) { return ir::has_kernels(type.dtype) && !type.is_empty(); }

bool is_ordinary(const ir::Graph& graph, const ir::Arg& arg) {
  if (const auto* tagged = arg.get<ir::Tagged>()) {
    if (tagged->tag == "device") return tagged->items == ir::ArgList{"cpu"} || tagged->items == ir::ArgList{"cuda"};
    return tagged->tag == "memory_format" || tagged->items == ir::ArgList{"strided"};
  }
  if (const auto* items = arg.get<ir::ArgList>()) {
    return std::ranges::all_of(*items, [&](const ir::Arg& item) { return is_ordinary(graph, item); });
  }
  if (!arg.is_value()) return true;
  const ir::Type& type = graph.type(arg);
  return type.is_tensor() && (!type.is_foreign() || type.is_host_scalar());
}

}  // namespace

bool can_lower(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  const Rule* rule = find_rule(node);
  if (!rule || node.effect != ir::Effect::pure || node.origin.is_exact()) return false;
  const ir::Type& result = result_of(graph, node);
  return !result.is_foreign() && suits_kernels(result) && result.offset == 0 &&
         (ir::is_dense(result) || node.op == piece_op) &&
         std::ranges::all_of(node.args, [&](const ir::Arg& arg) { return is_ordinary(graph, arg); }) &&
         std::ranges::all_of(data_operands(graph, node),
                             [&](ir::ValueId operand) { return suits_kernels(graph.type(operand)); }) &&
         rule->accepts(graph, node, sizes);
}

std::vector<ir::ValueId> data_operands(const ir::Graph& graph, const ir::Node& node) {
  if (ir::kind_of(node) == OpKind::fill) return {};
  std::vector<ir::ValueId> operands = ir::operands_of(node);
  if (node.op == "aten.copy.default") operands.erase(operands.begin());
  if (node.op == "aten.cat.default") std::erase_if(operands, [&](ir::ValueId id) { return graph.type(id).is_empty(); });
  return operands;
}

bool reads_once(const ir::Node& node) {
  return ir::kind_of(node) == OpKind::reduction || node.op == "aten.cat.default" ||
         node.op == "aten.constant_pad_nd.default" || node.op.ends_with("_scatter.default");
}

bool reads_all_of(const ir::Graph& graph, const ir::Node& node, ir::ValueId operand, const Sizes& sizes) {
  const OpKind kind = ir::kind_of(node);
  if (kind == OpKind::reduction || node.op == "aten.cat.default" || node.op == "aten.flip.default") return true;
  // The movements that may raise pick from their first argument, by the others.
  const bool is_index = ir::may_raise(graph, node) && node.args[0] != ir::Arg(ir::Ref{operand});
  return (kind == OpKind::pointwise || is_index) && broadcasts_all(graph.type(operand), result_of(graph, node), sizes);
}

int lower(Body& body, const ir::Node& node, const Point& point) { return find_rule(node)->lower(body, node, point); }

bool same_size(const ir::Expr& size, const ir::Expr& expected, const Sizes& sizes) {
  if (size == expected) return true;
  return !sizes.data_dependent(size) && !sizes.data_dependent(expected) &&
         sizes.estimate(size) == sizes.estimate(expected);
}

bool broadcasts_to(const ir::Type& operand, const ir::Shape& shape, const Sizes& sizes) {
  for (int dim = 1; dim <= operand.rank(); ++dim) {
    const ir::Expr& size = operand.sizes.end()[-dim];
    if (size != 1 && (dim > std::ssize(shape) || !same_size(size, shape.end()[-dim], sizes))) return false;
  }
  return true;
}

bool converts(const ir::Arg& number, DType dtype) {
  if (!number.is_number()) return false;
  if (dtype == DType::bool_) return true;
  if (const auto* expr = number.get<ir::Expr>()) {
    if (expr->is_real()) return ir::is_floating(dtype);
    return dtype == DType::int64 || (ir::is_floating(dtype) && dtype != DType::float16);
  }
  const double value = number.real();
  if (dtype == DType::int64 && !number.get<double>()) return true;
  return ir::holds(dtype, value) && (ir::is_floating(dtype) || ir::holds(dtype, std::ceil(value)));
}

}  // namespace fxfarm::kernels
