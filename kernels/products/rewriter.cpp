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
  return !node.origin.is_exact() && std::ranges::all_of(ir::operands_of(node), fits) &&
         std::ranges::all_of(node.results, fits);
}

ir::Ref strided_view(Rewriter& rewriter, const ir::Arg& base, const ir::Shape& sizes, const ir::Shape& strides) {
  ir::Type viewed = rewriter.type(base);
  viewed.sizes = sizes;
  viewed.strides = strides;
  return rewriter.add("aten.as_strided.default", {base, sizes, strides, {}}, std::move(viewed));
}

ir::Ref by_channel(Rewriter& rewriter, ir::Arg vector, int later_dimensions) {
  for (int dim = 1; dim <= later_dimensions; ++dim) {
    ir::Type type = rewriter.type(vector);
    type.sizes.emplace_back(1);
    type.strides.emplace_back(1);
    vector = rewriter.add("aten.unsqueeze.default", {vector, dim}, std::move(type));
  }
  return {vector.value()};
}

std::optional<ir::Product> ProductRewriter::choose(const Contraction& contraction, const ir::Type& result,
                                                   const ir::Arg& second) const {
  return choose_product(contraction, result, sizes(), target_,
                        constants_.contains(second.value()) ? std::optional(1) : std::nullopt);
}

void ProductRewriter::define_product(const std::string& name, ir::Product product, std::array<ir::ValueId, 2> operands,
                                     ir::ValueId result) {
  if (product.form == ir::ProductForm::packed_columns) {
    ir::ValueId& right = operands.at(product.rights[0].buffer);
    right = prepack(right, product.rights[0]);
  }
  define(std::string(product_op), product_args(operands, name, product), {result});
}

ir::ValueId ProductRewriter::prepack(ir::ValueId right, ir::Factor& factor) {
  const auto dense = [](ir::Shape sizes) { return ir::Type::contiguous(ir::DType::float32, std::move(sizes)); };
  const int width = tiling_for(target_).panel_width();
  const ir::Expr batches = size_of(factor.batch);
  const ir::Expr columns = size_of(factor.outer);
  const ir::Expr depth = size_of(factor.depth);
  const ir::Expr panels = ir::ceil_div(columns, width);
  const ir::Arg contiguous = ir::Tagged{"memory_format", {"contiguous_format"}};

  ir::Shape sizes;
  ir::Shape strides;
  for (const ir::ProductAxis* axis : {&factor.batch, &factor.outer, &factor.depth}) {
    for (const ir::Stretch& stretch : *axis) {
      sizes.push_back(stretch.extent);
      strides.push_back(stretch.stride);
    }
  }
  ir::Ref matrix = strided_view(*this, ir::Ref{right}, sizes, strides);
  if (!ir::is_contiguous(type(matrix))) matrix = add("aten.clone.default", {matrix, contiguous}, dense(sizes));
  matrix = strided_view(*this, matrix, {batches, columns, depth}, {columns * depth, depth, 1});
  if (panels * width != columns) {
    matrix = add("aten.constant_pad_nd.default", {matrix, ir::Shape{0, 0, 0, panels * width - columns}, 0},
                 dense({batches, panels * width, depth}));
  }
  const ir::Shape packed{batches * panels, depth, width};
  const ir::Ref unpacked = strided_view(*this, matrix, packed, {depth * width, 1, depth});
  factor.batch = {{batches, panels * depth * width}};
  factor.outer = {{columns, 1}};
  factor.depth = {{depth, width}};
  return add("aten.clone.default", {unpacked, contiguous}, dense(packed)).id;
}

}  // namespace fxfarm::kernels::products
