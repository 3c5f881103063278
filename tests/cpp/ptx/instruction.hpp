// A decoded instruction, and the warp that it acts on.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace fxfarm::testing::ptx {

constexpr int kWarpSize = 32;

/// A bit for each lane of a warp.
using Mask = std::uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

/// One register of a warp. The bits above the register's own width mean nothing.
using Lanes = std::array<std::uint64_t, kWarpSize>;

/// Stands for every undefined value. It is a NaN in each float format, and no address.
constexpr std::uint64_t kPoison = 0x7ffb'7ffb'7ffb'7ffb;

template <class Visit>
void for_lanes(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

enum class Kind : std::uint8_t { Bits, Unsigned, Signed, Float, BrainFloat, Predicate };

struct Type {
  Kind kind = Kind::Bits;
  std::uint8_t element_bits = 0;
  /// Two in a packed type such as `.s16x2`.
  std::uint8_t elements = 1;

  int bits() const { return element_bits * elements; }
  int bytes() const { return bits() / 8; }
  bool is_float() const { return kind == Kind::Float || kind == Kind::BrainFloat; }
  bool is_signed() const { return kind == Kind::Signed; }
  Type element() const { return {kind, element_bits}; }
  bool operator==(const Type&) const = default;
};

constexpr Type kPredicate{Kind::Predicate, 1}, kB32{Kind::Bits, 32}, kB64{Kind::Bits, 64};
constexpr Type kF32{Kind::Float, 32}, kF64{Kind::Float, 64};

enum class Space : std::uint8_t { Global, Shared, Local, Constant, Parameter, Generic };
enum class Rounding : std::uint8_t { NearestEven, TowardZero, Down, Up };
enum class Flow : std::uint8_t { Next, Branch, Call, Return, Exit, Barrier, Shuffle };

/// An index into `Program::registers` after parsing, and into a warp's register file after allocation.
using Slot = std::int32_t;
constexpr Slot kNoSlot = -1;

class Memory;
struct Instruction;

struct Warp {
  Lanes* registers = nullptr;
  Memory* memory = nullptr;
  /// The index of lane 0 in its block.
  std::uint32_t first_thread = 0;

  Lanes& operator[](Slot slot) const { return registers[slot]; }
};

using Handler = void (*)(const Instruction&, const Warp&, Mask);

struct Instruction {
  Handler execute = nullptr;
  /// What `execute` runs under a directed rounding mode.
  Handler rounded = nullptr;

  Flow flow = Flow::Next;
  bool guard_negated = false;
  Slot guard = kNoSlot;
  std::uint8_t output_count = 0, input_count = 0;
  std::array<Slot, 4> outputs{};
  /// A memory access has its base address first. A shuffle has its member mask last.
  std::array<Slot, 5> inputs{};

  Type type, source_type;
  Space space = Space::Generic;
  Rounding rounding = Rounding::NearestEven;
  bool flush_subnormals = false, saturate = false, relu = false, non_coherent = false;
  /// Of `setp`: a bit for each relation that counts as true, and the truth table that combines it with a predicate.
  std::uint8_t relations = 0, truth_table = 0;
  std::int64_t offset = 0;
  /// Of an instruction that passes a parameter.
  int from_variable = 0, to_variable = 0;

  /// A branch's destination, or an index into `Function::calls`.
  int target = 0;
  /// Of lanes that have diverged, those at the lowest rank run first.
  int rank = 0;
  int line = 0;

  std::span<Slot> written() { return {outputs.data(), output_count}; }
  std::span<Slot> read() { return {inputs.data(), input_count}; }
};

}  // namespace fxfarm::testing::ptx
