// The scalar operations that kernels are made of. Each has eager's semantics on the CPU.
#pragma once

#include "ir/reflect.hpp"

namespace fxfarm::ir {

/// Operands and result share one dtype, except as noted. Integers wrap. A half type is computed in float32 and rounded
/// after each operation. On bool, add and maximum are "or", and mul and minimum are "and".
FXFARM_ENUM(Prim,
            cast,  // from any dtype
            neg, abs, sign, not_, floor, ceil, trunc, round, sqrt, rsqrt, exp, expm1, log, log1p, tanh, sigmoid, erf,
            sin, cos, add, sub, mul,
            div,  // floating types only
            // On integers, a zero divisor fails the kernel.
            floor_div, trunc_div, remainder, fmod, minimum, maximum,           // NaN wins
            and_, or_, xor_, shift_left, shift_right, eq, ne, lt, le, gt, ge,  // the result is bool
            select);                                                           // a bool, then two values

/// min and max give NaN if they meet one. argmin and argmax give the first extreme, or the first NaN.
FXFARM_ENUM(Reducer, sum, prod, min, max, argmin, argmax);

inline bool is_comparison(Prim prim) { return prim >= Prim::eq && prim <= Prim::ge; }
inline bool yields_position(Reducer reducer) { return reducer == Reducer::argmin || reducer == Reducer::argmax; }

}  // namespace fxfarm::ir
