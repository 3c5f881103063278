// Moves across the lanes of vectors. Lane counts are powers of two.
#pragma once

#include <functional>

#include "kernels/codegen/value.hpp"

namespace fxfarm::kernels::codegen {

using Combine = std::function<Value(const Value&, const Value&)>;

/// A vector of `lanes`, each of which is the lane of `vector` that `source` names.
Value pick(const Value& vector, int lanes, const std::function<int(int lane)>& source);

/// The lanes of all `pieces`, which have one type, in order.
Value concatenate(Values pieces);

/// Lane k of the result is all lanes of `vectors[k]` combined. There are as many vectors as each has lanes.
Value fold_each(Values vectors, const Combine& combine);

/// Lane k of the result is the sum of all lanes of `sums[k]`. Their number is a power of two, up to their lanes.
Value totals_of(Values sums);

/// Transposes a square: as many rows as each has lanes.
Values transpose(Values rows);

}  // namespace fxfarm::kernels::codegen
