#include "kernels/rewriter.hpp"

#include <algorithm>
#include <utility>

namespace fxfarm::kernels {

void Rewriter::rewrite(const std::function<bool(const ir::Node&)>& replace) {
  for (ir::Node& node : graph_.nodes) {
    origin_ = node.origin;
    if (!replace(node)) append(std::move(node));
  }
  graph_.nodes = std::exchange(nodes_, {});
}

ir::Shape Rewriter::broadcast_sizes(const ir::ArgList& args) const {
  ir::Shape sizes;
  for (const ir::ValueId operand : ir::values_in(args)) {
    const ir::Shape& own = graph_.type(operand).sizes;
    sizes.resize(own.size(), 1);
    std::ranges::transform(sizes, own, sizes.begin(), [](const auto& a, const auto& b) { return a == 1 ? b : a; });
  }
  return sizes;
}

void Rewriter::define(std::string op, ir::ArgList args, std::vector<ir::ValueId> results) {
  append({.op = std::move(op), .args = std::move(args), .results = std::move(results), .origin = origin_});
}

ir::Ref Rewriter::add(std::string op, ir::ArgList args, ir::Type type) {
  const ir::ValueId result = declare(std::move(type));
  define(std::move(op), std::move(args), {result});
  return {result};
}

}  // namespace fxfarm::kernels
