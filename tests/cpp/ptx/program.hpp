// A parsed module, and a kernel of it that is ready to run.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/emulator.hpp"
#include "ptx/instruction.hpp"

namespace fxfarm::testing::ptx {

/// What a register holds when a thread starts.
enum class Origin : std::uint8_t { Undefined, Constant, ThreadIndex, BlockSize, BlockIndex, GridSize, LaneIndex };

/// Immediates and special registers are registers too, so that handlers know one kind of operand.
struct Register {
  int bits = 0;
  Origin origin = Origin::Undefined;
  /// A constant's bits, or a special register's axis.
  std::uint64_t value = 0;
};

struct Variable {
  std::string name;
  Space space = Space::Global;
  std::size_t size = 0, alignment = 1;
  /// Locals and the parameters of calls.
  bool per_thread = false;
  /// In its own space.
  std::uint64_t address = 0;
  /// Of a global or a constant. `contents` is aligned within `storage`.
  std::vector<std::byte> storage;
  std::byte* contents = nullptr;
};

/// Each variable outside global memory lies in the middle of a window of its own, so that no overrun reaches another.
constexpr int kWindowBits = 32;
constexpr std::uint64_t window_address(std::uint64_t variable) { return (2 * variable + 3) << (kWindowBits - 1); }
constexpr std::uint64_t variable_at(std::uint64_t address) { return (address >> kWindowBits) - 1; }

/// A generic address has its space in its top bits, so that a missing or a wrong `cvta` shows.
constexpr int kSpaceShift = 60;
constexpr std::uint64_t generic_base(Space space) { return static_cast<std::uint64_t>(space) << kSpaceShift; }

struct Call {
  std::string callee;
  std::vector<int> results, arguments;
};

struct Function {
  bool is_entry = false, is_defined = false;
  /// Indices into `Program::variables`.
  std::vector<int> results, parameters, variables;
  std::optional<Dim3> largest_block, required_block;
  std::vector<Instruction> code;
  std::vector<Call> calls;
};

struct Program {
  std::string text;
  std::vector<Register> registers;
  std::vector<Variable> variables;
  std::map<std::string, Function, std::less<>> functions;
};

/// An entry with its calls inlined.
struct Kernel {
  const Function* entry = nullptr;
  std::vector<Instruction> code;
  std::vector<int> variables;
  /// The first slots of the register file. The rest are always written before they are read.
  std::vector<Register> initialised;
  int slot_count = 0;
};

/// Throws a `Fault` that quotes a line of the text. Lines count from 1.
[[noreturn]] void fail_at(std::string_view text, int line, std::string_view problem);

Program parse(std::string_view text);
Kernel link(const Program& program, const Function& entry);
void allocate_registers(const Program& program, Kernel& kernel);
void rank_instructions(std::vector<Instruction>& code);
Traffic run_grid(const Program& program, const Kernel& kernel, const Launch& launch);

}  // namespace fxfarm::testing::ptx
