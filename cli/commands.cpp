#include "cli/command.hpp"

namespace fxfarm::cli {

std::vector<Command> all_commands() {
  // In the order of `--help`.
  return {
      serve_command(),        //
      worker_command(),       //
      status_command(),       //
      stop_command(),         //
      keygen_command(),       //
      passes_command(),       //
      opt_command(),          //
      compile_command(),      //
      cache_command(),        //
      explain_command(),      //
      disassemble_command(),  //
      doctor_command(),       //
      embedded_command(),     //
      slot_command(),         //
  };
}

}  // namespace fxfarm::cli
