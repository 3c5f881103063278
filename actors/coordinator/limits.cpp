#include "actors/coordinator/limits.hpp"

#include <fmt/format.h>

#include "ir/error.hpp"
#include "ir/verify.hpp"

namespace fxfarm::actors {
namespace {

struct Size {
  std::int64_t nodes = 0;
  std::int64_t nesting = 0;
  std::int64_t constant_bytes = 0;
};

void measure(const ir::Graph& graph, std::int64_t depth, Size& size) {
  const auto count_constants = [&](const ir::Arg& atom) {
    if (const auto* bytes = atom.get<ir::Bytes>()) size.constant_bytes += std::ssize(bytes->data);
  };
  size.nodes += std::ssize(graph.nodes);
  size.nesting = std::max(size.nesting, depth);
  for (const ir::Node& node : graph.nodes) {
    for (const ir::Arg& arg : node.args) ir::each_atom(arg, count_constants);
    for (const ir::Keyword& keyword : node.keywords) ir::each_atom(keyword.value, count_constants);
    for (const ir::Graph& region : node.regions) measure(region, depth + 1, size);
  }
}

void check(std::int64_t found, std::int64_t limit, std::string_view what, std::string_view flag) {
  if (found <= limit) return;
  throw ir::Error(ir::ErrorKind::limit,
                  fmt::format("the graph has {} {}, and the farm's limit is {} ({})", found, what, limit, flag));
}

}  // namespace

void admit(const ir::Program& program, const Limits& limits) {
  Size size;
  measure(program.graph, 0, size);
  if (program.backward) measure(*program.backward, 0, size);
  check(size.nodes, limits.nodes, "nodes", "--max-nodes");
  check(size.nesting, limits.nesting, "levels of nested regions", "--max-nesting");
  check(size.constant_bytes, limits.constant_mib << 20, "bytes of constants", "--max-constant-mib");
  ir::verify(program);
}

}  // namespace fxfarm::actors
