#include "kernels/products/attention.hpp"

#include <algorithm>

#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

using enum ir::AttentionRole;

constexpr int rank = 4;

/// Both ops end in dropout, causal, mask and scale.
struct Arguments {
  Arguments(const ir::ArgList& args, std::span<const ir::ValueId> results)
      : dropout(args.rbegin()[3]), causal(args.rbegin()[2]), scale(args.back()) {
    const auto add = [&](std::initializer_list<ir::AttentionRole> roles, std::span<const ir::ValueId> values) {
      for (std::size_t i = 0; i < roles.size(); ++i) tensors[std::data(roles)[i]] = values[i];
    };
    const std::vector<ir::ValueId> operands = ir::values_in(args);
    if (results.size() == 2) {
      add({query, key, value}, operands);
      add({result, log_sum}, results);
    } else {
      add({result_gradient, query, key, value, result, log_sum}, operands);
      add({query_gradient, key_gradient, value_gradient}, results);
    }
    if (args.rbegin()[1].is_value()) tensors[mask] = args.rbegin()[1].value();
  }

  const ir::Arg& dropout;
  const ir::Arg& causal;
  const ir::Arg& scale;
  std::map<ir::AttentionRole, ir::ValueId> tensors;
};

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

bool replace_attention(ProductRewriter& rewriter, const ir::Node& node) {
  const Arguments given(node.args, node.results);
  const auto type_of = [&](ir::AttentionRole role) { return rewriter.type(ir::Ref{given.tensors.at(role)}); };
  const ir::Type keys = type_of(key);
  const ir::Type queries = type_of(query);
  const auto exists = [&](const ir::Expr& size) { return rewriter.sizes().at_most(1, size); };
  const auto fits = [&](const auto& tensor) {
    const ir::Type type = type_of(tensor.first);
    return has_rows(tensor.first, type, keys) && std::ranges::all_of(type.sizes, exists);
  };
  const bool takes = is_tuned(rewriter.target()) && keys.rank() == rank && std::ranges::all_of(given.tensors, fits) &&
                     type_of(value).sizes == keys.sizes && keys.sizes[0] == queries.sizes[0] &&
                     (keys.sizes[1] == queries.sizes[1] || ir::mod(queries.sizes[1], keys.sizes[1]) == 0) &&
                     rewriter.sizes().at_most(keys.sizes[3], most_attention_features) &&
                     given.dropout.get<ir::Expr>() == nullptr && given.dropout.real() == 0 &&
                     given.causal.get<bool>() != nullptr;
  if (takes) rewriter.define(std::string(attention_op), node.args, node.results);
  return takes;
}

ir::Attention describe_attention(const ir::ArgList& args, std::span<const ir::ValueId> results,
                                 std::span<const ir::Type> types) {
  using ir::Expr;
  const Arguments given(args, results);
  const ir::Shape& queries = types[given.tensors.at(query)].sizes;
  const ir::Shape& keys = types[given.tensors.at(key)].sizes;
  const Expr scale =
      given.scale.is_none()
          ? Expr::apply(ir::Fn::truediv, {1, Expr::apply(ir::Fn::sqrt, {Expr::apply(ir::Fn::to_real, {keys[3]})})})
          : Expr::apply(ir::Fn::to_real, {given.scale.expr()});
  ir::Attention attention{queries[0], queries[1], keys[1], queries[2], keys[2], keys[3], scale, given.causal.boolean()};
  for (const auto& [role, tensor] : given.tensors) {
    attention.operands.push_back({.role = role, .buffer = tensor, .strides = strides_of(role, types[tensor])});
  }
  return attention;
}

}  // namespace fxfarm::kernels::products
