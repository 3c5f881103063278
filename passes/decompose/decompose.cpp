// The pass itself: which nodes are decomposed, and how arguments and results are converted.
#include <algorithm>

#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/decompose/call.hpp"

namespace fxfarm::passes {
namespace decompositions {
namespace {

using ir::DType;

bool is_plain(const ir::Type& type) { return !type.is_tensor() || (ir::has_kernels(type.dtype) && !type.is_foreign()); }

bool is_eligible(const Rewriter& rewriter, const ir::Node& node) {
  const auto plain = [&](ir::ValueId value) { return is_plain(rewriter.type(value)); };
  return !node.origin.is_exact() && std::ranges::all_of(node.results, plain) &&
         std::ranges::all_of(ir::operands_of(node), plain);
}

Tensor as_result(const Tensor& value, const ir::Type& type) {
  const Tensor rounded = cast(value, type.dtype);
  const bool reshapes = rounded.rank() != type.rank() && rounded.type().numel() == type.numel();
  return reshapes ? view(rounded, type.sizes) : expand(rounded, type.sizes);
}

const Decomposition* find(std::string_view op) {
  for (const auto* rules : {&arithmetic, &activations, &reductions, &normalisations, &movements}) {
    if (const Decomposition* found = rules->find(op)) return found;
  }
  return nullptr;
}

std::optional<Replacement> apply(const Emitter& emitter, const ir::Node& node) {
  if (ir::kind_of(node) != ir::OpKind::compound || !is_eligible(emitter.rewriter, node)) return std::nullopt;
  const Call call(emitter, node);
  try {
    const Results results = (*find(node.op))(call);
    require(results.size() == node.results.size());
    Replacement values = node.results;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!call.wants(i)) continue;
      require(!results[i].is_number());
      values[i] = as_result(results[i], call.result(i)).arg().value();
    }
    return values;
  } catch (const Declined&) {
    return std::nullopt;
  }
}

}  // namespace

bool Call::has(Operand name) const {
  return !arg(name).is_none() &&
         !(arg(name).is_value() && emitter_.rewriter.type(arg(name).value()).kind == ir::TypeKind::none);
}

ir::Type Call::result(std::size_t i) const {
  require(i < node_.results.size());
  return emitter_.rewriter.type(node_.results[i]);
}

Tensor Call::raw(Operand name) const {
  require(has(name) && (arg(name).is_value() || arg(name).is_number()));
  if (!arg(name).is_value()) return arg(name).expr();
  const ir::Type& type = emitter_.rewriter.type(arg(name).value());
  require(type.numel() != 0);
  return type.is_tensor() ? Tensor(emitter_, arg(name).value()) : Tensor(type.value);
}

Tensor Call::real(Operand name) const {
  Tensor x = raw(name);
  if (x.is_number()) return x;
  require(ir::is_floating(x.dtype()));
  return cast(x, ir::math_type(x.dtype()));
}

Tensor Call::promoted(Operand name) const {
  const DType dtype = result().dtype;
  Tensor x = raw(name);
  if (!x.is_number()) return cast(cast(x, dtype), ir::math_type(dtype));
  require(x.arg().get<ir::Expr>() || ir::holds(dtype, x.arg().real()));
  require(ir::is_floating(dtype) || !x.arg().expr().is_real());
  return x;
}

ir::Expr Call::number(Operand name) const {
  const Tensor x = raw(name);
  require(x.is_number());
  const ir::Expr value = x.arg().expr();
  return value.is_real() ? value : ir::Expr::apply(ir::Fn::to_real, {value});
}

Dims Call::dim(Operand name, const Tensor& x) const {
  require(arg(name).get<std::int64_t>() != nullptr);
  return ir::reduced_dims(arg(name), x.rank());
}

}  // namespace decompositions

bool decompose(ir::Graph& graph, const PassContext& context) {
  const std::vector<std::int64_t> samples = context.program.samples();
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) {
    return decompositions::apply({rewriter, nullptr, samples, context.program.symbols}, node);
  });
}

}  // namespace fxfarm::passes
