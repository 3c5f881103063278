// The text form of a program, which docs/internals/ir.md describes. Parsing what was printed gives an equal program.
#pragma once

#include <string>
#include <string_view>

#include "ir/program.hpp"

namespace fxfarm::ir {

std::string to_text(const Program& program);
std::string to_text(const Graph& graph);
/// A mistake is an `invalid` error that starts with "file:line:column". Neither function verifies.
Program parse_program(std::string_view text, std::string_view file = "<text>");
/// Parts of a program, for the tests of passes and plug-ins. The first is one `graph(…) { … }` with no header.
Graph parse_graph(std::string_view text);
Expr parse_expr(std::string_view text);

}  // namespace fxfarm::ir
