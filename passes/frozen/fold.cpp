#include "passes/built_in.hpp"
#include "passes/products/selector.hpp"

#include <algorithm>

namespace fxfarm::passes {

using namespace kernels;

namespace {

constexpr std::string_view add_op = "aten.add.Tensor";
constexpr std::string_view sub_op = "aten.sub.Tensor";
constexpr std::string_view mul_op = "aten.mul.Tensor";
constexpr std::string_view div_op = "aten.div.Tensor";

/// A convolution, and then the nodes to fold into it, each of which has the one before as its first argument.
using Chain = std::vector<const ir::Node*>;

bool scales(const ir::Node* node) { return node->op == mul_op || node->op == div_op; }

bool is_constant(const ir::Arg& arg, const Constants& constants) {
  return arg.is_value() && constants.contains(arg.value());
}

/// Whether `node` combines `value` with one constant for each of its channels.
bool is_by_channel(const ir::Graph& graph, const ir::Node& node, ir::ValueId value, const Constants& constants) {
  const bool shifts = (node.op == add_op || node.op == sub_op) && node.arg("alpha") == ir::Arg(1);
  if (!(shifts || scales(&node)) || node.arg("self") != ir::Arg(ir::Ref{value}) ||
      !is_constant(node.arg("other"), constants))
    return false;
  const ir::Type& type = graph.type(value);
  ir::Shape channels(type.rank() - 1, 1);
  channels[0] = type.sizes[1];
  ir::Shape sizes = graph.type(node.arg("other")).sizes;
  if (sizes.size() > channels.size()) channels.insert(channels.begin(), 1);
  return sizes == channels;
}

std::vector<Chain> chains_of(const ir::Graph& graph, const Sizes& sizes, const Constants& constants) {
  const std::vector<std::vector<int>> users = ir::users(graph);
  const std::vector<ir::ValueId> outputs = ir::values_in(graph.outputs);
  const auto may_change = [&](const ir::Node& node) {
    return !node.results.empty() && is_plain_float32(graph, node, sizes);
  };
  std::vector<Chain> chains;
  for (const ir::Node& node : graph.nodes) {
    if (node.op != "aten.convolution.default" || node.arg("transposed").boolean() || !may_change(node)) continue;
    const ir::Arg& bias = node.arg("bias");
    if (!is_constant(node.arg("weight"), constants) || !(bias.is_none() || is_constant(bias, constants))) continue;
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
  ir::Node folded = *chain[0];
  const Emitter emitter{rewriter, ir::Type::contiguous};
  Tensor weight(emitter, folded.arg("weight"));
  std::optional<Tensor> bias;
  if (!folded.arg("bias").is_none()) bias.emplace(emitter, folded.arg("bias"));
  const int rank = weight.rank();
  for (const ir::Node* node : std::span(chain).subspan(1)) {
    const Tensor given(emitter, node->arg("other"));
    const Tensor operand = as_strided(given, {weight.size(0)}, {given.type().strides.rbegin()[rank - 2]});
    if (scales(node)) {
      weight = binary(node->op.c_str(), weight, by_channel(operand, rank - 1));
      if (bias) bias = binary(node->op.c_str(), *bias, operand);
    } else if (node->op == add_op) {
      bias = bias ? *bias + operand : operand;
    } else {
      bias = bias ? *bias - operand : -operand;
    }
  }
  folded.arg("weight") = weight.arg();
  if (bias) folded.arg("bias") = bias->arg();
  rewriter.define(folded.op, std::move(folded.args), chain.back()->results);
}

}  // namespace

bool fold_into_convolutions(ir::Graph& graph, const PassContext& context) {
  const Constants constants = constants_of(graph, context);
  if (constants.empty()) return false;
  const Sizes sizes(context.program.symbols);
  const std::vector<Chain> chains = chains_of(graph, sizes, constants);
  std::map<const ir::Node*, const Chain*> chain_of;
  for (const Chain& chain : chains) {
    for (const ir::Node* node : chain) chain_of[node] = &chain;
  }
  Rewriter rewriter(graph);
  // The last node's place is the first where all the constants exist.
  return rewriter.redefine([&](const ir::Node& node) {
    const auto found = chain_of.find(&node);
    if (found != chain_of.end() && found->second->back() == &node) add_folded(rewriter, *found->second);
    return found != chain_of.end();
  });
}

}  // namespace fxfarm::passes
