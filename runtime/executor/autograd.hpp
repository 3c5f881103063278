// The autograd nodes of a compiled graph.
#pragma once

#include <map>

#include "runtime/executor/executable.hpp"

namespace fxfarm::runtime {

/// The nodes of one call: one for each part of the backward pass.
class History {
 public:
  /// Makes the forward results that have a tangent depend on the arguments, and does the writes that autograd sees.
  History(const std::shared_ptr<const Executable>& executable, std::span<const c10::IValue> arguments,
          std::span<const c10::IValue> results, const Symbols& symbols, KeptCall call);
  ~History();

  /// Call it after all writes to arguments, since they may share a version counter with what is saved.
  void save(std::span<const c10::IValue> saved_values) const;
  /// Gives a view that was rebuilt from its base the history of the forward result, if that has a tangent.
  void attach(std::int32_t result, const at::Tensor& view) const;

 private:
  struct Node;

  /// Upstream first.
  std::vector<Node> nodes_;
  /// By forward result: the index of a node, and its slot.
  std::map<std::int32_t, std::pair<std::size_t, std::uint32_t>> views_;
};

/// Throws on a gradient that no plan can take.
void check_tangent(const at::Tensor& tangent);
/// Throws on a tensor whose meaning the results would silently lack: a forward-mode tangent, a subclass, a batch of
/// vmap.
void check_arguments(std::span<const c10::IValue> arguments);

}  // namespace fxfarm::runtime
