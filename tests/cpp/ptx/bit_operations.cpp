// Logic, shifts, bit fields and bit counts.
#include <algorithm>

#include "ptx/decoders.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

uint64_t low_bits(int count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }
uint64_t concatenated(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

Handler decode_logic(Statement& statement) {
  const std::string_view opcode = statement.opcode();
  statement.instruction.type = statement.take_type("pred b16 b32 b64");
  statement.writes_and_reads(opcode == "not" ? 1 : 2);
  if (opcode == "not") return lanewise([](uint64_t a) { return ~a; });
  if (opcode == "and") return lanewise([](uint64_t a, uint64_t b) { return a & b; });
  if (opcode == "or") return lanewise([](uint64_t a, uint64_t b) { return a | b; });
  return lanewise([](uint64_t a, uint64_t b) { return a ^ b; });
}

Handler decode_shift(Statement& statement) {
  const bool is_left = statement.opcode() == "shl";
  statement.instruction.type = statement.take_type(is_left ? "b16 b32 b64" : "b16 b32 b64 u16 u32 u64 s16 s32 s64");
  statement.writes_and_reads(1);
  statement.reads(kB32);
  if (is_left) return lanewise([](uint64_t a, uint32_t amount) { return amount < 64 ? a << amount : 0; });
  return for_integer_type(statement.instruction.type, []<class T>(T) {
    return lanewise([](T a, uint32_t amount) -> uint64_t {
      if constexpr (std::is_signed_v<T>) return std::int64_t{a} >> std::min(amount, 63U);
      return amount < 64 ? to_bits(a) >> amount : 0;
    });
  });
}

uint32_t funnel_amount(const Instruction& instruction, uint32_t amount) {
  return instruction.saturate ? std::min(amount, 32U) : amount % 32;
}

Handler decode_funnel_shift(Statement& statement) {
  const std::optional<int> is_left = statement.take_one_of({"r", "l"});
  const std::optional<int> clamps = statement.take_one_of({"wrap", "clamp"});
  if (!is_left || !clamps) statement.fail("expected .l or .r, and .wrap or .clamp");
  statement.instruction.saturate = *clamps != 0;
  statement.instruction.type = statement.take_type("b32");
  statement.writes_and_reads(3);
  if (*is_left != 0)
    return lanewise([](const Instruction& instruction, uint32_t low, uint32_t high, uint32_t amount) {
      return concatenated(low, high) << funnel_amount(instruction, amount) >> 32;
    });
  return lanewise([](const Instruction& instruction, uint32_t low, uint32_t high, uint32_t amount) {
    return concatenated(low, high) >> funnel_amount(instruction, amount);
  });
}

Handler decode_field_extraction(Statement& statement) {
  statement.instruction.type = statement.take_type("u32 u64 s32 s64");
  statement.writes_and_reads(1);
  statement.reads(kB32);
  statement.reads(kB32);
  return lanewise([](const Instruction& instruction, uint64_t a, uint8_t position, uint8_t length) -> uint64_t {
    if (length == 0) return 0;
    const Type type = instruction.type;
    const uint64_t value = extended(a, type);
    const Type field{type.kind, std::min<uint8_t>(length, 64)};
    if (type.is_signed()) return extended(static_cast<std::int64_t>(value) >> std::min<int>(position, 63), field);
    return position < 64 ? extended(value >> position, field) : 0;
  });
}

Handler decode_field_insertion(Statement& statement) {
  statement.instruction.type = statement.take_type("b32 b64");
  statement.writes_and_reads(2);
  statement.reads(kB32);
  statement.reads(kB32);
  return lanewise([](uint64_t field, uint64_t base, uint8_t position, uint8_t length) {
    if (position >= 64) return base;
    const uint64_t replaced = low_bits(length) << position;
    return (base & ~replaced) | (field << position & replaced);
  });
}

Handler decode_permutation(Statement& statement) {
  statement.instruction.type = statement.take_type("b32");
  statement.writes_and_reads(3);
  return lanewise([](uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t result = 0;
    for (int index = 0; index < 4; ++index, selectors >>= 4) {
      uint32_t byte = concatenated(low, high) >> (8 * (selectors & 7)) & 0xff;
      const bool replicates_sign = (selectors & 8) != 0;
      if (replicates_sign) byte = byte >= 0x80 ? 0xff : 0;
      result |= byte << (8 * index);
    }
    return result;
  });
}

Handler decode_count(Statement& statement) {
  const Type type = statement.instruction.type = statement.take_type("b32 b64");
  statement.writes(kB32);
  statement.reads(type);
  if (statement.opcode() == "popc")
    return lanewise(
        [](const Instruction& instruction, uint64_t a) { return std::popcount(extended(a, instruction.type)); });
  if (type == kB32) return lanewise([](uint32_t a) { return std::countl_zero(a); });
  return lanewise([](uint64_t a) { return std::countl_zero(a); });
}

Handler decode_reversal(Statement& statement) {
  statement.instruction.type = statement.take_type("b32 b64");
  statement.writes_and_reads(1);
  return lanewise([](const Instruction& instruction, uint64_t a) {
    uint64_t result = 0;
    for (int bit = 0; bit < instruction.type.bits(); ++bit) result = result << 1 | (a >> bit & 1);
    return result;
  });
}

}  // namespace

bool decode_bit_operation(Statement& statement) {
  const std::string_view opcode = statement.opcode();
  Handler& execute = statement.instruction.execute;
  if (opcode == "and" || opcode == "or" || opcode == "xor" || opcode == "not") execute = decode_logic(statement);
  if (opcode == "shl" || opcode == "shr") execute = decode_shift(statement);
  if (opcode == "shf") execute = decode_funnel_shift(statement);
  if (opcode == "bfe") execute = decode_field_extraction(statement);
  if (opcode == "bfi") execute = decode_field_insertion(statement);
  if (opcode == "prmt") execute = decode_permutation(statement);
  if (opcode == "popc" || opcode == "clz") execute = decode_count(statement);
  if (opcode == "brev") execute = decode_reversal(statement);
  return execute != nullptr;
}

}  // namespace fxfarm::testing::ptx
