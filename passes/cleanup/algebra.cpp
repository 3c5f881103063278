#include <algorithm>
#include <cmath>

#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {
namespace {

using ir::Arg;
using ir::Prim;
using ir::ValueId;

bool equals(const Arg& arg, double number) { return arg.is_constant() && arg.real() == number; }

std::optional<Prim> prim_of(const ir::Node& node) {
  const ir::OpInfo* op = ir::find_op(node.op);
  return op && !node.origin.is_exact() ? op->prim : std::nullopt;
}

/// -0.0 + 0.0 is 0.0, so for floats only adding a negative zero, or subtracting a positive one, changes nothing.
bool adds_nothing(const ir::Node& node, ir::DType dtype, bool subtracts) {
  if (!equals(node.arg("other"), 0) || !equals(node.arg("alpha"), 1)) return false;
  return !ir::is_floating(dtype) || std::signbit(node.arg("other").real()) != subtracts;
}

bool is_lossless(ir::DType from, ir::DType to) {
  return ir::has_kernels(from) && ir::has_kernels(to) && ir::is_floating(from) == ir::is_floating(to) &&
         ir::promote(from, to) == to;
}

/// The operand of a cast, or of the cast before it if that one lost nothing.
const Arg* cast_source(const Rewriter& rewriter, const ir::Node& node, ir::DType result) {
  if (node.op == "aten.copy.default") return &node.arg("src");
  const ir::Type& operand = rewriter.type(node.args[0].value());
  const ir::Node* inner = rewriter.producer(node.args[0].value());
  const bool round_trip = operand.dtype != result && inner && inner->op == "aten._to_copy.default" &&
                          is_lossless(rewriter.type(inner->args[0].value()).dtype, operand.dtype);
  return round_trip ? inner->args.data() : node.args.data();
}

/// The argument that the node's result equals if their types agree, or null.
const Arg* identical_argument(const Rewriter& rewriter, const ir::Node& node, ir::DType result) {
  const Arg* first = node.args.data();
  if (node.op == "aten.constant_pad_nd.default") {
    return std::ranges::all_of(node.arg("pad").list(), [](const Arg& pad) { return equals(pad, 0); }) ? first : nullptr;
  }
  if (node.op == "aten.cat.default") {
    // A part with the result's sizes leaves no room for the others.
    const ir::ArgList& parts = first->list();
    const auto whole = std::ranges::find_if(parts, [&](const Arg& part) {
      return part.is_value() && rewriter.type(part.value()).sizes == rewriter.type(node.results[0]).sizes;
    });
    return whole == parts.end() ? nullptr : &*whole;
  }
  const std::optional<Prim> prim = prim_of(node);
  if (prim == Prim::cast) return cast_source(rewriter, node, result);
  if (prim == Prim::add || prim == Prim::sub) return adds_nothing(node, result, prim == Prim::sub) ? first : nullptr;
  if (prim == Prim::mul || prim == Prim::div) return node.args.size() == 2 && equals(node.args[1], 1) ? first : nullptr;
  if (prim == Prim::select) return node.arg("self") == node.arg("other") ? &node.arg("self") : nullptr;
  if (prim == Prim::neg || prim == Prim::not_) {
    const ir::Node* inner = rewriter.producer(first->value());
    return inner && prim_of(*inner) == prim ? inner->args.data() : nullptr;
  }
  return nullptr;
}

/// Ops such as as_strided_scatter address a tensor's storage, and so can tell a copy from its original.
bool sees_storage(const ir::Node& node) { return node.op.starts_with("aten.as_strided_"); }

}  // namespace

bool simplify_algebra(ir::Graph& graph, const PassContext& /*context*/) {
  if (std::ranges::any_of(graph.nodes, sees_storage)) return false;
  return rewrite(graph, [](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (node.results.size() != 1) return std::nullopt;
    const ValueId result = node.results[0];
    const ir::Type& type = rewriter.type(result);
    if (type.is_foreign() || !ir::has_kernels(type.dtype)) return std::nullopt;
    const Arg* same = identical_argument(rewriter, node, type.dtype);
    if (!same || !same->is_value() || !rewriter.can_stand_for(same->value(), result)) return std::nullopt;
    return Replacement{same->value()};
  });
}

}  // namespace fxfarm::passes
