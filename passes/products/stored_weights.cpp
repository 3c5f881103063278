#include "passes/products/stored_weights.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/lowering/roles.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

namespace {

/// Shorter groups would leave most lanes of a vector empty.
constexpr int least_group = 8;

bool is_cast(const ir::Node* node) { return node != nullptr && node->op == "aten._to_copy.default"; }

/// Whether the dtype holds the difference of any two bytes of one signedness.
bool holds_steps(ir::DType dtype) {
  return ir::has_kernels(dtype) && (ir::is_floating(dtype) || (ir::is_integer(dtype) && !is_byte(dtype)));
}

/// Walks back through tensors that all hold their elements in one order.
class Matcher {
 public:
  explicit Matcher(const Rewriter& rewriter) : rewriter_(rewriter) {}

  /// The node that computes just the elements of a dense `value`, in the order of their memory.
  const ir::Node* maker_of(ir::ValueId value) const {
    const ir::ValueId root = rewriter_.root(value);
    const ir::Type &part = rewriter_.type(value), &whole = rewriter_.type(root);
    const ir::Node* node = rewriter_.producer(root);
    const bool is_whole = ir::is_dense(part) && ir::is_contiguous(whole) && part.dtype == whole.dtype &&
                          !part.is_foreign() && part.numel() == whole.numel();
    return is_whole && node != nullptr && may_fuse(*node) ? node : nullptr;
  }

  /// The contiguous tensor that `arg` has been cast from, by casts that keep small integers.
  std::optional<ir::ValueId> before_casts(const ir::Arg& arg) const {
    if (!arg.is_value()) return std::nullopt;
    const ir::Type& type = rewriter_.type(arg.value());
    if (!type.is_tensor() || type.is_foreign() || !ir::is_contiguous(type)) return std::nullopt;
    const ir::Node* node = maker_of(arg.value());
    return is_cast(node) && holds_steps(type.dtype) ? before_casts(node->args[0]) : arg.value();
  }

  std::optional<ir::ValueId> bytes_of(const ir::Arg& arg) const {
    const auto source = before_casts(arg);
    return source && is_byte(rewriter_.type(*source).dtype) ? source : std::nullopt;
  }

 private:
  const Rewriter& rewriter_;
};

/// `(bytes - zeros) * scales` over `sizes`. The zeros are None, a number, or a tensor that is cast from `zero_bytes`.
struct Formula {
  ir::Shape sizes;
  ir::ValueId bytes = 0;
  ir::ValueId scales = 0;
  ir::Arg zeros;
  std::optional<ir::ValueId> zero_bytes;
};

bool is_a_byte(const ir::Arg& number, ir::DType dtype) {
  return number.is_constant() && number.real() == std::trunc(number.real()) &&
         number.real() >= (dtype == ir::DType::int8 ? INT8_MIN : 0) && ir::holds(dtype, number.real());
}

std::optional<Formula> formula_of(const Rewriter& rewriter, const ir::Node& product, int steps_at) {
  const Matcher matcher(rewriter);
  const ir::Type& type = rewriter.type(product.results[0]);
  const ir::Arg &steps = product.args[steps_at], &scales = product.args[1 - steps_at];
  const auto has_all = [&](const ir::Arg& arg) { return arg.is_value() && rewriter.type(arg).sizes == type.sizes; };
  if (!has_all(steps) || !scales.is_value()) return std::nullopt;
  const ir::Type& table = rewriter.type(scales.value());
  if (!table.is_tensor() || table.is_foreign() || table.dtype != type.dtype) return std::nullopt;
  if (const auto bytes = matcher.bytes_of(steps)) return Formula{type.sizes, *bytes, scales.value()};

  const auto source = matcher.before_casts(steps);
  const ir::Node* difference = source ? matcher.maker_of(*source) : nullptr;
  if (difference == nullptr || !difference->op.starts_with("aten.sub.") || difference->arg("alpha") != ir::Arg(1) ||
      !holds_steps(rewriter.type(*source).dtype) || !has_all(difference->args[0]) ||
      !has_all(ir::Ref{difference->results[0]})) {
    return std::nullopt;
  }
  const ir::Arg& zeros = difference->args[1];
  const auto bytes = matcher.bytes_of(difference->args[0]), zero_bytes = matcher.bytes_of(zeros);
  if (!bytes) return std::nullopt;
  const ir::DType stored = rewriter.type(*bytes).dtype;
  if (zero_bytes ? rewriter.type(*zero_bytes).dtype != stored : !is_a_byte(zeros, stored)) return std::nullopt;
  return Formula{type.sizes, *bytes, scales.value(), zeros, zero_bytes};
}

/// The sizes of the tables: those of the formula, with 1 in as many last dimensions as make a group within the depth.
ir::Shape table_sizes(const Rewriter& rewriter, const Formula& formula, const ir::Expr& depth) {
  ir::Shape sizes = formula.sizes;
  ir::Expr group = 1;
  for (std::size_t back = 1; back <= sizes.size(); ++back) {
    const auto is_broadcast = [&](const ir::Arg& table) {
      const ir::Shape own = table.is_value() ? rewriter.type(table).sizes : ir::Shape();
      return back > own.size() || own[own.size() - back] == 1;
    };
    ir::Expr& size = sizes[sizes.size() - back];
    group = group * size;
    if (!is_broadcast(ir::Ref{formula.scales}) || !is_broadcast(formula.zeros) || ir::mod(depth, group) != 0) break;
    size = 1;
  }
  return sizes;
}

ir::ValueId as_table(const Tensor& values, const ir::Shape& sizes) {
  const Tensor all = expand(values, sizes);
  return (ir::is_contiguous(all.type()) ? all : copy(all, ir::Type::contiguous(all.dtype(), sizes))).arg().value();
}

}  // namespace

Stored before_cast(const Selector& rewriter, ir::ValueId operand) {
  const ir::ValueId root = rewriter.root(operand);
  const ir::Node* cast = rewriter.producer(root);
  if (!is_cast(cast) || !may_fuse(*cast)) return {operand};
  const ir::ValueId source = cast->args[0].value();
  const ir::Type &narrow = rewriter.type(source), &wide = rewriter.type(root), &viewed = rewriter.type(operand);
  const bool is_exact = is_byte(narrow.dtype) || (ir::is_half(narrow.dtype) && wide.dtype == sum_dtype);
  // Anything but an input would have to be stored for the product's sake.
  const bool is_input = rewriter.producer(rewriter.root(source)) == nullptr;
  const bool fits = !narrow.is_foreign() && ir::same_layout(narrow, wide) && viewed.dtype == wide.dtype;
  return is_exact && is_input && fits ? Stored{source, viewed.offset} : Stored{operand};
}

std::optional<Stored> before_dequantisation(Selector& rewriter, ir::ValueId operand, int depth_dim) {
  const Matcher matcher(rewriter);
  const ir::Type matrix = rewriter.type(ir::Ref{operand});
  if (matrix.rank() != 2 || matrix.strides[depth_dim] != 1 || !rewriter.sizes().at_most(1, matrix.numel()))
    return std::nullopt;
  const ir::Node* product = matcher.maker_of(operand);
  if (is_cast(product) && ir::is_contiguous(rewriter.type(product->args[0])))
    product = matcher.maker_of(product->args[0].value());
  if (product == nullptr || product->op != "aten.mul.Tensor") return std::nullopt;
  // The routines round once, to a half type.
  const ir::DType computed = rewriter.type(product->results[0]).dtype;
  const ir::DType rounded = ir::is_half(computed) ? computed : matrix.dtype;
  if (!is_summed_as_float(computed) || (matrix.dtype != rounded && matrix.dtype != sum_dtype)) return std::nullopt;
  std::optional<Formula> formula = formula_of(rewriter, *product, 0);
  if (!formula) formula = formula_of(rewriter, *product, 1);
  if (!formula) return std::nullopt;

  const ir::Shape sizes = table_sizes(rewriter, *formula, matrix.sizes[depth_dim]);
  const std::optional<ir::Expr> group = divide(ir::product(formula->sizes), ir::product(sizes));
  if (!group || rewriter.sizes().estimate(*group) < least_group) return std::nullopt;
  const Tensor scales = rewriter.tensor(ir::Ref{formula->scales});
  ir::Quantisation quantisation{rounded, *group, as_table(scales, sizes)};
  if (formula->zero_bytes) {
    const Tensor zeros = view(rewriter.tensor(ir::Ref{*formula->zero_bytes}), rewriter.type(formula->zeros).sizes);
    quantisation.zeros = as_table(zeros, sizes);
  } else if (!formula->zeros.is_none()) {
    const ir::Type type = ir::Type::contiguous(rewriter.type(formula->bytes).dtype, sizes);
    quantisation.zeros = full(scales.emitter(), type, static_cast<std::int64_t>(formula->zeros.real())).arg().value();
  }
  return Stored{formula->bytes, 0, quantisation};
}

}  // namespace fxfarm::passes
