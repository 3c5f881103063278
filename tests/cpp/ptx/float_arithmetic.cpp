// Float arithmetic. The `.approx` forms are unknown on purpose: only a GPU can say which bits they give.
#include <cfenv>
#include <cmath>
#include <functional>

#include "ptx/decoders.hpp"
#include "ptx/float_formats.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint64_t;
constexpr std::string_view kAllFormats = "f32 f64 f16 f16x2 bf16 bf16x2";

template <class T, std::size_t>
using Each = T;

void execute_with_directed_rounding(const Instruction& instruction, const Warp& warp, Mask mask) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[static_cast<int>(instruction.rounding)]);
  instruction.rounded(instruction, warp, mask);
  std::fesetround(FE_TONEAREST);
}

template <class Operation, std::size_t... operand>
Handler handler_for_operands(const Instruction& decoded, std::index_sequence<operand...>) {
  if (decoded.type == kF64) return lanewise([](Each<double, operand>... x) { return Operation{}(x...); });
  if (decoded.type == kF32 && !decoded.flush_subnormals && !decoded.saturate)
    return lanewise([](Each<float, operand>... x) { return Operation{}(x...); });
  if (decoded.type == kF32)
    return lanewise([](const Instruction& instruction, Each<float, operand>... x) {
      const float result = instruction.flush_subnormals ? flushed(Operation{}(flushed(x)...)) : Operation{}(x...);
      return instruction.saturate ? clamped_to_unit(result) : result;
    });
  // A double has bits enough that rounding a sum or a product twice does no harm.
  return lanewise([](const Instruction& instruction, Each<uint64_t, operand>... x) {
    const Type format = instruction.type.element();
    uint64_t result = 0;
    for (int shift = 0; shift < instruction.type.bits(); shift += 16)
      result |= round_to(format, Rounding::NearestEven, Operation{}(value_of(x >> shift, format)...)) << shift;
    return result;
  });
}

template <std::size_t operand_count, class Operation>
Handler handler_for(const Instruction& decoded, Operation) {
  return handler_for_operands<Operation>(decoded, std::make_index_sequence<operand_count>{});
}

/// Rounds to odd, which a later rounding to 16 bits cannot tell from the exact result.
double fused_for_halves(double a, double b, double c) {
  const double product = a * b, sum = product + c;
  const double part_of_c = sum - product, error = (product - (sum - part_of_c)) + (c - part_of_c);
  if (!std::isfinite(sum) || error == 0 || (to_bits(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error * std::numeric_limits<double>::infinity());
}

template <bool is_minimum, bool propagates_nan>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    if (std::isnan(a)) return propagates_nan ? a : b;
    if (std::isnan(b)) return propagates_nan ? b : a;
    const bool a_is_less = a == b ? std::signbit(a) : a < b;
    return a_is_less == is_minimum ? a : b;
  }
};

void take_format(Statement& statement, std::string_view allowed, int operands) {
  Instruction& instruction = statement.instruction;
  instruction.type = statement.take_type(allowed);
  instruction.flush_subnormals = instruction.type == kF32 && statement.take("ftz");
  statement.writes_and_reads(operands);
}

/// Unlike ptxas, this never fuses a `mul` and an `add` that name no rounding.
Handler decode_sum_or_product(Statement& statement) {
  Instruction& instruction = statement.instruction;
  take_format(statement, kAllFormats, 2);
  statement.take_rounding();
  instruction.saturate = instruction.type == kF32 && statement.take("sat");
  if (statement.opcode() == "add") return handler_for<2>(instruction, std::plus{});
  if (statement.opcode() == "sub") return handler_for<2>(instruction, std::minus{});
  return handler_for<2>(instruction, std::multiplies{});
}

void require_rounding(Statement& statement) {
  if (!statement.take_rounding()) statement.fail("expected .rn, .rz, .rm or .rp");
}

Handler decode_fused(Statement& statement) {
  Instruction& instruction = statement.instruction;
  take_format(statement, statement.opcode() == "fma" ? kAllFormats : "f32 f64", 3);
  require_rounding(statement);
  instruction.saturate = instruction.type == kF32 && statement.take("sat");
  if (instruction.type.element_bits == 16)
    return handler_for<3>(instruction, []<class T>(T a, T b, T c) -> T { return fused_for_halves(a, b, c); });
  return handler_for<3>(instruction, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
}

Handler decode_quotient_or_root(Statement& statement) {
  const std::string_view opcode = statement.opcode();
  take_format(statement, "f32 f64", opcode == "div" ? 2 : 1);
  require_rounding(statement);
  if (opcode == "div") return handler_for<2>(statement.instruction, std::divides{});
  if (opcode == "rcp") return handler_for<1>(statement.instruction, [](auto a) { return 1 / a; });
  return handler_for<1>(statement.instruction, [](auto a) { return std::sqrt(a); });
}

template <bool is_minimum>
Handler decode_extreme(Statement& statement) {
  const Instruction& instruction = statement.instruction;
  take_format(statement, kAllFormats, 2);
  if (instruction.type != kF64 && statement.take("NaN"))
    return handler_for<2>(instruction, Extreme<is_minimum, true>{});
  return handler_for<2>(instruction, Extreme<is_minimum, false>{});
}

Handler decode_sign(Statement& statement) {
  take_format(statement, kAllFormats, 1);
  if (statement.opcode() == "neg") return handler_for<1>(statement.instruction, std::negate{});
  return handler_for<1>(statement.instruction, [](auto a) { return std::abs(a); });
}

/// The sign comes from the first operand, unlike in C.
Handler decode_copysign(Statement& statement) {
  statement.instruction.type = statement.take_type("f32 f64");
  statement.writes_and_reads(2);
  return lanewise([](const Instruction& instruction, uint64_t sign, uint64_t magnitude) {
    const uint64_t sign_bit = uint64_t{1} << (instruction.type.bits() - 1);
    return (sign & sign_bit) | (magnitude & ~sign_bit);
  });
}

}  // namespace

bool decode_float_arithmetic(Statement& statement) {
  if (!statement.has_float_type()) return false;
  const std::string_view opcode = statement.opcode();
  Instruction& instruction = statement.instruction;
  Handler& execute = instruction.execute;
  if (opcode == "add" || opcode == "sub" || opcode == "mul") execute = decode_sum_or_product(statement);
  if (opcode == "fma" || opcode == "mad") execute = decode_fused(statement);
  if (opcode == "div" || opcode == "rcp" || opcode == "sqrt") execute = decode_quotient_or_root(statement);
  if (opcode == "min") execute = decode_extreme<true>(statement);
  if (opcode == "max") execute = decode_extreme<false>(statement);
  if (opcode == "neg" || opcode == "abs") execute = decode_sign(statement);
  if (opcode == "copysign") execute = decode_copysign(statement);
  if (instruction.rounding != Rounding::NearestEven) {
    if (instruction.type.element_bits == 16) statement.fail("16-bit floats round only to nearest");
    instruction.rounded = std::exchange(execute, execute_with_directed_rounding);
  }
  return execute != nullptr;
}

}  // namespace fxfarm::testing::ptx
