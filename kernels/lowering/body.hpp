// Builds the instructions of one definition. The rules of the ops are written against this.
#pragma once

#include <functional>
#include <optional>

#include "kernels/lowering/cluster.hpp"
#include "kernels/lowering/roles.hpp"

namespace fxfarm::kernels {

/// Each function that adds an instruction returns its number.
class Body {
 public:
  Body(const Roles& roles, const Axes& axes) : roles_(roles), axes_(axes) {}

  const ir::Graph& graph() const { return roles_.graph; }
  const Sizes& sizes() const { return roles_.sizes; }
  ir::DType dtype(int op) const { return definition_.ops[op].instr.dtype; }

  /// The element of a tensor at `point`: loaded, or computed if the tensor is inlined.
  int read(ir::ValueId tensor, Point point);
  /// The same, where `point` belongs to a tensor that this one is broadcast to.
  int read_broadcast(ir::ValueId tensor, const Point& point);
  int number(const ir::Expr& value, ir::DType dtype) { return position(Index(value), dtype); }
  int position(Index index, ir::DType dtype);
  int cast(int op, ir::DType dtype);
  int compute(ir::Prim prim, std::vector<std::int32_t> operands);
  /// `position` is what argmin and argmax yield.
  int reduce(ir::Reducer reducer, int op, Index position = {});

  /// Whether `begin <= index < end`.
  int within(const Index& index, const ir::Expr& begin, const ir::Expr& end, Test test);
  int not_negative(Index index, Test test);
  /// What `emit` yields where `condition` holds, else `otherwise`. What it emits touches no memory elsewhere.
  int choose(int condition, const std::function<int()>& emit, int otherwise);
  /// The integer `op` as an index. The kernel fails unless it is in [0, size).
  Index checked(int op, const ir::Expr& size);
  Division divide(const Index& index, const ir::Expr& divisor);

  /// A split of the axes that would have given simpler indices.
  const std::optional<AxisSplit>& wanted() const { return wanted_; }
  Definition take() { return std::move(definition_); }

 private:
  struct Known {
    ir::ValueId tensor = 0;
    Point point;
    std::optional<std::int32_t> mask;
    int op = 0;
  };

  int add(ir::Instr instr, Index index = {}, Test test = Test::none);
  int evaluate(ir::ValueId tensor, Point point);
  Point point_in_base(ir::ValueId view, const Point& point);

  const Roles& roles_;
  const Axes& axes_;
  Definition definition_;
  std::vector<Known> known_;
  std::optional<std::int32_t> mask_;
  std::optional<AxisSplit> wanted_;
};

/// The nest that computes the result of a node whose role is `defined`.
Cluster lower_definition(const Roles& roles, int node);

}  // namespace fxfarm::kernels
