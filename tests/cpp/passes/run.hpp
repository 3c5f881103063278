// Runs passes text in, text out.
#pragma once

#include <algorithm>
#include <catch2/catch.hpp>
#include <string>

#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "passes/pipeline/run.hpp"

namespace fxfarm::testing {

inline ir::Program after(const std::vector<std::string>& names, const std::string& text) {
  ir::Program program = ir::parse_program("fxfarm.ir 1 joint\n" + text);
  ir::verify(program);
  passes::run_named(names, program, passes::Registry(), {});
  return program;
}

inline void check_rewrites(const std::vector<std::string>& names, const std::string& text,
                           const std::string& expected) {
  CHECK(ir::to_text(after(names, text)) == ir::to_text(after({}, expected)));
}

inline void check_leaves(const std::string& name, const std::string& text) { check_rewrites({name}, text, text); }

inline auto count_of(const ir::Graph& graph, const std::string& op) {
  return std::ranges::count(graph.nodes, op, &ir::Node::op);
}

}  // namespace fxfarm::testing
