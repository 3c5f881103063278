#include "kernels/rewriter.hpp"

#include <utility>

namespace fxfarm::kernels {

void Rewriter::rewrite(const std::function<bool(const ir::Node&)>& replace) {
  for (ir::Node& node : graph_.nodes) {
    origin_ = node.origin;
    if (!replace(node)) append(std::move(node));
  }
  graph_.nodes = std::exchange(nodes_, {});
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
