#include "kernels/products/attention.hpp"

#include <algorithm>

#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

using enum ir::AttentionRole;

constexpr int rank = 4;

std::map<ir::AttentionRole, ir::ValueId> tensors_of(const ir::Node& node) {
  static const std::map<std::string_view, ir::AttentionRole> operands = {
      {"query", query},          {"key", key},    {"value", value},      {"attn_mask", mask},
      {"grad", result_gradient}, {"out", result}, {"logsumexp", log_sum}};
  std::map<ir::AttentionRole, ir::ValueId> tensors;
  for (const auto& [name, role] : operands) {
    if (node.takes(name) && node.arg(name).is_value()) tensors[role] = node.arg(name).value();
  }
  const auto results =
      node.takes("grad") ? std::vector{query_gradient, key_gradient, value_gradient} : std::vector{result, log_sum};
  for (std::size_t i = 0; i < node.results.size(); ++i) tensors[results.at(i)] = node.results[i];
  return tensors;
}

/// A mask may lack leading dimensions, and the logarithms lack the last.
ir::Shape strides_of(ir::AttentionRole role, const ir::Type& type) {
  ir::Shape strides(role == mask ? rank - type.rank() : 0, 0);
  for (int dim = 0; dim < type.rank(); ++dim) strides.push_back(type.sizes[dim] == 1 ? 0 : type.strides[dim]);
  strides.resize(rank, 1);
  return strides;
}

bool has_rows(ir::AttentionRole role, const ir::Type& type, const ir::Type& keys) {
  if (role == log_sum) return type.rank() == rank - 1;
  if (type.rank() != rank && (role != mask || type.rank() != 2)) return false;
  const ir::Expr& length = keys.sizes[role == mask ? 2 : 3];
  return type.sizes.back() == length && (length == 1 || type.strides.back() == 1);
}

}  // namespace

ir::Node plain_attention(const ir::Node& flex) {
  return {.op = std::string(attention_op),
          .args = {flex.args[0], flex.args[1], flex.args[2], 0.0, false, {}, 1.0},
          .results = flex.results,
          .origin = flex.origin};
}

const char* obstacle_to_attention(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes, ir::Target target) {
  const ir::Type &keys = graph.type(node.arg("key")), &queries = graph.type(node.arg("query"));
  const auto exists = [&](const ir::Expr& size) { return sizes.at_most(1, size); };
  const auto fits = [&](const auto& tensor) {
    const ir::Type& type = graph.type(tensor.second);
    return has_rows(tensor.first, type, keys) && std::ranges::all_of(type.sizes, exists);
  };
  if (!ir::info(target).large_products) return "ATen's attention is quicker on this target";
  if (keys.rank() != rank || !std::ranges::all_of(tensors_of(node), fits))
    return "a tensor's features are not consecutive, or it may be empty";
  // The keys and values of a growing cache have a symbol each. Without a mask, whose length eager checks, the
  // forward pass takes the lesser.
  ir::Shape values = graph.type(node.arg("value")).sizes;
  if (!node.takes("grad") && node.arg("attn_mask").is_none() && !values[2].is_constant()) values[2] = keys.sizes[2];
  if (values != keys.sizes || keys.sizes[0] != queries.sizes[0] ||
      (keys.sizes[1] != queries.sizes[1] && ir::mod(queries.sizes[1], keys.sizes[1]) != 0)) {
    return "the sizes of its queries, keys and values differ";
  }
  if (!sizes.at_most(keys.sizes[3], most_attention_features)) return "a head has too many features";
  return node.arg("dropout_p").is_constant() && node.arg("dropout_p").real() == 0 ? nullptr : "it has dropout";
}

ir::Attention describe_attention(const ir::Node& node, std::span<const ir::Type> types) {
  using ir::Expr;
  const auto tensors = tensors_of(node);
  const ir::Shape& queries = types[tensors.at(query)].sizes;
  const ir::Shape& keys = types[tensors.at(key)].sizes;
  const Expr scale =
      node.arg("scale").is_none()
          ? Expr::apply(ir::Fn::truediv, {1, Expr::apply(ir::Fn::sqrt, {Expr::apply(ir::Fn::to_real, {keys[3]})})})
          : Expr::apply(ir::Fn::to_real, {node.arg("scale").expr()});
  ir::Attention attention{queries[0],
                          queries[1],
                          keys[1],
                          queries[2],
                          ir::min(keys[2], types[tensors.at(value)].sizes[2]),
                          keys[3],
                          scale,
                          node.arg("is_causal").boolean()};
  for (const auto& [role, tensor] : tensors) {
    attention.operands.push_back({.role = role, .buffer = tensor, .strides = strides_of(role, types[tensor])});
  }
  return attention;
}

}  // namespace fxfarm::kernels::products
