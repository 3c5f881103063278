// A gradient of higher order, as a question to whoever can trace the graph again.
#pragma once

#include <functional>

#include "runtime/executor/kept_call.hpp"

namespace fxfarm::runtime {

/// A *place* is a tensor that can have a gradient. The arguments come first, then the forward results, and then
/// `tangents`. No gradient passes a forward result, since autograd's graph goes on from there.
struct Replay {
  KeptCall::Arguments arguments;
  /// The CPU's and then a GPU's, as they were before the call, if that may have drawn.
  std::vector<at::Generator> generators;
  /// For each backward pass, the places that it starts from. The first starts from these tensors themselves, and each
  /// later one from the gradients that the pass before it has left there.
  std::vector<std::vector<std::int32_t>> roots;
  /// One for each root.
  std::vector<at::Tensor> tangents;
  /// The places whose gradients in the last pass are asked for.
  std::vector<std::int32_t> wanted;
};

/// Gives a gradient, or an undefined tensor, for each wanted place.
using Replayer = std::function<std::vector<at::Tensor>(const ir::Artifact&, const Replay&)>;

}  // namespace fxfarm::runtime
