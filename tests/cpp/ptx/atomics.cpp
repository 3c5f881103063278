// `atom` and `red`.
#include <atomic>

#include "ptx/decoders.hpp"
#include "ptx/float_formats.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/memory.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint64_t;

enum class Update : std::uint8_t { Add, Min, Max, And, Or, Xor, Exchange, CompareAndSwap };

uint64_t sum(Type type, Space space, uint64_t a, uint64_t b) {
  if (!type.is_float()) return a + b;
  if (type != kF32) return round_to(type, Rounding::NearestEven, value_of(a, type) + value_of(b, type));
  // Global memory's adder flushes subnormals, whereas shared memory's does not.
  if (space == Space::Global) return to_bits(flushed(flushed(from_bits<float>(a)) + flushed(from_bits<float>(b))));
  return to_bits(from_bits<float>(a) + from_bits<float>(b));
}

bool is_less(Type type, uint64_t a, uint64_t b) {
  a = extended(a, type);
  b = extended(b, type);
  return type.is_signed() ? static_cast<std::int64_t>(a) < static_cast<std::int64_t>(b) : a < b;
}

template <Update update>
uint64_t updated(const Request& request, int lane, uint64_t old) {
  const Instruction& instruction = request.instruction;
  const Type type = instruction.type;
  const uint64_t operand = request.warp[instruction.inputs[1]][lane];
  switch (update) {
    case Update::Add: return sum(type, request.address(lane).space, old, operand);
    case Update::Min: return is_less(type, operand, old) ? operand : old;
    case Update::Max: return is_less(type, old, operand) ? operand : old;
    case Update::And: return old & operand;
    case Update::Or: return old | operand;
    case Update::Xor: return old ^ operand;
    case Update::Exchange: return operand;
    default: return old == extended(operand, type) ? request.warp[instruction.inputs[2]][lane] : old;
  }
}

/// Atomic on the host too, since launches on several threads may share memory.
template <Update update, class Word>
void execute_atomic(const Instruction& instruction, const Warp& warp, Mask mask) {
  const Request request{instruction, warp, mask, sizeof(Word)};
  const Pointers pointers = warp.memory->locate(request, Access::Atomic);
  for_lanes(mask, [&](int lane) {
    const std::atomic_ref word(*reinterpret_cast<Word*>(pointers[lane]));
    Word old = word.load();
    while (!word.compare_exchange_weak(old, static_cast<Word>(updated<update>(request, lane, old)))) continue;
    if (instruction.output_count == 1) warp[instruction.outputs[0]][lane] = old;
  });
}

template <Update update>
Handler decode_update(Statement& statement, std::string_view types) {
  const Type type = statement.instruction.type = statement.take_type(types);
  if (type.is_float() && type.bits() == 16 && !statement.take("noftz")) statement.fail("expected .noftz");
  if (statement.opcode() == "atom") statement.writes(type);
  statement.reads_address();
  statement.reads(type);
  if (update == Update::CompareAndSwap) statement.reads(type);
  if (type.bits() == 16) return execute_atomic<update, std::uint16_t>;
  return type.bits() == 32 ? execute_atomic<update, std::uint32_t> : execute_atomic<update, uint64_t>;
}

Handler decode_operation(Statement& statement) {
  if (statement.take("add")) return decode_update<Update::Add>(statement, "u32 s32 u64 f32 f64 f16 bf16");
  if (statement.take("min")) return decode_update<Update::Min>(statement, "u32 s32 u64 s64");
  if (statement.take("max")) return decode_update<Update::Max>(statement, "u32 s32 u64 s64");
  if (statement.take("and")) return decode_update<Update::And>(statement, "b32 b64");
  if (statement.take("or")) return decode_update<Update::Or>(statement, "b32 b64");
  if (statement.take("xor")) return decode_update<Update::Xor>(statement, "b32 b64");
  if (statement.opcode() == "atom") {
    if (statement.take("exch")) return decode_update<Update::Exchange>(statement, "b32 b64");
    if (statement.take("cas")) return decode_update<Update::CompareAndSwap>(statement, "b16 b32 b64");
  }
  statement.fail("unknown atomic operation");
}

}  // namespace

bool decode_atomic(Statement& statement) {
  if (statement.opcode() != "atom" && statement.opcode() != "red") return false;
  statement.take("relaxed");
  statement.take_one_of({"gpu", "sys"});
  statement.instruction.space = statement.take_space();
  statement.instruction.execute = decode_operation(statement);
  return true;
}

}  // namespace fxfarm::testing::ptx
