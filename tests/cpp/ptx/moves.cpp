// Moves between registers, between address spaces and between lanes.
#include "ptx/decoders.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

using std::uint64_t;

void pack(const Instruction& instruction, const Warp& warp, Mask mask) {
  const Type part = instruction.source_type;
  for_lanes(mask, [&](int lane) {
    uint64_t whole = 0;
    for (int index = 0; index < instruction.input_count; ++index)
      whole |= extended(warp[instruction.inputs[index]][lane], part) << (index * part.bits());
    warp[instruction.outputs[0]][lane] = whole;
  });
}

void unpack(const Instruction& instruction, const Warp& warp, Mask mask) {
  const Lanes& whole = warp[instruction.inputs[0]];
  for (int index = 0; index < instruction.output_count; ++index) {
    Lanes& part = warp[instruction.outputs[index]];
    const int shift = index * instruction.source_type.bits();
    for_lanes(mask, [&](int lane) { part[lane] = whole[lane] >> shift; });
  }
}

Type take_part_type(Statement& statement, int parts) {
  const Type whole = statement.instruction.type;
  if (whole.kind != Kind::Bits || (parts != 2 && parts != 4) || whole.bits() < 8 * parts)
    statement.fail("the type does not split into these parts");
  return statement.instruction.source_type = {Kind::Bits, static_cast<std::uint8_t>(whole.bits() / parts)};
}

Handler decode_mov(Statement& statement) {
  const Type type = statement.instruction.type =
      statement.take_type("pred b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64");
  if (const int parts = statement.vector_length_ahead()) {
    statement.writes_vector(parts, take_part_type(statement, parts), Fit::Exact);
    statement.reads(type);
    return unpack;
  }
  statement.writes(type);
  if (const int parts = statement.vector_length_ahead()) {
    statement.reads_vector(parts, take_part_type(statement, parts), Fit::Exact);
    return pack;
  }
  statement.reads(type);
  return lanewise([](uint64_t a) { return a; });
}

Handler decode_cvta(Statement& statement) {
  const bool from_generic = statement.take("to");
  const Space space = statement.take_space();
  if (space == Space::Generic) statement.fail("expected an address space");
  statement.instruction.type = statement.take_type("u64");
  statement.writes_and_reads(1);
  statement.reads_constant(from_generic ? -generic_base(space) : generic_base(space));
  return lanewise([](uint64_t address, uint64_t shift) { return address + shift; });
}

enum class Shuffle : std::uint8_t { Up, Down, Butterfly, Index };

template <Shuffle mode>
void shuffle(const Instruction& instruction, const Warp& warp, Mask mask) {
  // A copy, since the destination may be the same register.
  const Lanes values = warp[instruction.inputs[0]];
  for_lanes(mask, [&](int lane) {
    const int operand = warp[instruction.inputs[1]][lane] & 31;
    const uint64_t control = warp[instruction.inputs[2]][lane];
    const auto members = static_cast<Mask>(warp[instruction.inputs[3]][lane]);
    const int segment_mask = control >> 8 & 31, segment = lane & segment_mask;
    const int bound = segment | (control & 31 & ~segment_mask);

    int source = segment | (operand & ~segment_mask);
    if (mode == Shuffle::Up) source = lane - operand;
    if (mode == Shuffle::Down) source = lane + operand;
    if (mode == Shuffle::Butterfly) source = lane ^ operand;
    const bool in_range = mode == Shuffle::Up ? source >= bound : source <= bound;
    if (!in_range) source = lane;

    warp[instruction.outputs[0]][lane] = ((mask & members) >> source & 1) != 0 ? values[source] : kPoison;
    if (instruction.output_count == 2) warp[instruction.outputs[1]][lane] = in_range;
  });
}

Handler decode_shfl(Statement& statement) {
  const std::optional<int> mode = statement.take_one_of({"up", "down", "bfly", "idx"});
  if (!mode || !statement.take("sync")) statement.fail("expected .sync, and .up, .down, .bfly or .idx");
  statement.instruction.flow = Flow::Shuffle;
  statement.writes(statement.take_type("b32"));
  statement.may_write_predicate();
  for (int operand = 0; operand < 4; ++operand) statement.reads(kB32);
  using enum Shuffle;
  return std::array{shuffle<Up>, shuffle<Down>, shuffle<Butterfly>, shuffle<Index>}[*mode];
}

}  // namespace

bool decode_move(Statement& statement) {
  Handler& execute = statement.instruction.execute;
  if (statement.opcode() == "mov") execute = decode_mov(statement);
  if (statement.opcode() == "cvta") execute = decode_cvta(statement);
  if (statement.opcode() == "shfl") execute = decode_shfl(statement);
  return execute != nullptr;
}

}  // namespace fxfarm::testing::ptx
