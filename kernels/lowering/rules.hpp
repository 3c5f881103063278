// How each op becomes instructions. A rule accepts a node only if its kernel would do just what eager does.
#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.hpp"
#include "kernels/lowering/index.hpp"

namespace fxfarm::kernels {

class Body;

bool can_lower(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes);

// The rest takes only nodes that can be lowered.

/// The tensors whose elements the node reads, as opposed to those that only lend it a shape.
std::vector<ir::ValueId> data_operands(const ir::Graph& graph, const ir::Node& node);
/// Whether the node reads each element of an operand at most once, however large its result is.
bool reads_once(const ir::Node& node);
/// Whether computing all of the node's result provably reads each element of one of its data operands.
bool reads_all_of(const ir::Graph& graph, const ir::Node& node, ir::ValueId operand, const Sizes& sizes);

/// What a node iterates over: its result, or the input of a reduction.
struct Domain {
  const ir::Type& type;
  std::vector<int> reduced;
  /// By dimension of `type`.
  ir::Shape result_strides;
};
Domain domain_of(const ir::Graph& graph, const ir::Node& node);

/// Emits the node's result at a point of its domain.
int lower(Body& body, const ir::Node& node, const Point& point);

// For the files that hold the rules.

struct Rule {
  bool (*accepts)(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes);
  int (*lower)(Body& body, const ir::Node& node, const Point& point);
};

extern const Rule pointwise_rule;
extern const Rule reduction_rule;
extern const Rule fill_rule;
/// Null if there is none.
const Rule* movement_rule(std::string_view op);

inline const ir::Type& result_of(const ir::Graph& graph, const ir::Node& node) { return graph.type(node.results[0]); }
/// Whether an operand's size is the expected one. Tracing has guarded sizes that agree but are written differently.
bool same_size(const ir::Expr& size, const ir::Expr& expected, const Sizes& sizes);
bool broadcasts_to(const ir::Type& operand, const ir::Shape& shape, const Sizes& sizes);
/// A position that counts from the end if it is negative, as Python's do.
ir::Expr wrapped(const ir::Arg& position, const ir::Expr& size, const Sizes& sizes);
/// Whether it is a number that eager converts to `dtype` with no overflow error.
bool converts(const ir::Arg& number, ir::DType dtype);

}  // namespace fxfarm::kernels
