// `fxfarm disassemble`: the assembly of an artifact's kernels, for the HTML report of a client, which has no LLVM.
#include <fmt/core.h>

#include "cli/assembly.hpp"
#include "cli/command.hpp"
#include "cli/input.hpp"
#include "cli/json.hpp"

namespace fxfarm::cli {
namespace {

struct Flags {
  std::string file;
  bool json = false;
};

int run(const Flags& flags) {
  std::map<std::string, std::string> listings;
  for (const Listing& listing : listings_of(read_input(flags.file))) {
    listings[listing.symbol] = listing.text;
    if (!flags.json) fmt::print("# {}\n{}\n", listing.name, listing.text);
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
