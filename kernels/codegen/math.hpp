// Elementary functions on float32 and float64, inline and without branches on their usual paths.
//
// Each bound is in units in the last place of the exact result. It holds for every input, denormal and huge ones too,
// on every target. NaN gives NaN; infinities and signed zeros give what C's functions do.
#pragma once

#include "kernels/codegen/builder.hpp"

namespace fxfarm::kernels::codegen::math {

/// Within 1.5 ulp.
Value exp(const Value& x);
/// Within 2.5 ulp.
Value expm1(const Value& x);
/// Within 1.5 ulp.
Value log(const Value& x);
/// Within 2 ulp.
Value log1p(const Value& x);
/// Within 3.5 ulp.
Value tanh(const Value& x);
/// Within 3 ulp, but zero where `exp(-x)` overflows, as in eager.
Value sigmoid(const Value& x);
/// Within 2.5 ulp.
Value erf(const Value& x);
/// Within 3.5 ulp.
Value sin(const Value& x);
Value cos(const Value& x);
/// Exact. Its time grows with the logarithm of the quotient.
Value fmod(const Value& x, const Value& y);

/// With at least two coefficients for the dtype of `x`, in rising degree.
Value polynomial(const Value& x, std::span<const double> if_float32, std::span<const double> if_float64);

}  // namespace fxfarm::kernels::codegen::math
