// Rewrites a nest with few results and long reductions as several nests that threads can share.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/schedule.hpp"

namespace fxfarm::kernels::codegen {

struct Split {
  /// The original buffers, then temporary ones.
  std::vector<ir::KernelBuffer> buffers;
  /// They run in order.
  std::vector<ir::Nest> nests;
};

/// One reduction loop is cut into chunks. For each sweep, one nest reduces each chunk and another merges the chunks.
/// The chunks follow from the sizes alone, so the result is the same for any number of threads.
/// Gives nothing for a nest that is better left whole.
std::optional<Split> split_reductions(const Dataflow& flow, const Schedule& schedule);

/// Whether a nest of a `Split` only combines the results of the chunks.
bool merges_chunks(const ir::Nest& nest);

}  // namespace fxfarm::kernels::codegen
