#include "passes/products/selector.hpp"

#include <utility>

#include "kernels/products/epilogue.hpp"
#include "kernels/products/product_op.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

const char* obstacle_to_product(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  if (node.origin.is_exact()) return "a hint asks for ATen's own bits";
  for (const auto& values : {ir::operands_of(node), node.results}) {
    for (const ir::ValueId value : values) {
      const ir::Type& type = graph.type(value);
      if (type.kind == ir::TypeKind::none) continue;
      if (!type.is_tensor() || type.exotic) return "an operand is no plain tensor";
      if (type.dtype != factor_dtype) return "it is not in float32";
      if (sizes.data_dependent(type)) return "a size depends on data";
    }
  }
  return nullptr;
}

bool Selector::decline(const char* reason) {
  reason_ = reason;
  return false;
}

std::optional<ir::Product> Selector::choose(const Contraction& contraction, const ir::Type& result,
                                            const ir::Arg& second) {
  auto [product, reason] = choose_product(contraction, result, sizes_, target_,
                                          constants_.contains(second.value()) ? std::optional(1) : std::nullopt);
  if (!product) decline(reason);
  return std::move(product);
}

void Selector::define_product(const std::string& name, ir::Product product, std::array<ir::ValueId, 2> operands,
                              ir::ValueId result) {
  if (product.form == ir::ProductForm::packed_columns) {
    ir::ValueId& right = operands.at(product.rights[0].buffer);
    right = prepack(right, product.rights[0]);
  }
  define(std::string(product_op), product_args(operands, name, product), {result});
}

ir::ValueId Selector::prepack(ir::ValueId right, ir::Factor& factor) {
  const auto dense = [](ir::Shape sizes) { return ir::Type::contiguous(sum_dtype, std::move(sizes)); };
  const int width = tiling_for(target_).panel_width();
  const ir::Expr batches = size_of(factor.batch);
  const ir::Expr columns = size_of(factor.outer);
  const ir::Expr depth = size_of(factor.depth);
  const ir::Expr panels = ir::ceil_div(columns, width);
  const ir::Arg contiguous = ir::Tagged{"memory_format", {"contiguous_format"}};

  ir::Shape sizes;
  ir::Shape strides;
  for (const ir::ProductAxis* axis : {&factor.batch, &factor.outer, &factor.depth}) {
    for (const ir::StridedRange& range : *axis) {
      sizes.push_back(range.extent);
      strides.push_back(range.stride);
    }
  }
  ir::Ref matrix = {as_strided(tensor(ir::Ref{right}), sizes, strides).arg().value()};
  if (!ir::is_contiguous(type(matrix))) matrix = add("aten.clone.default", {matrix, contiguous}, dense(sizes));
  matrix = {as_strided(tensor(matrix), {batches, columns, depth}, {columns * depth, depth, 1}).arg().value()};
  if (panels * width != columns) {
    matrix = add("aten.constant_pad_nd.default", {matrix, ir::Shape{0, 0, 0, panels * width - columns}, 0},
                 dense({batches, panels * width, depth}));
  }
  const ir::Shape packed{batches * panels, depth, width};
  const ir::Ref unpacked = {as_strided(tensor(matrix), packed, {depth * width, 1, depth}).arg().value()};
  factor.batch = {{batches, panels * depth * width}};
  factor.outer = {{columns, 1}};
  factor.depth = {{depth, width}};
  return add("aten.clone.default", {unpacked, contiguous}, dense(packed)).id;
}

}  // namespace fxfarm::passes
