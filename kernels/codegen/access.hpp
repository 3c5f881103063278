// Loads and stores of vectors whose lanes do not lie side by side.
#pragma once

#include "kernels/codegen/builder.hpp"
#include "kernels/codegen/grain.hpp"

namespace fxfarm::kernels::codegen {

/// Lane k is `pointer[k * stride]`. Lanes where `mask` is false are not touched, and load as zero.
Value load_strided(const Value& pointer, const Value& stride, int lanes, const Value& mask);
void store_strided(const Value& pointer, const Value& stride, const Value& value, const Value& mask);

/// Where both are true. Either may be none, which stands for "everywhere".
Value both(const Value& mask, const Value& other);

}  // namespace fxfarm::kernels::codegen
