// Branches, calls and barriers. The linker and the scheduler carry them out.
#include "ptx/decoders.hpp"
#include "ptx/statement.hpp"

namespace fxfarm::testing::ptx {

bool decode_control(Statement& statement) {
  const std::string_view opcode = statement.opcode();
  Instruction& instruction = statement.instruction;
  if (opcode == "bra" || opcode == "call" || opcode == "ret") {
    // LLVM writes `.uni` on every call, under divergence too, so it is no promise to hold a kernel to.
    statement.take("uni");
    if (opcode == "bra") statement.reads_label();
    if (opcode == "call") statement.reads_call();
    instruction.flow = opcode == "bra" ? Flow::Branch : (opcode == "call" ? Flow::Call : Flow::Return);
  } else if (opcode == "exit") {
    instruction.flow = Flow::Exit;
  } else if (opcode == "trap") {
    instruction.execute = [](const Instruction&, const Warp&, Mask) { throw Fault("the kernel trapped"); };
  } else if ((opcode == "bar" || opcode == "barrier") && statement.take("sync")) {
    constexpr std::uint64_t kBarriers = 16;
    if (opcode == "barrier") statement.take("aligned");
    if (statement.reads_integer() >= kBarriers) statement.fail("there is no such barrier");
    instruction.flow = Flow::Barrier;
  } else {
    return false;
  }
  return true;
}

}  // namespace fxfarm::testing::ptx
