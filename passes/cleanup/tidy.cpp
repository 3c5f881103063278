#include "passes/built_in.hpp"

#include <algorithm>
#include <utility>

#include "ir/ops.hpp"
#include "kernels/lowering/views.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

/// Where a size is zero, the strides address nothing.
Expr without_guards(const Expr& expr, const ir::Shape& shape, const Sizes& sizes) {
  if (expr.is_leaf()) return expr;
  std::vector<Expr> operands;
  for (const Expr& operand : expr.operands()) operands.push_back(without_guards(operand, shape, sizes));
  if (expr.fn() == ir::Fn::max && operands.size() == 2 && operands[0] == 1 &&
      (std::ranges::count(shape, operands[1]) > 0 || sizes.at_most(1, operands[1]))) {
    return operands[1];
  }
  return operands == expr.operands() ? expr : Expr::apply(expr.fn(), std::move(operands));
}

bool moves_elements(const ir::Node& node) {
  const ir::OpKind kind = ir::kind_of(node);
  return (kind == ir::OpKind::pointwise || kind == ir::OpKind::reduction || kind == ir::OpKind::movement) &&
         !node.origin.is_exact();
}

}  // namespace

bool tidy_layouts(ir::Graph& graph, const PassContext& context) {
  const Sizes sizes(context.program.symbols);
  bool changed = false;
  std::vector<bool> observed(graph.types.size());
  for (const ir::ValueId output : ir::values_in(graph.outputs)) observed[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool plain = moves_elements(*node);
    for (const ir::ValueId result : node->results) {
      ir::Type& type = graph.types[result];
      const auto tidy = [&](Expr& expr) {
        const Expr old = std::exchange(expr, without_guards(expr, type.sizes, sizes));
        changed |= old != expr;
      };
      std::ranges::for_each(type.strides, tidy);
      tidy(type.offset);
      if (!plain || observed[result] || type.is_foreign() || ir::is_dense(type)) continue;
      type.strides = sizes.dense_like(type.sizes, type);
      changed = true;
    }
    if (plain) continue;
    for (const ir::ValueId operand : ir::operands_of(*node)) observed[operand] = true;
  }
  return changed;
}

bool separate_views(ir::Graph& graph, const PassContext& context) {
  const Sizes sizes(context.program.symbols);
  Rewriter rewriter(graph);
  return rewriter.redefine([&](const ir::Node& node) {
    if (node.results.size() < 2 || !is_transparent_view(graph, node, sizes)) return false;
    const ir::Arg& whole = node.args[0];
    const int dim = ir::wrap_dim(node.arg("dim").integer(), graph.type(whole).rank());
    Expr end;
    for (const ir::ValueId part : node.results) {
      const bool keeps_dim = graph.type(part).rank() == graph.type(whole).rank();
      const Expr begin = std::exchange(end, end + (keeps_dim ? graph.type(part).sizes.at(dim) : 1));
      if (keeps_dim) {
        rewriter.define("aten.slice.Tensor", {whole, dim, begin, end, 1}, {part});
      } else {
        rewriter.define("aten.select.int", {whole, dim, begin}, {part});
      }
    }
    return true;
  });
}

}  // namespace fxfarm::passes
