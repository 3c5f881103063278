// The rules of pointwise ops, reductions and fills.
#include <algorithm>
#include <cmath>

#include "ir/ops.hpp"
#include "kernels/lowering/body.hpp"
#include "kernels/lowering/rules.hpp"

namespace fxfarm::kernels {
namespace {

Prim prim_of(const Node& node) {
  const Prim prim = *ir::find_op(node.op)->prim;
  if (prim != Prim::div || !node.takes("rounding_mode") || node.arg("rounding_mode").is_none()) return prim;
  return node.arg("rounding_mode").text() == "floor" ? Prim::floor_div : Prim::trunc_div;
}

/// The arguments that the primitive takes.
std::span<const Arg> prim_arguments(const Node& node, Prim prim) {
  const std::span<const Arg> args = node.args;
  if (node.op == "aten.copy.default") return args.subspan(1, 1);
  return args.first(prim == Prim::select ? 3 : prim < Prim::add ? 1 : 2);
}

/// The type that the operands are converted to.
DType common_dtype(const Graph& graph, const Node& node, Prim prim) {
  return is_comparison(prim) ? ir::result_type(graph, prim_arguments(node, prim)) : result_of(graph, node).dtype;
}

const Arg* alpha_of(const Node& node, Prim prim) {
  return (prim == Prim::add || prim == Prim::sub) && node.arg("alpha") != Arg(1) ? &node.arg("alpha") : nullptr;
}

/// Eager multiplies and divides a half type by a single number in float32, without rounding that number first.
bool keeps_precise_scalar(const Graph& graph, const Node& node, Prim prim) {
  if (prim < Prim::mul || prim > Prim::trunc_div || !ir::is_half(result_of(graph, node).dtype)) return false;
  if (!node.arg("other").is_value()) return true;
  const ir::Type& type = graph.type(node.arg("other"));
  return std::ranges::all_of(type.sizes, [](const Expr& size) { return size == 1; });
}

bool is_defined_on(Prim prim, DType dtype) {
  using enum Prim;
  const bool is_bool = dtype == DType::bool_;
  if ((prim >= sqrt && prim <= cos) || prim == div) return ir::is_floating(dtype);
  if (prim == not_ || (prim >= and_ && prim <= xor_)) return !ir::is_floating(dtype);
  if (prim == shift_left || prim == shift_right) return ir::is_integer(dtype);
  return !is_bool || prim == cast || prim == sign || prim == add || prim == mul || prim >= minimum;
}

/// Integers are compared with a Python float in the default dtype, which the graph does not record. Every dtype gives
/// the same answers for a small number that not even bfloat16 rounds to an integer.
bool needs_default_dtype(const Graph& graph, std::span<const Arg> operands) {
  constexpr double exact_integers = 256;
  constexpr double least_float16 = 0x1p-24;
  const auto is_real_tensor = [&](const Arg& arg) { return arg.is_value() && ir::is_floating(graph.type(arg).dtype); };
  return std::ranges::none_of(operands, is_real_tensor) && std::ranges::any_of(operands, [&](const Arg& arg) {
           if (const auto* expr = arg.get<Expr>()) return expr->is_real();
           const auto* real = arg.get<double>();
           if (!real || !std::isfinite(*real)) return false;
           const double size = std::abs(*real);
           const double gap = std::abs(size - std::round(size));
           return size >= exact_integers || (gap != 0 && gap <= std::max(size / exact_integers, least_float16));
         });
}

bool accepts_alpha(const Arg& alpha, DType dtype) {
  if (dtype == DType::bool_ || alpha.get<bool>() || !converts(alpha, dtype)) return false;
  return ir::is_floating(dtype) || !alpha.expr().is_real();
}

/// For a half type, eager rounds the product with `alpha` in its scalar loop, and not in its vector loop. A kernel does
/// as the latter, which leaves nothing over in whole rows and next to nothing in a large tensor.
bool suits_vector_loop(const ir::Type& result, const Sizes& sizes) {
  constexpr std::int64_t widest_step = 64;
  constexpr std::int64_t large = 1 << 15;
  const bool whole_rows = result.rank() > 0 && ir::mod(result.sizes.back(), widest_step) == 0;
  return whole_rows || sizes.elements(result) >= large;
}

bool accepts_pointwise(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Prim prim = prim_of(node);
  const auto operands = prim_arguments(node, prim);
  const auto fits = [&](const Arg& arg) {
    return arg.is_number() || (arg.is_value() && broadcasts_to(graph.type(arg), result_of(graph, node).sizes, sizes));
  };
  if (!std::ranges::all_of(operands, fits)) return false;
  const DType dtype = common_dtype(graph, node, prim);
  if (const Arg* alpha = alpha_of(node, prim)) {
    if (!accepts_alpha(*alpha, dtype)) return false;
    if (ir::is_half(dtype) && !suits_vector_loop(result_of(graph, node), sizes)) return false;
  }
  if (is_comparison(prim) && needs_default_dtype(graph, operands)) return false;
  // Eager rounds each step of this to the half type.
  if (prim == Prim::floor_div && ir::is_half(dtype) && !keeps_precise_scalar(graph, node, prim)) return false;
  return is_defined_on(prim, dtype);
}

int lower_pointwise(Body& body, const Node& node, const Point& point) {
  const Prim prim = prim_of(node);
  const DType dtype = common_dtype(body.graph(), node, prim);
  const DType precise = ir::math_type(dtype);
  const auto args = prim_arguments(node, prim);
  const auto operand = [&](const Arg& arg, DType as) {
    return arg.is_value() ? body.cast(body.read_broadcast(arg.value(), point), as) : body.number(arg.expr(), as);
  };

  const int first = operand(args[0], prim == Prim::select ? DType::bool_ : dtype);
  const bool rounds_integer = prim >= Prim::floor && prim <= Prim::round && !ir::is_floating(dtype);
  if (prim == Prim::cast || rounds_integer) return first;
  if (args.size() == 1) return body.compute(prim, {first});
  if (keeps_precise_scalar(body.graph(), node, prim)) {
    return body.cast(body.compute(prim, {body.cast(first, precise), operand(args[1], precise)}), dtype);
  }

  const int second = operand(args[1], dtype);
  if (prim == Prim::select) return body.compute(prim, {first, second, operand(args[2], dtype)});
  if (const Arg* alpha = alpha_of(node, prim)) {
    const int scaled =
        body.compute(Prim::mul, {body.cast(second, precise), body.cast(operand(*alpha, dtype), precise)});
    return body.cast(body.compute(prim, {body.cast(first, precise), scaled}), dtype);
  }
  if (prim == Prim::trunc_div && ir::is_half(dtype)) {
    return body.compute(Prim::trunc, {body.compute(Prim::div, {first, second})});
  }
  return body.compute(prim, {first, second});
}

bool is_logical(const Node& node) { return node.op == "aten.any.dims" || node.op == "aten.all.dims"; }

std::vector<int> reduced_by(const Node& node, int rank) {
  const Arg dims = node.takes("dim") ? node.arg("dim") : Arg();
  return is_logical(node) && dims == Arg(ir::ArgList()) ? std::vector<int>() : ir::reduced_dims(dims, rank);
}

bool accepts_reduction(const Graph& graph, const Node& node, const Sizes& sizes) {
  const Reducer reducer = *ir::find_op(node.op)->reducer;
  const ir::Type& input = graph.type(node.arg("self"));
  if (yields_position(reducer) && input.dtype == DType::bool_) return false;
  if (reducer == Reducer::sum || reducer == Reducer::prod || is_logical(node)) return true;
  // The extreme of no elements is an error.
  return std::ranges::all_of(reduced_by(node, input.rank()), [&](int dim) {
    return !sizes.data_dependent(input.sizes[dim]) || sizes.at_most(1, input.sizes[dim]);
  });
}

int lower_reduction(Body& body, const Node& node, const Point& point) {
  Reducer reducer = *ir::find_op(node.op)->reducer;
  const ir::Type& input = body.graph().type(node.arg("self"));
  const DType result = result_of(body.graph(), node).dtype;
  const int element = body.read(node.arg("self").value(), point);
  if (yields_position(reducer)) {
    Index position;
    for (const int dim : reduced_by(node, input.rank())) position = position * input.sizes[dim] + point[dim];
    return body.reduce(reducer, body.cast(element, ir::math_type(input.dtype)), position);
  }
  const DType dtype = is_logical(node) ? DType::bool_ : result;
  if (dtype == DType::bool_ && reducer == Reducer::sum) reducer = Reducer::max;
  if (dtype == DType::bool_ && reducer == Reducer::prod) reducer = Reducer::min;
  return body.cast(body.reduce(reducer, body.cast(body.cast(element, dtype), ir::info(dtype).accumulator)), result);
}

bool is_range(const Node& node) { return node.op.starts_with("aten.arange."); }
Arg range_start(const Node& node) { return node.takes("start") ? node.arg("start") : Arg(0); }
Arg range_step(const Node& node) { return node.takes("step") ? node.arg("step") : Arg(1); }

bool accepts_fill(const Graph& graph, const Node& node, const Sizes& /*sizes*/) {
  const DType dtype = result_of(graph, node).dtype;
  if (!is_range(node)) return converts(fill_value(node), dtype);
  const auto fits = [&](const Arg& arg) {
    return arg.is_number() && (ir::is_floating(dtype) || !arg.expr().is_real());
  };
  return dtype != DType::bool_ && !ir::is_half(dtype) && fits(range_start(node)) && fits(range_step(node));
}

int lower_fill(Body& body, const Node& node, const Point& point) {
  const DType dtype = result_of(body.graph(), node).dtype;
  if (!is_range(node)) return body.number(fill_value(node).expr(), dtype);
  const Expr start = range_start(node).expr();
  const Expr step = range_step(node).expr();
  if (!start.is_real() && !step.is_real()) return body.position(point[0] * step + start, dtype);
  const int steps =
      body.compute(Prim::mul, {body.position(point[0], DType::float64), body.number(step, DType::float64)});
  return body.cast(body.compute(Prim::add, {body.number(start, DType::float64), steps}), dtype);
}

}  // namespace

const Rule pointwise_rule{accepts_pointwise, lower_pointwise};
const Rule reduction_rule{accepts_reduction, lower_reduction};
const Rule fill_rule{accepts_fill, lower_fill};

Domain domain_of(const Graph& graph, const Node& node) {
  const ir::Type& result = result_of(graph, node);
  if (ir::kind_of(node) != ir::OpKind::reduction) return {.type = result, .result_strides = result.strides};
  const ir::Type& input = graph.type(node.arg("self"));
  Domain domain{.type = input, .reduced = reduced_by(node, input.rank()), .result_strides = result.strides};
  ir::Shape& strides = domain.result_strides;
  for (const int dim : domain.reduced) {
    if (result.rank() < input.rank()) strides.emplace(strides.begin() + dim);
    strides[dim] = 0;
  }
  return domain;
}

}  // namespace fxfarm::kernels
