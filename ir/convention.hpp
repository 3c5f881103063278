// The calling convention: what the runtime does around a pure graph so that it behaves as the user's function.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/type.hpp"

namespace fxfarm::ir {

/// The new value of an input that the function writes to. The runtime copies it back, unless the plan has put it there.
struct Mutation {
  std::int32_t input = 0;
  /// Whether autograd sees the write. If not, it happened under no_grad, or nothing requires a gradient.
  bool differentiable = false;
  /// False for writes that eager hides from the version counter, such as batch norm's statistics.
  bool bumps_version = true;
  FXFARM_FIELDS(Mutation, input, differentiable, bumps_version);
};

/// Two inputs whose memory the graph knows to overlap. The runtime checks on every call that they still lie so, and
/// that no other input overlaps one that is written.
struct Overlap {
  std::int32_t input = 0;
  /// The earliest input of the group.
  std::int32_t first = 0;
  std::int64_t byte_distance = 0;
  FXFARM_FIELDS(Overlap, input, first, byte_distance);
};

/// An output that autograd must see as a view is rebuilt from its base.
FXFARM_ENUM(Alias, none, is_input, view_of_input, view_of_result);

struct Output {
  Alias alias = Alias::none;
  /// The index of an input, or of a forward result.
  std::int32_t base = 0;
  bool requires_grad = false;
  /// A view's layout, with its offset from the first element of its base. With it the graph may give None for the
  /// output. Without it the layout is the type of the graph's output.
  std::optional<Type> layout;
  /// The view was taken under no_grad: it inherits `requires_grad`, but has no history.
  bool untracked = false;
  /// Whether the view is lazily conjugated or negated.
  bool conj = false;
  bool neg = false;
  FXFARM_FIELDS(Output, alias, base, requires_grad, layout, untracked, conj, neg);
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
  std::vector<Overlap> overlaps;
  FXFARM_FIELDS(Convention, needs_autograd, mutations, outputs, hidden_bases, tangents, grad_mode_after, overlaps);

  std::size_t forward_results() const {
    return mutations.size() + outputs.size() + static_cast<std::size_t>(hidden_bases);
  }
};

}  // namespace fxfarm::ir
