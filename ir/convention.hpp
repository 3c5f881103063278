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

/// An input whose place in its storage the graph counts on. Dynamo does not guard on that, so the runtime does.
struct StorageOffset {
  std::int32_t input = 0;
  std::int64_t elements = 0;
  FXFARM_FIELDS(StorageOffset, input, elements);
};

/// An output that autograd must see as a view is rebuilt from its base. `is_output` repeats an earlier output.
FXFARM_ENUM(Alias, none, is_input, view_of_input, view_of_result, is_output);

struct Output {
  Alias alias = Alias::none;
  /// The index of an input, of a forward result, or of an output.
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
  /// A view that is rebuilt from its base may have one too. Without one, its gradient goes to that of the base.
  std::vector<std::int32_t> tangents;
  /// The grad mode that the function leaves behind, if it changes it.
  std::optional<bool> grad_mode_after;
  std::vector<Overlap> overlaps;
  std::vector<StorageOffset> storage_offsets;
  /// For each argument, the part of the backward pass that gives its gradient (see ir/parts.hpp). Empty without parts.
  std::vector<std::int32_t> gradient_parts;
  FXFARM_FIELDS(Convention, needs_autograd, mutations, outputs, hidden_bases, tangents, grad_mode_after, overlaps,
                storage_offsets, gradient_parts);

  std::size_t forward_results() const {
    return mutations.size() + outputs.size() + static_cast<std::size_t>(hidden_bases);
  }
  /// Whether a forward result is an output that the runtime takes from its base.
  bool is_rebuilt(std::size_t result) const {
    const std::size_t output = result - mutations.size();
    return result >= mutations.size() && output < outputs.size() && outputs[output].alias != Alias::none;
  }
};

}  // namespace fxfarm::ir
