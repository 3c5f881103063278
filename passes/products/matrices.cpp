// ATen's products of matrices and vectors.
#include <algorithm>

#include "passes/products/stored_weights.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

namespace {

/// `a @ b`, where `b` may be a vector, and both may have one batch dimension.
Contraction matrix_product(const ir::Type& a, const ir::Type& b) {
  Contraction contraction;
  const int batch = a.rank() - 2;
  if (batch > 0) contraction.kept.push_back({a.sizes[0], {a.strides[0], b.strides[0]}});
  contraction.kept.push_back({a.sizes[batch], {a.strides[batch], std::nullopt}});
  if (b.rank() > 1) contraction.kept.push_back({b.sizes.back(), {std::nullopt, b.strides.back()}});
  contraction.summed.push_back({a.sizes.back(), {a.strides.back(), b.strides[batch]}});
  return contraction;
}

/// A product that has been chosen. It defines the value that it is given.
using Chosen = std::function<void(ir::ValueId sums)>;

Chosen choose(Selector& rewriter, Contraction contraction, const std::array<Stored, 2>& stored, const ir::Type& type) {
  contraction.offsets = {stored[0].offset, stored[1].offset};
  contraction.quantisations = {stored[0].quantisation, stored[1].quantisation};
  const auto product =
      rewriter.choose(contraction, type, ir::Ref{stored[1].value}, rewriter.type(ir::Ref{stored[0].value}).dtype);
  if (!product) return nullptr;
  return [&rewriter, product, stored, name = type.rank() == 3 ? "bmm" : "mm"](ir::ValueId sums) {
    rewriter.define_product(name, *product, {stored[0].value, stored[1].value}, sums);
  };
}

/// Whether each group can be summed in integers. Rounding each element to a half type would rule that out.
bool has_integer_groups(const Stored& rows, const Stored& lines, const ir::Expr& depth) {
  const std::int64_t group = lines.quantisation->group.constant().value_or(0);
  return rows.quantisation->group == depth && rows.quantisation->dtype == sum_dtype &&
         lines.quantisation->dtype == sum_dtype && group >= least_integer_group && most_integer_group % group == 0;
}

/// `a` is quantised row by row, as `rows` says. Its scales are applied to the sums.
Chosen choose_integer_groups(Selector& rewriter, const ir::Arg& a, const Stored& rows, const ir::Type& b,
                             const Stored& lines, const ir::Type& type) {
  const ir::Shape sizes = rewriter.type(a).sizes, by_row{sizes[0], 1};
  const auto table = [&](ir::ValueId value, const ir::Shape& shape) {
    return view(rewriter.tensor(ir::Ref{value}), shape);
  };
  const Tensor steps = rewriter.converted(a, ir::DType::int16, [&] {
    const Tensor bytes = cast(table(rows.value, sizes), ir::DType::int16);
    const auto& zeros = rows.quantisation->zeros;
    return zeros ? bytes - cast(table(*zeros, by_row), ir::DType::int16) : bytes;
  });
  const Chosen product = choose(rewriter, matrix_product(steps.type(), b), {Stored{steps.arg().value()}, lines}, type);
  if (!product) return nullptr;
  return [&rewriter, product, scales = table(rows.quantisation->scales, by_row).arg()](ir::ValueId result) {
    rewriter.round_once(result, [&](ir::ValueId wide) {
      const ir::Ref sums{rewriter.declare(rewriter.type(wide))};
      product(sums.id);
      rewriter.define("aten.mul.Tensor", {sums, scales}, {wide});
    });
  };
}

/// It reads weights as they are stored, where the routines can.
Chosen choose_floats(Selector& rewriter, const ir::Arg& a, const ir::Arg& b, const ir::Type& type) {
  const Contraction contraction = matrix_product(rewriter.type(a), rewriter.type(b));
  const std::array plain{before_cast(rewriter, a.value()), before_cast(rewriter, b.value())};
  const auto first = before_dequantisation(rewriter, a.value(), 1),
             second = before_dequantisation(rewriter, b.value(), 0);
  Chosen chosen;
  if (first && second && has_integer_groups(*first, *second, contraction.summed[0].extent)) {
    chosen = choose_integer_groups(rewriter, a, *first, rewriter.type(b), *second, type);
  } else if (second) {
    chosen = choose(rewriter, contraction, {plain[0], *second}, type);
  } else if (first && rewriter.producer(rewriter.root(first->value)) == nullptr) {
    chosen = choose(rewriter, contraction, {*first, plain[1]}, type);
  }
  rewriter.take_reason();
  if (!chosen && plain[0].value == a.value() && plain[1].value == b.value() && rewriter.loses_to_library(a, b)) {
    rewriter.decline("ATen is quicker for large matrices on Intel's processors");
    return nullptr;
  }
  return chosen ? chosen : choose(rewriter, contraction, plain, type);
}

/// A matrix of bytes whose rows are consecutive, and whose length and pitch are even.
Tensor in_pairs(const Tensor& matrix) {
  const ir::Type& type = matrix.type();
  const auto is_even = [](const ir::Expr& size) { return ir::mod(size, 2) == 0; };
  if (is_even(type.sizes[1]) && type.strides[1] == 1 && (type.sizes[0] == 1 || is_even(type.strides[0]))) return matrix;
  const ir::Expr depth = 2 * ir::ceil_div(type.sizes[1], 2);
  return emit(matrix.emitter(), "aten.constant_pad_nd.default", {matrix.arg(), ir::Shape{0, depth - type.sizes[1]}, 0},
              ir::Type::contiguous(type.dtype, {type.sizes[0], depth}));
}

/// Whether `lines` is a matrix of bytes with a row for each column of `rows @ lines.T`, which has the type `result`.
bool multiplies_bytes(const Tensor& rows, const Tensor& lines, const ir::Type& result) {
  return rows.rank() == 2 && lines.rank() == 2 && is_byte(lines.dtype()) && rows.size(1) == lines.size(1) &&
         result.sizes == ir::Shape{rows.size(0), lines.size(0)};
}

/// What ATen allows of packed int4 weights.
constexpr std::array<std::int64_t, 4> nibble_groups{32, 64, 128, 256};
constexpr int nibble_lanes = 16;
/// Its bfloat16 kernel decodes them in registers, and wins up to so many rows. Its other kernels are scalar.
constexpr int rows_of_atens_nibbles = 6;

constexpr const char* misfit = "its operands do not fit each other";

}  // namespace

bool replace_plain_product(Selector& rewriter, const ir::Node& node) {
  const Chosen product =
      choose_floats(rewriter, node.arg("mat1"), node.arg("mat2"), rewriter.type(ir::Ref{node.results[0]}));
  if (product) product(node.results[0]);
  return product != nullptr;
}

/// The sum is a node of its own, which fuses like any other.
bool replace_product_with_addend(Selector& rewriter, const ir::Node& node) {
  const ir::Arg &beta = node.arg("beta"), &alpha = node.arg("alpha");
  if (beta.get<ir::Expr>() != nullptr || alpha.get<ir::Expr>() != nullptr)
    return rewriter.decline("a factor is symbolic");
  // Whether a NaN in the product counts under a factor of zero depends on the library and the sizes, so ATen decides.
  const auto vanishes = [](const ir::Arg& factor) { return static_cast<float>(factor.real()) == 0; };
  if (vanishes(alpha) || (vanishes(beta) && beta.real() != 0)) return rewriter.decline("a factor is zero");
  const Chosen product =
      choose_floats(rewriter, node.arg("mat1"), node.arg("mat2"), rewriter.type(ir::Ref{node.results[0]}));
  if (!product) return false;
  rewriter.round_once(node.results[0], [&](ir::ValueId result) {
    const ir::Type type = rewriter.type(ir::Ref{result});
    ir::Ref sums{rewriter.declare(type)};
    product(sums.id);
    // With no factor, not even a NaN in the addend counts.
    if (beta.real() == 0) return rewriter.define("aten.mul.Tensor", {sums, alpha}, {result});
    if (alpha.real() != 1) sums = rewriter.add("aten.mul.Tensor", {sums, alpha}, type);
    const Tensor addend = cast(rewriter.tensor(node.arg("self")), sum_dtype);
    rewriter.define("aten.add.Tensor", {sums, (beta.real() == 1 ? addend : addend * beta.real()).arg(), 1}, {result});
  });
  return true;
}

bool replace_integer_product(Selector& rewriter, const ir::Node& node) {
  const ir::Type type = rewriter.type(ir::Ref{node.results[0]});
  const Tensor first = rewriter.tensor(node.arg("self")), second = rewriter.tensor(node.arg("bytes"));
  if (second.rank() != 2 || !is_byte(first.dtype()) || type.dtype != ir::DType::int32) return rewriter.decline(misfit);
  const Tensor lines = arranged(second, {1, 0});
  if (!multiplies_bytes(first, lines, type)) return rewriter.decline(misfit);
  const Tensor a = in_pairs(first), b = arranged(in_pairs(lines), {1, 0});
  const Chosen product =
      choose(rewriter, matrix_product(a.type(), b.type()), {Stored{a.arg().value()}, Stored{b.arg().value()}}, type);
  if (product) product(node.results[0]);
  return product != nullptr;
}

/// `self @ bytes.T * scales`, rounded once.
bool replace_product_with_scales(Selector& rewriter, const ir::Node& node) {
  const ir::Type type = rewriter.type(ir::Ref{node.results[0]});
  const Tensor a = rewriter.tensor(node.arg("self")), lines = rewriter.tensor(node.arg("bytes"));
  const Tensor scales = rewriter.tensor(node.arg("scales"));
  // Eager raises unless both matrices have consecutive rows.
  if (!multiplies_bytes(a, lines, type) || !is_summed_as_float(type.dtype) || a.dtype() != type.dtype ||
      lines.dtype() != ir::DType::int8 || scales.dtype() != type.dtype || scales.sizes() != ir::Shape{lines.size(0)} ||
      a.type().strides[1] != 1 || !ir::is_contiguous(lines.type()) || !ir::is_contiguous(scales.type())) {
    return rewriter.decline(misfit);
  }
  const Tensor b = arranged(lines, {1, 0});
  const Chosen product =
      choose(rewriter, matrix_product(a.type(), b.type()), {Stored{a.arg().value()}, Stored{b.arg().value()}}, type);
  if (!product) return false;
  rewriter.round_once(node.results[0], [&](ir::ValueId result) {
    const ir::Ref sums{rewriter.declare(rewriter.type(result))};
    product(sums.id);
    rewriter.define("aten.mul.Tensor", {sums, cast(scales, sum_dtype).arg()}, {result});
  });
  return true;
}

bool replace_product_of_nibbles(Selector& rewriter, const ir::Node& node) {
  const ir::Type type = rewriter.type(ir::Ref{node.results[0]}), a = rewriter.type(node.arg("self"));
  const ir::Type bytes = rewriter.type(node.arg("bytes")), table = rewriter.type(node.arg("table"));
  const std::int64_t group = node.arg("group").expr().constant().value_or(0);
  if (a.rank() != 2 || type.rank() != 2 || std::ranges::count(nibble_groups, group) == 0)
    return rewriter.decline(misfit);
  const ir::Expr &rows = a.sizes[0], &depth = a.sizes[1], &columns = type.sizes[1];
  const auto is = [](const ir::Type& tensor, ir::DType dtype, const ir::Shape& sizes) {
    return tensor.dtype == dtype && tensor.sizes == sizes && ir::is_contiguous(tensor);
  };
  if (!is_summed_as_float(a.dtype) || !ir::is_contiguous(a) || !is(type, a.dtype, {rows, columns}) ||
      ir::mod(depth, group) != 0 || ir::mod(columns, nibble_lanes) != 0 ||
      !is(bytes, ir::DType::uint8, {columns, ir::floordiv(depth, 2)}) ||
      !is(table, a.dtype, {ir::floordiv(depth, group), columns, 2}) ||
      !rewriter.sizes().at_most(1, rows * columns * depth)) {
    return rewriter.decline(misfit);
  }
  if (a.dtype == ir::DType::bfloat16 && rewriter.sizes().at_most(rows, rows_of_atens_nibbles))
    return rewriter.decline("ATen is quicker for a few rows");
  const ir::ProductAxis one{{1, 1}};
  const ir::Nibbles nibbles{group, node.arg("table").value(), rewriter.nibble_probe()};
  const ir::Product product{
      ir::ProductForm::columns,
      {0, 0, one, {{rows, depth}}, {{depth, 1}}},
      {{.buffer = 1, .batch = one, .outer = {{columns, 1}}, .depth = {{depth, columns}}, .nibbles = nibbles}}};
  rewriter.define_product("mm", product, {node.arg("self").value(), node.arg("bytes").value()}, node.results[0]);
  return true;
}

}  // namespace fxfarm::passes
