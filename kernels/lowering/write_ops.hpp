// The ops that stand for a write to a part of a tensor, between the fusion stage and the plan.
//
//   %window = fxfarm.window(%old)
//   %piece  = fxfarm.piece(%values)          or an op such as aten.index_put.default(%window, …)
//   %new    = fxfarm.write(%old, %window, %piece)
//
// They are as pure as any others. passes/writes/readers and clustering see to it that nothing reads %old afterwards, so
// that `plan/writes` can compute %piece right in %window, and let %new be the memory of %old.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/program.hpp"

namespace fxfarm::kernels {

/// (tensor) -> the view that its type describes. Kernels take it as an operand, and do not look through it.
inline constexpr std::string_view window_op = "fxfarm.window";
/// (values) -> a copy whose strides may leave gaps.
inline constexpr std::string_view piece_op = "fxfarm.piece";
/// (old, window, piece) -> a copy of the dense `old` that has `piece` in `window`. With (old) alone, just a copy.
inline constexpr std::string_view write_op = "fxfarm.write";

/// Fewer writes stay as they are: the gradients of up to four slices, such as an LSTM's gates, are best summed by one
/// kernel.
inline constexpr int shortest_chain = 5;

/// For an op that copies its first argument and changes the places that indices name, the overload that spares the
/// copy.
std::optional<std::string> in_place_overload(std::string_view op);
/// Whether the node is such an op, or `select_scatter` or its kin.
bool is_scatter(const ir::Node& node);

/// The mutations that a graph of the program may carry out in place. Inputs that overlap must all keep their old
/// contents until the end.
inline std::span<const ir::Mutation> updates_in_place(const ir::Program& program, const ir::Graph& graph) {
  const bool may = &graph == &program.graph && program.convention.overlaps.empty();
  return may ? program.convention.mutations : std::span<const ir::Mutation>();
}

/// Where the writes of a graph stand, for those who reorder it.
class Overwrites {
 public:
  explicit Overwrites(const ir::Graph& graph);

  /// The write that will replace the memory of a value.
  std::optional<int> write_over(ir::ValueId value) const;
  /// The write that a node is, or that it computes the piece of.
  std::optional<int> write_of(int node) const;

 private:
  std::vector<int> by_value_;
  std::vector<int> by_node_;
};

}  // namespace fxfarm::kernels
