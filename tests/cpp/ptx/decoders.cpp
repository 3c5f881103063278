#include "ptx/decoders.hpp"

#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {

void decode(Statement& statement) {
  // Floats come before integers, which take what is left of the opcodes that they share.
  for (const auto decoder :
       {decode_move, decode_access, decode_atomic, decode_control, decode_comparison, decode_conversion,
        decode_bit_operation, decode_float_arithmetic, decode_integer_arithmetic})
    if (decoder(statement)) return statement.finish();
  statement.fail("unknown instruction");
}

}  // namespace fxfarm::testing::ptx
