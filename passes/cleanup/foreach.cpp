// On the CPU a `_foreach_` op is a loop over the plain op, so unrolling it changes no result.
#include <algorithm>
#include <map>

#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {
namespace {

constexpr std::string_view prefix = "aten._foreach_";

/// The op that `listed` applies to each tensor, if the op table has it.
const ir::OpInfo* plain_op(std::string_view listed) {
  static const std::map<std::string_view, std::string_view> irregular = {
      {"addcdiv.Scalar", "addcdiv.default"}, {"addcdiv.ScalarList", "addcdiv.default"},
      {"addcmul.Scalar", "addcmul.default"}, {"addcmul.ScalarList", "addcmul.default"},
      {"lerp.List", "lerp.Tensor"},          {"lerp.ScalarList", "lerp.Scalar"},
      {"maximum.List", "maximum.default"},   {"minimum.List", "minimum.default"},
      {"pow.Scalar", "pow.Tensor_Scalar"},   {"pow.ScalarList", "pow.Tensor_Scalar"},
      {"pow.ScalarAndTensor", "pow.Scalar"}};
  listed.remove_prefix(prefix.size());
  const std::string name(listed.substr(0, listed.find('.')));
  if (name == "add" || name == "sub" || name == "mul" || name == "div") return ir::find_op("aten." + name + ".Tensor");
  const auto found = irregular.find(listed);
  return ir::find_op("aten." + std::string(found == irregular.end() ? listed : found->second));
}

std::optional<Replacement> unroll(Rewriter& rewriter, const ir::Node& node) {
  if (!node.op.starts_with(prefix) || node.origin.is_exact()) return std::nullopt;
  const ir::OpInfo* op = plain_op(node.op);
  const auto has_each = [&](const ir::Arg& arg) {
    return arg.get<ir::ArgList>() == nullptr || arg.list().size() == node.results.size();
  };
  if (op == nullptr || !std::ranges::all_of(node.args, has_each)) return std::nullopt;

  // The overloads of add and sub that take numbers have no `alpha`.
  const bool lacks_alpha = (op->prim == ir::Prim::add || op->prim == ir::Prim::sub) && node.args.size() == 2;
  if (node.args.size() + (lacks_alpha ? 1 : 0) != ir::parameters_of(op->name).size()) return std::nullopt;
  Replacement results;
  for (std::size_t k = 0; k < node.results.size(); ++k) {
    ir::ArgList args;
    for (const ir::Arg& arg : node.args) args.push_back(arg.get<ir::ArgList>() != nullptr ? arg.list()[k] : arg);
    if (lacks_alpha) args.emplace_back(1);
    results.push_back(rewriter.emit(std::string(op->name), std::move(args), rewriter.type(node.results[k])));
  }
  return results;
}

}  // namespace

bool unroll_foreach(ir::Graph& graph, const PassContext& /*context*/) { return rewrite(graph, unroll); }

}  // namespace fxfarm::passes
