// Builds a graph's nodes anew, and keeps track of which values are constant.
#pragma once

#include <set>
#include <string>

#include "ir/graph.hpp"
#include "kernels/products/contraction.hpp"

namespace fxfarm::kernels::products {

/// The inputs that `frozen` fixes, and what is computed from them alone.
using Constants = std::set<ir::ValueId>;

/// Whether all tensors of `node` are plain float32 with sizes that are known on entry, and no hint asks for ATen's
/// bits.
bool may_generate(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes);

class Rewriter {
 public:
  Rewriter(ir::Graph& graph, const Sizes& sizes, ir::Target target, Constants& constants)
      : graph_(graph), sizes_(sizes), target_(target), constants_(constants) {}

  /// Replaces each node by what `replace` adds for it. A node for which that returns false stays.
  void rewrite(const std::function<bool(const ir::Node&)>& replace);

  const Sizes& sizes() const { return sizes_; }
  ir::Target target() const { return target_; }
  /// By value, since adding a node moves the graph's types.
  ir::Type type(const ir::Arg& value) const { return graph_.type(value); }
  bool is_constant(const ir::Arg& value) const { return constants_.contains(value.value()); }

  /// A value that a later node defines.
  ir::ValueId declare(ir::Type type) { return graph_.add_value(std::move(type)); }
  void define(std::string op, ir::ArgList args, std::vector<ir::ValueId> results);
  ir::Ref add(std::string op, ir::ArgList args, ir::Type type);
  /// It starts where `base` does.
  ir::Ref view(const ir::Arg& base, const ir::Shape& sizes, const ir::Shape& strides);

  /// A product that has been chosen and is yet to be added.
  std::optional<ir::Product> choose(const Contraction& contraction, const ir::Type& result,
                                    const ir::Arg& second) const;
  void define_product(const std::string& name, ir::Product product, std::array<ir::ValueId, 2> operands,
                      ir::ValueId result);

 private:
  /// Copies `right` into panels, and makes `factor` speak of those.
  ir::ValueId prepack(ir::ValueId right, ir::Factor& factor);

  ir::Graph& graph_;
  const Sizes& sizes_;
  ir::Target target_;
  Constants& constants_;
  std::vector<ir::Node> nodes_;
  ir::Origin origin_;
};

}  // namespace fxfarm::kernels::products
