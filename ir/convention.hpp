// The calling convention: what the runtime does around a pure graph so that it behaves as the user's function.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/type.hpp"

namespace fxfarm::ir {

/// The new value of an input that the function writes to.
struct Mutation {
  std::int32_t input = 0;
  /// Whether autograd sees the write. If not, it happened under no_grad, or nothing requires a gradient.
  bool differentiable = false;
  /// False for writes that eager hides from the version counter, such as batch norm's statistics.
  bool bumps_version = true;
  FXFARM_FIELDS(Mutation, input, differentiable, bumps_version);
};

/// An output that autograd must see as a view is rebuilt from its base, by the layout in its type.
FXFARM_ENUM(Alias, none, is_input, view_of_input, view_of_result);

struct Output {
  Alias alias = Alias::none;
  /// The index of an input, or of a forward result.
  std::int32_t base = 0;
  bool requires_grad = false;
  FXFARM_FIELDS(Output, alias, base, requires_grad);
};

/// The forward results are: a value for each mutation, the user's outputs, then `hidden_bases` bases of views.
///
/// | Graph    | Inputs                  | Outputs                                         |
/// | joint    | arguments, tangents     | forward results, a gradient or None an argument |
/// | forward  | arguments               | forward results, saved values                   |
/// | backward | saved values, tangents  | a gradient or None an argument                  |
///
/// Without `needs_autograd` there are no tangents, gradients or saved values, and no backward graph. Saved values are
/// tensors; the backward graph starts with all symbols as the forward graph left them.
struct Convention {
  bool needs_autograd = false;
  std::vector<Mutation> mutations;
  std::vector<Output> outputs;
  std::int32_t hidden_bases = 0;
  /// For each tangent, the index of the forward result that it belongs to. Its input type gives its layout.
  std::vector<std::int32_t> tangents;
  /// The grad mode that the function leaves behind, if it changes it.
  std::optional<bool> grad_mode_after;
  FXFARM_FIELDS(Convention, needs_autograd, mutations, outputs, hidden_bases, tangents, grad_mode_after);

  std::size_t forward_results() const {
    return mutations.size() + outputs.size() + static_cast<std::size_t>(hidden_bases);
  }
};

}  // namespace fxfarm::ir
