#include "kernels/frozen/fold.hpp"

#include <algorithm>

namespace fxfarm::kernels::frozen {
namespace {

using products::Constants;

constexpr std::string_view add_op = "aten.add.Tensor";
constexpr std::string_view sub_op = "aten.sub.Tensor";
constexpr std::string_view mul_op = "aten.mul.Tensor";
constexpr std::string_view div_op = "aten.div.Tensor";

enum ConvolutionArgument : std::uint8_t { weight_argument = 1, bias_argument = 2, transposed_argument = 6 };

/// A convolution, and then the nodes to fold into it, each of which has the one before as its first argument.
using Chain = std::vector<const ir::Node*>;

bool scales(const ir::Node* node) { return node->op == mul_op || node->op == div_op; }

bool is_constant(const ir::Arg& arg, const Constants& constants) {
  return arg.is_value() && constants.contains(arg.value());
}

/// Whether `node` combines `value` with one constant for each of its channels.
bool is_by_channel(const ir::Graph& graph, const ir::Node& node, ir::ValueId value, const Constants& constants) {
  const bool shifts = (node.op == add_op || node.op == sub_op) && node.args[2] == ir::Arg(1);
  if (!(shifts || scales(&node)) || node.args[0] != ir::Arg(ir::Ref{value}) || !is_constant(node.args[1], constants))
    return false;
  const ir::Type& type = graph.type(value);
  ir::Shape channels(type.rank() - 1, 1);
  channels[0] = type.sizes[1];
  ir::Shape sizes = graph.type(node.args[1]).sizes;
  if (sizes.size() > channels.size()) channels.insert(channels.begin(), 1);
  return sizes == channels;
}

std::vector<Chain> chains_of(const ir::Graph& graph, const Sizes& sizes, const Constants& constants) {
  const std::vector<std::vector<int>> users = ir::users(graph);
  const std::vector<ir::ValueId> outputs = ir::values_in(graph.outputs);
  const auto may_change = [&](const ir::Node& node) { return products::may_generate(graph, node, sizes); };
  std::vector<Chain> chains;
  for (const ir::Node& node : graph.nodes) {
    if (node.op != "aten.convolution.default" || node.args[transposed_argument].boolean() || !may_change(node))
      continue;
    const ir::Arg& bias = node.args[bias_argument];
    if (!is_constant(node.args[weight_argument], constants) || !(bias.is_none() || is_constant(bias, constants)))
      continue;
    Chain chain{&node};
    for (ir::ValueId value = node.results[0]; users[value].size() == 1 && std::ranges::count(outputs, value) == 0;) {
      const ir::Node& user = graph.nodes[users[value][0]];
      if (!may_change(user) || !is_by_channel(graph, user, value, constants)) break;
      chain.push_back(&user);
      value = user.results[0];
    }
    if (std::ranges::any_of(chain, scales)) chains.push_back(std::move(chain));
  }
  return chains;
}

void add_folded(Rewriter& rewriter, const Chain& chain) {
  ir::ArgList args = chain[0]->args;
  ir::Arg &weight = args[weight_argument], &bias = args[bias_argument];
  const ir::Type filters = ir::Type::contiguous(ir::DType::float32, rewriter.type(weight).sizes);
  const ir::Type vector = ir::Type::contiguous(ir::DType::float32, {filters.sizes[0]});
  for (const ir::Node* node : std::span(chain).subspan(1)) {
    const ir::Type given = rewriter.type(node->args[1]);
    const ir::Ref operand =
        products::strided_view(rewriter, node->args[1], vector.sizes, {given.strides.rbegin()[filters.rank() - 2]});
    if (scales(node)) {
      weight = rewriter.add(node->op, {weight, products::by_channel(rewriter, operand, filters.rank() - 1)}, filters);
      if (!bias.is_none()) bias = rewriter.add(node->op, {bias, operand}, vector);
    } else if (!bias.is_none()) {
      bias = rewriter.add(node->op, {bias, operand, 1}, vector);
    } else {
      bias = node->op == add_op ? operand : rewriter.add("aten.neg.default", {operand}, vector);
    }
  }
  rewriter.define(chain[0]->op, std::move(args), chain.back()->results);
}

}  // namespace

void fold_into_convolutions(ir::Graph& graph, const Sizes& sizes, const Constants& constants) {
  if (constants.empty()) return;
  const std::vector<Chain> chains = chains_of(graph, sizes, constants);
  std::map<const ir::Node*, const Chain*> chain_of;
  for (const Chain& chain : chains) {
    for (const ir::Node* node : chain) chain_of[node] = &chain;
  }
  Rewriter rewriter(graph, sizes);
  // The last node's place is the first where all the constants exist.
  rewriter.rewrite([&](const ir::Node& node) {
    const auto found = chain_of.find(&node);
    if (found != chain_of.end() && found->second->back() == &node) add_folded(rewriter, *found->second);
    return found != chain_of.end();
  });
}

}  // namespace fxfarm::kernels::frozen
