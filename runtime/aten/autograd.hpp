// The autograd node of a compiled graph.
#pragma once

#include "runtime/aten/executable.hpp"

namespace fxfarm::runtime {

/// Makes the forward results that have a tangent depend on the arguments, through a node that runs the backward plan.
/// `results` are the forward plan's outputs; the node takes the saved values from its end.
void record_history(std::shared_ptr<const Executable> executable, std::span<const c10::IValue> arguments,
                    Values& results, const Symbols& symbols);

/// Throws on a tensor whose meaning the results would silently lack: a forward-mode tangent, a subclass, a batch of
/// vmap.
void check_arguments(std::span<const c10::IValue> arguments);

}  // namespace fxfarm::runtime
