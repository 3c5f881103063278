// Integer arithmetic. What wraps around is done in 64 bits for every type, since upper bits mean nothing.
#include <algorithm>

#include "ptx/decoders.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint64_t;
constexpr std::string_view kScalars = "u16 u32 u64 s16 s32 s64";
constexpr std::string_view kScalarsAndPairs = "u16 u32 u64 s16 s32 s64 u16x2 s16x2";

template <class Operation>
Handler pairwise(Operation) {
  return lanewise([](const Instruction& instruction, uint64_t a, uint64_t b) {
    const auto half = [&](int shift) -> uint64_t {
      const Type type = instruction.type.element();
      return (Operation{}(extended(a >> shift, type), extended(b >> shift, type)) & 0xffff) << shift;
    };
    return half(0) | half(16);
  });
}

/// The inputs are a, b and the carry. For a subtraction, the carry is the borrow.
template <bool subtracts>
void add_with_carry(const Instruction& instruction, const Warp& warp, Mask mask) {
  const Type type{Kind::Unsigned, instruction.type.element_bits};
  for_lanes(mask, [&](int lane) {
    const __int128_t a = extended(warp[instruction.inputs[0]][lane], type);
    const __int128_t b = extended(warp[instruction.inputs[1]][lane], type);
    const int carry = from_bits<bool>(warp[instruction.inputs[2]][lane]);
    const __int128_t result = subtracts ? a - b - carry : a + b + carry;
    warp[instruction.outputs[0]][lane] = static_cast<uint64_t>(result);
    if (instruction.output_count == 2) warp[instruction.outputs[1]][lane] = (result >> type.bits()) != 0;
  });
}

Handler decode_sum(Statement& statement) {
  const bool subtracts = statement.opcode().starts_with("sub");
  const bool carries_in = statement.opcode().ends_with('c'), carries_out = statement.take("cc");
  const bool carries = carries_in || carries_out;
  const Type type = statement.instruction.type =
      statement.take_type(carries ? "u32 u64 s32 s64" : (subtracts ? kScalars : kScalarsAndPairs));
  statement.writes_and_reads(2);
  if (carries) {
    carries_in ? statement.reads_carry() : statement.reads_constant(0);
    if (carries_out) statement.writes_carry();
    return subtracts ? add_with_carry<true> : add_with_carry<false>;
  }
  if (subtracts) return lanewise([](uint64_t a, uint64_t b) { return a - b; });
  const auto add = [](uint64_t a, uint64_t b) { return a + b; };
  return type.elements == 2 ? pairwise(add) : lanewise(add);
}

/// `mul` is `mad` with an addend of zero.
Handler decode_product(Statement& statement) {
  const bool is_wide = statement.take("wide"), is_high = !is_wide && statement.take("hi");
  if (!is_wide && !is_high && !statement.take("lo")) statement.fail("expected .lo, .hi or .wide");
  const Type type = statement.take_type(is_wide ? "u16 u32 s16 s32" : kScalars);
  const Type result{type.kind, static_cast<std::uint8_t>(is_wide ? 2 * type.bits() : type.bits())};
  statement.writes(result);
  statement.reads(type);
  statement.reads(type);
  statement.opcode() == "mad" ? statement.reads(result) : statement.reads_constant(0);
  return for_integer_type(type, [&]<class T>(T) {
    if (!is_high) return lanewise([](T a, T b, uint64_t c) { return to_bits(a) * to_bits(b) + c; });
    return lanewise([](T a, T b, uint64_t c) {
      return static_cast<uint64_t>(static_cast<__uint128_t>(a) * static_cast<__uint128_t>(b) >> (8 * sizeof(T))) + c;
    });
  });
}

template <bool remainder, class T>
uint64_t divide(T a, T b) {
  // A GPU does not trap, and its result is unspecified.
  if (b == 0) return kPoison;
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return remainder ? 0 : -to_bits(a);
  return to_bits(remainder ? a % b : a / b);
}

Handler decode_division(Statement& statement) {
  const Type type = statement.instruction.type = statement.take_type(kScalars);
  statement.writes_and_reads(2);
  return for_integer_type(type, [&]<class T>(T) {
    if (statement.opcode() == "rem") return lanewise([](T a, T b) { return divide<true>(a, b); });
    return lanewise([](T a, T b) { return divide<false>(a, b); });
  });
}

Handler decode_extreme(Statement& statement) {
  const bool is_minimum = statement.opcode() == "min";
  const Type type = statement.instruction.type = statement.take_type(kScalarsAndPairs);
  statement.writes_and_reads(2);
  if (type.elements == 2) {
    if (is_minimum) return pairwise([](std::int64_t a, std::int64_t b) { return std::min(a, b); });
    return pairwise([](std::int64_t a, std::int64_t b) { return std::max(a, b); });
  }
  return for_integer_type(type, [&]<class T>(T) {
    if (is_minimum) return lanewise([](T a, T b) { return std::min(a, b); });
    return lanewise([](T a, T b) { return std::max(a, b); });
  });
}

Handler decode_sign(Statement& statement) {
  statement.instruction.type = statement.take_type("s16 s32 s64");
  statement.writes_and_reads(1);
  if (statement.opcode() == "neg") return lanewise([](uint64_t a) { return -a; });
  return lanewise([](const Instruction& instruction, uint64_t a) {
    return static_cast<std::int64_t>(extended(a, instruction.type)) < 0 ? -a : a;
  });
}

}  // namespace

bool decode_integer_arithmetic(Statement& statement) {
  const std::string_view opcode = statement.opcode();
  Handler& execute = statement.instruction.execute;
  if (opcode == "add" || opcode == "sub" || opcode == "addc" || opcode == "subc") execute = decode_sum(statement);
  if (opcode == "mul" || opcode == "mad") execute = decode_product(statement);
  if (opcode == "div" || opcode == "rem") execute = decode_division(statement);
  if (opcode == "min" || opcode == "max") execute = decode_extreme(statement);
  if (opcode == "neg" || opcode == "abs") execute = decode_sign(statement);
  return execute != nullptr;
}

}  // namespace fxfarm::testing::ptx
