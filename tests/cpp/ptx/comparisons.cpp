// `setp` and `selp`.
#include <cmath>

#include "ptx/decoders.hpp"
#include "ptx/float_formats.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint64_t;
constexpr int kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

/// Bit `2 * predicate + comparison` of a truth table is the result.
constexpr std::uint8_t kComparisonAlone = 0b1010, kAnd = 0b1000, kOr = 0b1110, kXor = 0b0110;

template <class T>
bool holds(const Instruction& instruction, T a, T b) {
  int relation = (a < b) * kLess | (a == b) * kEqual | (a > b) * kGreater;
  if constexpr (std::is_floating_point_v<T>) relation |= std::isunordered(a, b) * kUnordered;
  return (instruction.relations & relation) != 0;
}

bool holds_for_bits(const Instruction& instruction, uint64_t a, uint64_t b) {
  const Type type = instruction.type.element();
  if (instruction.flush_subnormals)
    return holds(instruction, flushed(from_bits<float>(a)), flushed(from_bits<float>(b)));
  if (type.is_float()) return holds(instruction, value_of(a, type), value_of(b, type));
  if (type.is_signed()) return holds<std::int64_t>(instruction, extended(a, type), extended(b, type));
  return holds(instruction, extended(a, type), extended(b, type));
}

/// A second destination gets the upper elements' result for a packed type, and otherwise the complement's.
void compare_and_combine(const Instruction& instruction, const Warp& warp, Mask mask) {
  for_lanes(mask, [&](int lane) {
    const uint64_t a = warp[instruction.inputs[0]][lane], b = warp[instruction.inputs[1]][lane];
    const int row = instruction.truth_table >> (2 * from_bits<bool>(warp[instruction.inputs[2]][lane]));
    const bool first = holds_for_bits(instruction, a, b);
    warp[instruction.outputs[0]][lane] = row >> first;
    if (instruction.output_count == 1) return;
    const bool second = instruction.type.elements == 2 ? holds_for_bits(instruction, a >> 16, b >> 16) : !first;
    warp[instruction.outputs[1]][lane] = row >> second;
  });
}

int take_relations(Statement& statement, Type type) {
  constexpr int kOrdered[] = {kEqual, kLess | kGreater, kLess, kLess | kEqual, kGreater, kGreater | kEqual};
  if (const auto index = statement.take_one_of({"eq", "ne"})) return kOrdered[*index];
  if (type.kind != Kind::Bits)
    if (const auto index = statement.take_one_of({"lt", "le", "gt", "ge"})) return kOrdered[2 + *index];
  if (type.kind == Kind::Unsigned)
    if (const auto index = statement.take_one_of({"lo", "ls", "hi", "hs"})) return kOrdered[2 + *index];
  if (type.is_float()) {
    if (const auto index = statement.take_one_of({"equ", "neu", "ltu", "leu", "gtu", "geu"}))
      return kOrdered[*index] | kUnordered;
    if (statement.take("num")) return kLess | kEqual | kGreater;
    if (statement.take("nan")) return kUnordered;
  }
  statement.fail("expected a comparison that suits the type");
}

template <class T>
Handler plain_comparison(T) {
  return lanewise([](const Instruction& instruction, T a, T b) { return holds(instruction, a, b); });
}

Handler decode_setp(Statement& statement) {
  Instruction& instruction = statement.instruction;
  const Type type = instruction.type =
      statement.take_type("b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64 f16 f16x2 bf16 bf16x2");
  instruction.relations = take_relations(statement, type);
  instruction.flush_subnormals = type == kF32 && statement.take("ftz");
  statement.writes(kPredicate);
  const bool has_second = statement.may_write_predicate();
  if (type.elements == 2 && !has_second) statement.fail("a packed comparison has two results");
  statement.reads(type);
  statement.reads(type);

  if (const auto combination = statement.take_one_of({"and", "or", "xor"})) {
    const int table = std::array{kAnd, kOr, kXor}[*combination];
    instruction.truth_table = statement.reads_predicate() ? (table >> 2 | table << 2) & 0xf : table;
    return compare_and_combine;
  }
  if (!has_second && !instruction.flush_subnormals) {
    if (type == kF32) return plain_comparison(float{});
    if (type == kF64) return plain_comparison(double{});
    if (!type.is_float()) return for_integer_type(type, [](auto zero) { return plain_comparison(zero); });
  }
  instruction.truth_table = kComparisonAlone;
  statement.reads_constant(0);
  return compare_and_combine;
}

Handler decode_selp(Statement& statement) {
  statement.instruction.type = statement.take_type("b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64");
  statement.writes_and_reads(2);
  statement.reads(kPredicate);
  return lanewise([](uint64_t a, uint64_t b, bool takes_first) { return b ^ ((a ^ b) & -uint64_t{takes_first}); });
}

}  // namespace

bool decode_comparison(Statement& statement) {
  Handler& execute = statement.instruction.execute;
  if (statement.opcode() == "setp") execute = decode_setp(statement);
  if (statement.opcode() == "selp") execute = decode_selp(statement);
  return execute != nullptr;
}

}  // namespace fxfarm::testing::ptx
