// The parts of a backward pass.
//
// Eager runs only the steps that the given gradients reach, and shows the gradient of any returned tensor to its hooks.
// So the steps that the same forward results reach form a part, and each part becomes one node of autograd's graph.
// Every gradient that enters a part goes through a junction. A graph without junctions is one part.
#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace fxfarm::ir {

/// ([terms], [sources], part) -> the sum of the terms. It is `ordered`, since it counts even if nothing reads it.
inline constexpr std::string_view junction_op = "fxfarm.junction.default";
/// (operands…) with one region that takes them and gives the results: a part, once it is set apart for fusion.
inline constexpr std::string_view part_op = "fxfarm.part";

/// The numbers only tell parts apart.
using Part = std::int32_t;
inline constexpr Part no_part = -1;
inline constexpr Part several_parts = -2;

/// The part that something belongs to if it belongs to both.
inline Part join(Part a, Part b) { return a == no_part || a == b ? b : b == no_part ? a : several_parts; }

/// The arguments of a junction.
struct Junction {
  /// The source of a tangent.
  static constexpr Part caller = -1;

  Junction() = default;
  explicit Junction(const Node& node);
  ArgList args() const;

  std::vector<ValueId> terms;
  /// For each term, the part that computes it.
  std::vector<Part> sources;
  /// The part that takes the sum.
  Part part = 0;
};

/// For each value, the part of the nearest junctions that it follows from.
std::vector<Part> parts_of_values(const Graph& graph);

}  // namespace fxfarm::ir
