// Puts products into a graph.
#pragma once

#include <set>
#include <string>

#include "kernels/products/contraction.hpp"
#include "kernels/rewriter.hpp"

namespace fxfarm::kernels::products {

/// The inputs that `frozen` fixes, and what is computed from them alone.
using Constants = std::set<ir::ValueId>;

/// Whether all tensors of `node` are plain float32 with sizes that are known on entry, and no hint asks for ATen's
/// bits.
bool may_generate(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes);

class ProductRewriter : public Rewriter {
 public:
  ProductRewriter(ir::Graph& graph, const Sizes& sizes, ir::Target target, const Constants& constants)
      : Rewriter(graph, sizes), target_(target), constants_(constants) {}

  ir::Target target() const { return target_; }

  /// A product that has been chosen and is yet to be added. `second` is its second operand.
  std::optional<ir::Product> choose(const Contraction& contraction, const ir::Type& result,
                                    const ir::Arg& second) const;
  void define_product(const std::string& name, ir::Product product, std::array<ir::ValueId, 2> operands,
                      ir::ValueId result);

 private:
  /// Copies `right` into panels, and makes `factor` speak of those.
  ir::ValueId prepack(ir::ValueId right, ir::Factor& factor);

  ir::Target target_;
  const Constants& constants_;
};

/// It starts where `base` does.
ir::Ref strided_view(Rewriter& rewriter, const ir::Arg& base, const ir::Shape& sizes, const ir::Shape& strides);
/// Views a vector so that it broadcasts along as many dimensions after its own.
ir::Ref by_channel(Rewriter& rewriter, ir::Arg vector, int later_dimensions);

}  // namespace fxfarm::kernels::products
