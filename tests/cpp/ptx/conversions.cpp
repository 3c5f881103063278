// `cvt`.
#include <algorithm>
#include <cmath>

#include "ptx/decoders.hpp"
#include "ptx/float_formats.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint64_t;

uint64_t largest_of(Type type) { return ~uint64_t{0} >> (64 - type.bits() + type.is_signed()); }
std::int64_t smallest_of(Type type) { return type.is_signed() ? static_cast<std::int64_t>(~largest_of(type)) : 0; }

double source_value(const Instruction& instruction, uint64_t bits) {
  if (instruction.flush_subnormals && instruction.source_type == kF32) return flushed(from_bits<float>(bits));
  return value_of(bits, instruction.source_type);
}

double integral(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::TowardZero: return std::trunc(value);
    case Rounding::Down: return std::floor(value);
    case Rounding::Up: return std::ceil(value);
    default: return std::rint(value);
  }
}

uint64_t float_result(const Instruction& instruction, double value) {
  if (instruction.saturate) value = clamped_to_unit(value);
  if (instruction.relu && value <= 0) value = 0;
  const uint64_t bits = round_to(instruction.type.element(), instruction.rounding, value);
  return instruction.flush_subnormals && instruction.type == kF32 ? to_bits(flushed(from_bits<float>(bits))) : bits;
}

bool take_integer_rounding(Statement& statement) {
  const std::optional<int> mode = statement.take_one_of({"rni", "rzi", "rmi", "rpi"});
  if (mode) statement.instruction.rounding = static_cast<Rounding>(*mode);
  return mode.has_value();
}

Handler integer_to_integer(const Instruction& decoded) {
  if (!decoded.saturate)
    return lanewise([](const Instruction& instruction, uint64_t a) {
      return extended(extended(a, instruction.source_type), instruction.type);
    });
  return lanewise([](const Instruction& instruction, uint64_t a) -> uint64_t {
    const uint64_t value = extended(a, instruction.source_type);
    if (instruction.source_type.is_signed() && static_cast<std::int64_t>(value) < 0)
      return std::max(static_cast<std::int64_t>(value), smallest_of(instruction.type));
    return std::min(value, largest_of(instruction.type));
  });
}

Handler integer_to_float(Statement& statement) {
  if (!statement.take_rounding()) statement.fail("expected .rn, .rz, .rm or .rp");
  return lanewise([](const Instruction& instruction, uint64_t a) {
    const uint64_t value = extended(a, instruction.source_type);
    const bool negative = instruction.source_type.is_signed() && static_cast<std::int64_t>(value) < 0;
    if (instruction.saturate) return float_result(instruction, negative || value == 0 ? 0 : 1);
    return round_to(instruction.type, instruction.rounding, negative, negative ? -value : value, 0);
  });
}

Handler float_to_integer(Statement& statement) {
  if (!take_integer_rounding(statement)) statement.fail("expected .rni, .rzi, .rmi or .rpi");
  return lanewise([](const Instruction& instruction, uint64_t a) -> uint64_t {
    const Type type = instruction.type;
    const double value = integral(source_value(instruction, a), instruction.rounding);
    if (std::isnan(value)) {
      const bool gives_zero = instruction.source_type != kF64 && type.bits() != 64;
      return gives_zero ? 0 : extended(uint64_t{1} << (type.bits() - 1), type);
    }
    if (value >= static_cast<double>(largest_of(type))) return largest_of(type);
    if (value <= static_cast<double>(smallest_of(type))) return smallest_of(type);
    return value < 0 ? to_bits(static_cast<std::int64_t>(value)) : static_cast<uint64_t>(value);
  });
}

Handler float_to_float(Statement& statement) {
  Instruction& decoded = statement.instruction;
  const Type to = decoded.type.element(), from = decoded.source_type;
  if (to == from && take_integer_rounding(statement))
    return lanewise([](const Instruction& instruction, uint64_t a) {
      return float_result(instruction, integral(source_value(instruction, a), instruction.rounding));
    });
  if (to != from && to.bits() <= from.bits()) {
    // Between the two 16-bit formats the rounding is optional.
    if (!statement.take_rounding() && to.bits() < from.bits()) statement.fail("expected .rn, .rz, .rm or .rp");
    decoded.relu = from == kF32 && statement.take("relu");
  }
  if (decoded.type.elements == 2)
    return lanewise([](const Instruction& instruction, float upper, float lower) {
      return float_result(instruction, upper) << 16 | float_result(instruction, lower);
    });
  if (decoded.rounding == Rounding::NearestEven && !decoded.saturate && !decoded.flush_subnormals) {
    if (to == kF64 && from == kF32) return lanewise([](float a) { return static_cast<double>(a); });
    if (to == kF32)
      return lanewise([](const Instruction& instruction, uint64_t a) {
        return static_cast<float>(value_of(a, instruction.source_type));
      });
  }
  return lanewise([](const Instruction& instruction, uint64_t a) {
    return float_result(instruction, source_value(instruction, a));
  });
}

}  // namespace

bool decode_conversion(Statement& statement) {
  if (statement.opcode() != "cvt") return false;
  Instruction& instruction = statement.instruction;
  const Type to = instruction.type = statement.take_type("u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64 f16x2 bf16x2");
  const bool is_pair = to.elements == 2;
  const Type from = instruction.source_type =
      statement.take_type(is_pair ? "f32" : "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64");
  instruction.flush_subnormals = !is_pair && (to == kF32 || from == kF32) && statement.take("ftz");
  instruction.saturate = !is_pair && to.kind != Kind::BrainFloat && statement.take("sat");
  statement.writes(to, to.kind == Kind::BrainFloat ? Fit::Exact : Fit::OrWider);
  for (int element = 0; element < to.elements; ++element)
    statement.reads(from, from.kind == Kind::BrainFloat ? Fit::Exact : Fit::OrWider);

  if (from.is_float()) {
    instruction.execute = to.is_float() ? float_to_float(statement) : float_to_integer(statement);
  } else {
    instruction.execute = to.is_float() ? integer_to_float(statement) : integer_to_integer(instruction);
  }
  return true;
}

}  // namespace fxfarm::testing::ptx
