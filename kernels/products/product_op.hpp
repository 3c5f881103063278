// A product as a node of a graph, between the choice of its form and its lowering.
#pragma once

#include <string_view>

#include "ir/graph.hpp"
#include "ir/loops/product.hpp"

namespace fxfarm::kernels::products {

/// (first, second, name, form, left, right, multiplicand) -> a dense tensor that holds the sums in the order batch,
/// row, column.
inline constexpr std::string_view product_op = "fxfarm.product";

/// `product` has one right factor, and its factors' buffers number `operands`. The tables of a quantised one are
/// values. `name` is for people, such as "mm".
ir::ArgList product_args(const std::array<ir::ValueId, 2>& operands, const std::string& name,
                         const ir::Product& product);
/// All its buffers are values.
ir::Product product_of(const ir::ArgList& args);
inline const std::string& product_name(const ir::Node& node) { return node.args.at(2).text(); }

}  // namespace fxfarm::kernels::products
