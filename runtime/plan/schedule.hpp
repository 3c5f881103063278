// What the executor works out once for a plan, so that a call only follows it.
#pragma once

#include <vector>

#include "ir/plan/plan.hpp"
#include "runtime/plan/layout.hpp"

namespace fxfarm::runtime {

struct ValueFacts {
  /// Into `Schedule::fixed_layouts` or `Schedule::symbolic_types`.
  std::int32_t layout = 0;
  bool symbolic = false;
  /// The value that it was made from by `view` steps alone, or itself.
  ir::ValueId holder = 0;
  bool in_arena = false;
  /// The position of the input whose memory it is in, or `constant`.
  std::optional<std::size_t> lender;
  static constexpr std::size_t constant = SIZE_MAX;
};

struct Schedule {
  /// The plan must be valid, and outlive this.
  explicit Schedule(const ir::Plan& plan);

  std::vector<ValueFacts> values;
  std::vector<Layout> fixed_layouts;
  /// Distinct, so that a call evaluates each once.
  std::vector<const ir::Type*> symbolic_types;
  /// For each step, the values whose tensors are dropped after it.
  std::vector<std::vector<ir::ValueId>> drops;
};

}  // namespace fxfarm::runtime
