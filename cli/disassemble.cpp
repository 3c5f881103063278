// `fxfarm disassemble`: the assembly of an artifact's kernels, for the HTML report of a client, which has no LLVM.
#include "kernels/backend.hpp"

#include <fmt/core.h>

#include "cli/command.hpp"
#include "cli/input.hpp"
#include "cli/json.hpp"
#include "messages/codec.hpp"

namespace fxfarm::cli {
namespace {

struct Flags {
  std::string file;
  bool json = false;
};

/// The part of an artifact that all its versions share.
struct MachineCode {
  ir::Target target = ir::default_target;
  std::vector<ir::KernelEntry> kernels;
  ir::Bytes library;
  FXFARM_FIELDS(MachineCode, target, kernels, library);
};

int run(const Flags& flags) {
  const auto artifact = messages::decode<MachineCode>(read_input(flags.file));
  std::map<std::string, std::string> listings;
  for (const ir::KernelEntry& kernel : artifact.kernels) {
    listings[kernel.symbol] =
        kernels::backend_of(artifact.target).disassemble(artifact.library, kernel.symbol, artifact.target);
    if (!flags.json) fmt::print("# {}\n{}\n", kernel.name, listings[kernel.symbol]);
  }
  if (flags.json) fmt::print("{}", json_text(listings));
  return 0;
}

}  // namespace

Command disassemble_command() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "disassemble",
          .summary = "Print the assembly of an artifact's kernels",
          .examples = {"fxfarm disassemble artifact.bin"},
          .arguments = {{.name = "FILE",
                         .destination = &flags->file,
                         .help = "The artifact of a Compiled message; - reads standard input",
                         .required = true},
                        {"--json", &flags->json, "Print JSON, by symbol"}},
          .run = [flags] { return run(*flags); }};
}

}  // namespace fxfarm::cli
