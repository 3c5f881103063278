// What is done with a product's sums before they leave the cache.
#pragma once

#include <optional>

#include "ir/loops/kernel.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {

enum EpilogueLoop : std::uint8_t { batch_loop, row_loop, column_loop };

ir::Expr size_of(const ir::ProductAxis& axis);

/// Stores the sums in `buffer`, densely. `extents` are those of the three loops.
ir::Nest plain_epilogue(const ir::Shape& extents, std::int32_t buffer, ir::DType dtype);
inline ir::DType sums_of(const ir::Nest& epilogue) { return epilogue.body.at(0).dtype; }
/// The buffer that a plain epilogue fills; none for any other.
std::optional<std::int32_t> plain_result(const ir::Nest& epilogue);

/// The same work with other expressions for the three extents. Accesses in the order of the sums use those too.
ir::Nest with_extents(ir::Nest epilogue, const ir::Shape& extents);
/// Takes the loops of one turn out of the accesses, so that equal places have equal indices.
void drop_single_turns(ir::Nest& epilogue);

/// The first buffer of `sum_dtype` that an epilogue reads or writes in the order of the sums.
std::optional<std::int32_t> buffer_beside_sums(const ir::Nest& epilogue);

/// An epilogue that does the work of `reader`, if that reads what `plain` stores one element after the other, and
/// vectorises along the columns. With `keep`, it stores the sums too.
std::optional<ir::Nest> absorb(const ir::Nest& plain, const ir::Nest& reader, bool keep);

}  // namespace fxfarm::kernels::products
