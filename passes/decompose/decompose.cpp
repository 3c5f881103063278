// The pass itself: which nodes are decomposed, and how arguments and results are converted.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/decompose/call.hpp"

namespace fxfarm::passes {
namespace decompositions {
namespace {

using ir::DType;

/// Eager raises where a Python number overflows the dtype of a fill or a bound.
bool holds(DType dtype, double value) {
  constexpr double max_float16 = 65504;
  constexpr double max_bfloat16 = 0x1.fep127;
  if (ir::is_floating(dtype)) {
    const double largest = dtype == DType::float16    ? max_float16
                           : dtype == DType::bfloat16 ? max_bfloat16
                                                      : std::numeric_limits<float>::max();
    return dtype == DType::float64 || !std::isfinite(value) || std::abs(value) <= largest;
  }
  const double limit = std::ldexp(1, 8 * ir::byte_size(dtype) - 1);
  return dtype == DType::uint8 ? value >= 0 && value < 2 * limit : value >= -limit && value < limit;
}

bool is_plain(const ir::Type& type) { return !type.is_tensor() || (ir::has_kernels(type.dtype) && !type.exotic); }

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

std::optional<Replacement> apply(const Emitter& emitter, const ir::Node& node) {
  const Decomposition* decomposition = find(node.op);
  if (!decomposition || !is_eligible(emitter.rewriter, node)) return std::nullopt;
  const Call call(emitter, node);
  try {
    const Results results = decomposition->emit(call);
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

bool Call::has(std::size_t i) const {
  return !arg(i).is_none() && !(arg(i).is_value() && emitter_.rewriter.type(arg(i).value()).kind == ir::TypeKind::none);
}

ir::Type Call::result(std::size_t i) const {
  require(i < node_.results.size());
  return emitter_.rewriter.type(node_.results[i]);
}

Tensor Call::raw(std::size_t i) const {
  require(has(i) && (arg(i).is_value() || arg(i).is_number()));
  if (!arg(i).is_value()) return arg(i).expr();
  const ir::Type& type = emitter_.rewriter.type(arg(i).value());
  require(type.numel() != 0);
  return type.is_tensor() ? Tensor(emitter_, arg(i).value()) : Tensor(type.value);
}

Tensor Call::real(std::size_t i) const {
  Tensor x = raw(i);
  if (x.is_number()) return x;
  require(ir::is_floating(x.dtype()));
  return cast(x, ir::math_type(x.dtype()));
}

Tensor Call::promoted(std::size_t i) const {
  const DType dtype = result().dtype;
  Tensor x = raw(i);
  if (!x.is_number()) return cast(cast(x, dtype), ir::math_type(dtype));
  require(x.arg().get<ir::Expr>() || holds(dtype, x.arg().real()));
  require(ir::is_floating(dtype) || !x.arg().expr().is_real());
  return x;
}

ir::Expr Call::number(std::size_t i) const {
  const Tensor x = raw(i);
  require(x.is_number());
  const ir::Expr value = x.arg().expr();
  return value.is_real() ? value : ir::Expr::apply(ir::Fn::to_real, {value});
}

Dims Call::dim(std::size_t i, const Tensor& x) const {
  require(arg(i).get<std::int64_t>() != nullptr);
  return ir::reduced_dims(arg(i), x.rank());
}

const Decomposition* find(std::string_view op) {
  static const auto by_op = [] {
    std::unordered_map<std::string_view, const Decomposition*> index;
    for (const auto list : {arithmetic(), activations(), reductions(), normalisations(), movements()}) {
      for (const Decomposition& decomposition : list) index.emplace(decomposition.op, &decomposition);
    }
    return index;
  }();
  const auto found = by_op.find(op);
  return found == by_op.end() ? nullptr : found->second;
}

}  // namespace decompositions

bool decompose(ir::Graph& graph, const PassContext& context) {
  const std::vector<std::int64_t> samples = context.program.samples();
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) {
    return decompositions::apply({rewriter, samples, context.program.symbols}, node);
  });
}

}  // namespace fxfarm::passes
