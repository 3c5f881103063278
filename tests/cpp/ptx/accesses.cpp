// `ld` and `st`.
#include <cstring>

#include "ptx/decoders.hpp"
#include "ptx/lanewise.hpp"
#include "ptx/memory.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {
namespace {

template <class T>
void load(const Instruction& instruction, const Warp& warp, Mask mask) {
  const Request request{instruction, warp, mask, instruction.output_count * sizeof(T)};
  const Pointers sources =
      warp.memory->locate(request, instruction.non_coherent ? Access::NonCoherentLoad : Access::Load);
  for (int element = 0; element < instruction.output_count; ++element) {
    Lanes& output = warp[instruction.outputs[element]];
    for_lanes(mask, [&](int lane) {
      T value;
      std::memcpy(&value, sources[lane] + element * sizeof(T), sizeof(T));
      output[lane] = to_bits(value);
    });
  }
}

template <class T>
void store(const Instruction& instruction, const Warp& warp, Mask mask) {
  const int elements = instruction.input_count - 1;
  StoredValues values;
  for (int element = 0; element < elements; ++element) {
    const Lanes& input = warp[instruction.inputs[1 + element]];
    for_lanes(mask, [&](int lane) { std::memcpy(&values[lane][element * sizeof(T)], &input[lane], sizeof(T)); });
  }
  warp.memory->store({instruction, warp, mask, elements * sizeof(T)}, values);
}

template <class Choose>
Handler for_element_type(Type type, Choose choose) {
  if (type.bits() == 8) return type.is_signed() ? choose(std::int8_t{}) : choose(std::uint8_t{});
  return for_integer_type(type, choose);
}

}  // namespace

bool decode_access(Statement& statement) {
  const bool is_load = statement.opcode() == "ld";
  if (!is_load && statement.opcode() != "st") return false;
  Instruction& instruction = statement.instruction;
  instruction.space = statement.take_space();
  instruction.non_coherent = is_load && instruction.space == Space::Global && statement.take("nc");
  if (!instruction.non_coherent) statement.take("volatile");
  const int elements = statement.take("v4") ? 4 : (statement.take("v2") ? 2 : 1);
  const Type type = statement.take_type("b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64");
  if (elements * type.bytes() > kWidestAccess) statement.fail("a vector has at most 128 bits");

  if (is_load) {
    statement.writes_vector(elements, type, Fit::OrWider);
    statement.reads_address();
    instruction.execute = for_element_type(type, []<class T>(T) -> Handler { return load<T>; });
  } else {
    statement.reads_address();
    statement.reads_vector(elements, type, Fit::OrWider);
    instruction.execute = for_element_type(type, []<class T>(T) -> Handler { return store<std::make_unsigned_t<T>>; });
  }
  return true;
}

}  // namespace fxfarm::testing::ptx
