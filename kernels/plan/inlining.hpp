// Computes an element where it is read, in place of loading it.
#pragma once

#include <optional>

#include "kernels/lowering/sizes.hpp"

#include "ir/loops/kernel.hpp"

namespace fxfarm::kernels {

/// `reader`, with the work of `writer` in place of its one load of `buffer`. That starts `offset` elements into the
/// tensor that `writer` fills. Both nests are unbound. Gives nothing if `writer` is more than pointwise, or if costly
/// work would be repeated, or the check of an index left out. It is for GPUs, where a division cannot fail.
std::optional<ir::Nest> with_inlined(const ir::Nest& reader, std::int32_t buffer, const ir::Expr& offset,
                                     const ir::Nest& writer, const Sizes& sizes);

}  // namespace fxfarm::kernels
