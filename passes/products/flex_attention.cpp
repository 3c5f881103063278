// The two ways of an `ir::flex_attention_op`: into the tiled routine, or else into ops on the whole matrix of scores.
#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/products/attention.hpp"
#include "kernels/products/score_function.hpp"
#include "passes/built_in.hpp"
#include "passes/products/selector.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
constexpr int feature_dim = 3;

Tensor contiguous(const Tensor& x) {
  return ir::is_contiguous(x.type()) ? x : copy(x, Type::contiguous(x.dtype(), x.sizes()));
}

/// Copies the `wanted` nodes of the function into the graph, and returns the graph's value for each of the function's.
std::vector<ValueId> inline_function(const Emitter& emitter, const ir::Node& call, const Arg& products,
                                     const std::vector<bool>& wanted) {
  const ir::FlexAttention attention(call);
  const Graph& function = attention.function;
  Rewriter& rewriter = emitter.rewriter;
  std::vector<ValueId> names(function.types.size(), -1);
  for (std::size_t k = 0; k < function.inputs.size(); ++k) {
    const Arg& given = k == 0 ? products : attention.operands[k - 1];
    const Type& expected = function.type(function.inputs[k]);
    if (!given.is_value()) continue;
    const bool fits = !expected.is_tensor() || ir::same_layout(rewriter.type(given), expected);
    names[function.inputs[k]] = (fits ? given : copy({emitter, given}, expected).arg()).value();
  }
  const std::vector<ValueId> roots = ir::storage_roots(function);
  for (std::size_t n = 0; n < function.nodes.size(); ++n) {
    if (!wanted[n]) continue;
    Node node = function.nodes[n];
    node.origin = call.origin;
    for (Arg& arg : node.args) {
      ir::each_atom(arg, [&](Arg& atom) {
        if (atom.is_value()) atom = Ref{names[atom.value()]};
      });
    }
    for (ValueId& result : node.results) {
      Type type = function.type(result);
      if (roots[result] != result) type.offset = type.offset + rewriter.type(names[roots[result]]).offset;
      names[result] = rewriter.declare(std::move(type));
      result = names[result];
    }
    rewriter.append(std::move(node));
  }
  return names;
}

Tensor in_every_batch(const Tensor& x, const Tensor& query) {
  Shape sizes = x.sizes();
  sizes[0] = query.size(0);
  return expand(x, sizes);
}

/// The routine takes consecutive features, as many for values as for keys. Further zeros change no sum.
Tensor with_features(const Tensor& x, const Expr& features) {
  Shape sizes = x.sizes();
  const Expr missing = features - std::exchange(sizes[feature_dim], features);
  if (missing == 0) return x.type().strides[feature_dim] == 1 ? x : contiguous(x);
  return emit(x.emitter(), "aten.constant_pad_nd.default", {x.arg(), Shape{0, missing}, 0},
              Type::contiguous(x.dtype(), sizes));
}

std::optional<Replacement> tile(const Emitter& emitter, const ir::Node& node, const PassContext& context) {
  const auto decline = [&](const char* reason) {
    context.decline(node, reason);
    return std::nullopt;
  };
  Rewriter& rewriter = emitter.rewriter;
  const Sizes sizes(context.program.symbols);
  const ir::FlexAttention attention(node);
  if (const char* obstacle = obstacle_to_product(rewriter.graph(), plain_attention(node), sizes))
    return decline(obstacle);

  const Tensor query(emitter, attention.query), key(emitter, attention.key), value(emitter, attention.value);
  const Expr features = ir::max(key.size(feature_dim), value.size(feature_dim));
  const bool is_padded = features != value.size(feature_dim);
  Type result = rewriter.type(node.results[0]);
  if (is_padded) result = Type::contiguous(result.dtype, {query.size(0), query.size(1), query.size(2), features});
  Node tiled{.op = std::string(tiled_flex_op),
             .args = {with_features(query, features).arg(), in_every_batch(with_features(key, features), query).arg(),
                      in_every_batch(with_features(value, features), query).arg(), attention.key_block},
             .results = {rewriter.declare(result), rewriter.declare(rewriter.type(node.results[1]))},
             .origin = node.origin};
  if (const char* obstacle = obstacle_to_attention(rewriter.graph(), plain_attention(tiled), sizes, context.target)) {
    return decline(obstacle);
  }
  std::optional<SplitFunction> split = split_score_function(attention.function, sizes);
  if (!split || !lower_score_function(split->inside, attention.key_block, sizes)) {
    return decline("its score function applies an op without a pointwise kernel to the score");
  }

  const std::vector<ValueId> names = inline_function(emitter, node, {}, split->outside);
  ir::ArgList operands;
  for (const ValueId input : std::span(split->inside.inputs).subspan(1)) operands.emplace_back(Ref{names[input]});
  tiled.args.emplace_back(std::move(operands));
  tiled.regions.push_back(std::move(split->inside));
  Replacement results = tiled.results;
  rewriter.append(std::move(tiled));
  if (is_padded) results[0] = narrow({emitter, results[0]}, feature_dim, 0, value.size(feature_dim)).arg().value();
  return results;
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  return emit(a.emitter(), "aten.bmm.default", {a.arg(), b.arg()},
              Type::contiguous(a.dtype(), {a.size(0), a.size(1), b.size(2)}));
}

Replacement spell_out(const Emitter& emitter, const ir::Node& node) {
  const ir::FlexAttention attention(node);
  const Tensor query(emitter, attention.query), key(emitter, attention.key), value(emitter, attention.value);
  const Shape all_scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  // A matrix for each head of keys. The queries of the heads that share it count as one sequence.
  const Expr group = query.size(1) == key.size(1) ? Expr(1) : ir::floordiv(query.size(1), key.size(1));
  const Expr queries = group * query.size(2);
  const auto matrices = [&](const Tensor& x, const Expr& rows) {
    return view(contiguous(in_every_batch(x, query)), {query.size(0) * key.size(1), rows, x.size(feature_dim)});
  };

  const Tensor products = multiply(matrices(query, queries), arranged(matrices(key, key.size(2)), {0, 2, 1}));
  const std::vector<ValueId> names = inline_function(emitter, node, view(products, all_scores).arg(),
                                                     std::vector<bool>(attention.function.nodes.size(), true));
  const auto output = [&](ir::ScoreOutput which) {
    return Tensor(emitter, names[attention.function.outputs[which].value()]);
  };
  const auto is_kind = [&](int kind) { return equal(output(ir::kind_output), kind); };
  const Tensor is_seen = is_kind(ir::full_block) | (is_kind(ir::partial_block) & output(ir::allowed_output));
  const Tensor scores = where(is_seen, output(ir::score_output), minus_infinity);

  const Tensor greatest = amax(scores, {3}, Keep::dims);
  const Tensor peak = where(equal(greatest, minus_infinity), 0, greatest);
  const Tensor weights = exp(scores - peak);
  const Tensor total = sum(weights, {3}, Keep::dims);
  const Tensor probabilities = weights / where(equal(total, 0), 1, total);
  const Tensor result = multiply(matrices(probabilities, queries), matrices(value, key.size(2)));
  const auto as_result = [&](const Tensor& x, int index) {
    const Shape sizes = emitter.rewriter.type(node.results[index]).sizes;
    return view(x, sizes).arg().value();
  };
  return {as_result(result, 0), as_result(contiguous(peak + log(total)), 1)};
}

bool replace_each(ir::Graph& graph, const PassContext& context,
                  const std::function<std::optional<Replacement>(const Emitter&, const ir::Node&)>& rule) {
  if (std::ranges::count(graph.nodes, ir::flex_attention_op, &ir::Node::op) == 0) return false;
  const std::vector<std::int64_t> samples = context.program.samples();
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (node.op != ir::flex_attention_op) return std::nullopt;
    return rule({rewriter, Type::contiguous, samples, context.program.symbols}, node);
  });
}

}  // namespace

bool tile_flex_attention(ir::Graph& graph, const PassContext& context) {
  return replace_each(graph, context,
                      [&](const Emitter& emitter, const ir::Node& node) { return tile(emitter, node, context); });
}

bool expand_flex_attention(ir::Graph& graph, const PassContext& context) {
  return replace_each(graph, context, spell_out);
}

}  // namespace fxfarm::passes
