#include "kernels/products/rewriter.hpp"

#include <algorithm>
#include <utility>

#include "kernels/products/epilogue.hpp"
#include "kernels/products/node.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {

bool may_generate(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  const auto fits = [&](ir::ValueId value) {
    const ir::Type& type = graph.type(value);
    if (type.kind == ir::TypeKind::none) return true;
    return type.is_tensor() && type.dtype == ir::DType::float32 && !type.exotic && !sizes.data_dependent(type);
  };
  return !node.origin.flag("exact").value_or(false) && std::ranges::all_of(ir::operands_of(node), fits) &&
         std::ranges::all_of(node.results, fits);
}

void Rewriter::rewrite(const std::function<bool(const ir::Node&)>& replace) {
  for (ir::Node& node : graph_.nodes) {
    origin_ = node.origin;
    if (!replace(node)) nodes_.push_back(std::move(node));
  }
  graph_.nodes = std::exchange(nodes_, {});
}

void Rewriter::define(std::string op, ir::ArgList args, std::vector<ir::ValueId> results) {
  nodes_.push_back({.op = std::move(op), .args = std::move(args), .results = std::move(results), .origin = origin_});
}

ir::Ref Rewriter::add(std::string op, ir::ArgList args, ir::Type type) {
  const ir::ValueId result = declare(std::move(type));
  const auto constant = [&](ir::ValueId value) { return constants_.contains(value); };
  if (std::ranges::all_of(ir::values_in(args), constant)) constants_.insert(result);
  define(std::move(op), std::move(args), {result});
  return {result};
}

ir::Ref Rewriter::view(const ir::Arg& base, const ir::Shape& sizes, const ir::Shape& strides) {
  ir::Type viewed = type(base);
  viewed.sizes = sizes;
  viewed.strides = strides;
  return add("aten.as_strided.default", {base, sizes, strides, {}}, std::move(viewed));
}

std::optional<ir::Product> Rewriter::choose(const Contraction& contraction, const ir::Type& result,
                                            const ir::Arg& second) const {
  return choose_product(contraction, result, sizes_, target_, is_constant(second) ? std::optional(1) : std::nullopt);
}

void Rewriter::define_product(const std::string& name, ir::Product product, std::array<ir::ValueId, 2> operands,
                              ir::ValueId result) {
  if (product.form == ir::ProductForm::packed_columns) {
    ir::ValueId& right = operands.at(product.rights[0].buffer);
    right = prepack(right, product.rights[0]);
  }
  define(std::string(product_op), product_args(operands, name, product), {result});
}

ir::ValueId Rewriter::prepack(ir::ValueId right, ir::Factor& factor) {
  const auto dense = [](ir::Shape sizes) { return ir::Type::contiguous(ir::DType::float32, std::move(sizes)); };
  const int width = tiling_for(target_).panel_width();
  const ir::Expr columns = size_of(factor.outer);
  const ir::Expr depth = size_of(factor.depth);
  const ir::Expr panels = ir::floordiv(columns + (width - 1), width);
  const ir::Arg contiguous = ir::Tagged{"memory_format", {"contiguous_format"}};

  ir::Shape sizes;
  ir::Shape strides;
  for (const ir::ProductAxis* axis : {&factor.outer, &factor.depth}) {
    for (const ir::Stretch& stretch : *axis) {
      sizes.push_back(stretch.extent);
      strides.push_back(stretch.stride);
    }
  }
  ir::Ref matrix = view(ir::Ref{right}, sizes, strides);
  if (!ir::is_contiguous(type(matrix))) matrix = add("aten.clone.default", {matrix, contiguous}, dense(sizes));
  matrix = view(matrix, {columns, depth}, {depth, 1});
  if (panels * width != columns) {
    matrix = add("aten.constant_pad_nd.default", {matrix, ir::Shape{0, 0, 0, panels * width - columns}, 0},
                 dense({panels * width, depth}));
  }
  const ir::Ref unpacked = view(matrix, {panels, depth, width}, {depth * width, 1, depth});
  factor.outer = {{columns, 1}};
  factor.depth = {{depth, width}};
  return add("aten.clone.default", {unpacked, contiguous}, dense({panels, depth, width})).id;
}

}  // namespace fxfarm::kernels::products
