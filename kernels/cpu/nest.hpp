// Emits the parallel loops of a nest, and shares them out among threads.
#pragma once

#include "kernels/codegen/builder.hpp"
#include "kernels/cpu/schedule.hpp"

namespace fxfarm::kernels::codegen {

/// `buffers` are pointers. Results never depend on the number of threads, since each is made by one of them.
void emit_nest(Builder& b, const Dataflow& flow, const Schedule& schedule, const Values& buffers, bool parallel);

/// Into how many pieces the parallel loops of a nest with reductions can be cut, if that is known.
std::optional<double> independent_pieces(const Dataflow& flow, const Schedule& schedule);

}  // namespace fxfarm::kernels::codegen
