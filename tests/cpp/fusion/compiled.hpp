// Fuses and plans a graph given as text, and describes the outcome in words that tests can compare.
#pragma once

#include <string>
#include <vector>

#include "kernels/plan/planner.hpp"

namespace fxfarm::test {

using Lines = std::vector<std::string>;

class Compiled {
 public:
  /// `header` holds the program's symbols and convention.
  explicit Compiled(const std::string& graph, const std::string& header = "");

  /// A line for each kernel step, such as "add_sum 8 r16" or "cat 4 | 4", and for each call its op.
  Lines work() const;
  const ir::Plan& plan() const { return planned.artifact.forward; }
  /// The kernel of the kernel step with this number.
  const ir::Kernel& kernel(int number = 0) const;
  /// The indices of its instructions of one kind, as text.
  Lines indices(ir::InstrKind kind, int number = 0) const;
  int count(ir::Prim prim, int number = 0) const;
  std::vector<ir::Step> steps(ir::StepKind kind) const;

  ir::Program fused;
  kernels::Planned planned;
};

/// Declares s0, s1 and so on as sizes of at least 2, with these samples.
std::string symbols(const std::vector<int>& samples);

}  // namespace fxfarm::test
