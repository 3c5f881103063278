// The families of instructions. Each decoder says whether the statement was one of its own.
#pragma once

#include "ptx/instruction.hpp"

namespace fxfarm::testing::ptx {

class Statement;

bool decode_integer_arithmetic(Statement& statement);
bool decode_float_arithmetic(Statement& statement);
bool decode_bit_operation(Statement& statement);
bool decode_comparison(Statement& statement);
bool decode_conversion(Statement& statement);
bool decode_move(Statement& statement);
bool decode_access(Statement& statement);
bool decode_atomic(Statement& statement);
bool decode_control(Statement& statement);

/// Fills in `statement.instruction`, or throws a `Fault`.
void decode(Statement& statement);

}  // namespace fxfarm::testing::ptx
