// Inlines an entry's calls, so that a lane's whole position is one program counter.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "ptx/memory.hpp"
#include "ptx/program.hpp"

namespace fxfarm::testing::ptx {
namespace {

/// What any GPU grants a block without being asked for more.
constexpr std::size_t kStaticSharedBytes = 48 * 1024;

void pass_parameter(const Instruction& instruction, const Warp& warp, Mask mask) {
  for_lanes(mask, [&](int lane) {
    const std::span from = warp.memory->bytes_of(instruction.from_variable, warp.first_thread + lane);
    std::copy(from.begin(), from.end(),
              warp.memory->bytes_of(instruction.to_variable, warp.first_thread + lane).begin());
  });
}

void fail_assertion(const Instruction& instruction, const Warp& warp, Mask mask) {
  const std::uint32_t thread = warp.first_thread + std::countr_zero(mask);
  std::uint64_t message = 0;
  std::memcpy(&message, warp.memory->bytes_of(instruction.from_variable, thread).data(), sizeof message);
  throw AssertionFailed(warp.memory->string_at(message, thread));
}

class Linker {
 public:
  Linker(const Program& program, Kernel& kernel) : program_(program), kernel_(kernel) {}

  void append_function(const Function& function) {
    active_.push_back(&function);
    for (const auto* used : {&function.variables, &function.parameters, &function.results})
      kernel_.variables.insert(kernel_.variables.end(), used->begin(), used->end());

    // Where each instruction has gone, and last the function's end.
    std::vector<int> positions;
    std::vector<int> branches;
    for (Instruction instruction : function.code) {
      positions.push_back(end());
      if (instruction.flow == Flow::Call) {
        append_call(instruction, function.calls[instruction.target]);
        continue;
      }
      if (instruction.flow == Flow::Return) {
        instruction.flow = function.is_entry ? Flow::Exit : Flow::Branch;
        instruction.target = static_cast<int>(function.code.size());
      }
      if (instruction.flow == Flow::Branch) branches.push_back(end());
      kernel_.code.push_back(instruction);
    }
    positions.push_back(end());
    for (const int branch : branches) kernel_.code[branch].target = positions[kernel_.code[branch].target];
    active_.pop_back();
  }

 private:
  int end() const { return static_cast<int>(kernel_.code.size()); }

  void require_match(const std::vector<int>& from, const std::vector<int>& to, int line) const {
    const auto same_size = [&](int a, int b) { return program_.variables[a].size == program_.variables[b].size; };
    if (!std::equal(from.begin(), from.end(), to.begin(), to.end(), same_size))
      fail_at(program_.text, line, "the call does not match the function's declaration");
  }

  void append_copies(const std::vector<int>& from, const std::vector<int>& to, int line) {
    for (std::size_t index = 0; index < from.size(); ++index)
      kernel_.code.push_back(
          {.execute = pass_parameter, .from_variable = from[index], .to_variable = to[index], .line = line});
  }

  void append_call(const Instruction& instruction, const Call& call) {
    const int line = instruction.line, start = end();
    const Function& callee = program_.functions.at(call.callee);
    require_match(call.arguments, callee.parameters, line);
    require_match(call.results, callee.results, line);
    const bool is_guarded = instruction.guard != kNoSlot;
    if (is_guarded)
      kernel_.code.push_back({.flow = Flow::Branch,
                              .guard_negated = !instruction.guard_negated,
                              .guard = instruction.guard,
                              .line = line});

    if (callee.is_defined && !callee.is_entry) {
      if (std::find(active_.begin(), active_.end(), &callee) != active_.end())
        fail_at(program_.text, line, "recursion is not emulated");
      append_copies(call.arguments, callee.parameters, line);
      append_function(callee);
      append_copies(callee.results, call.results, line);
    } else if (call.callee == "__assertfail" && !call.arguments.empty() &&
               program_.variables[call.arguments[0]].size == sizeof(std::uint64_t)) {
      kernel_.code.push_back({.execute = fail_assertion, .from_variable = call.arguments[0], .line = line});
    } else {
      fail_at(program_.text, line, fmt::format("the module defines no subroutine `{}`", call.callee));
    }
    if (is_guarded) kernel_.code[start].target = end();
  }

  const Program& program_;
  Kernel& kernel_;
  std::vector<const Function*> active_;
};

}  // namespace

Kernel link(const Program& program, const Function& entry) {
  Kernel kernel;
  kernel.entry = &entry;
  Linker(program, kernel).append_function(entry);
  std::sort(kernel.variables.begin(), kernel.variables.end());
  kernel.variables.erase(std::unique(kernel.variables.begin(), kernel.variables.end()), kernel.variables.end());

  std::size_t shared_bytes = 0;
  for (const int index : kernel.variables)
    if (program.variables[index].space == Space::Shared) shared_bytes += program.variables[index].size;
  if (shared_bytes > kStaticSharedBytes)
    fail_at(program.text, entry.code.front().line, fmt::format("{} bytes of shared memory are too many", shared_bytes));

  allocate_registers(program, kernel);
  rank_instructions(kernel.code);
  return kernel;
}

}  // namespace fxfarm::testing::ptx
