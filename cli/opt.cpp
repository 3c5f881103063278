// `fxfarm opt` and `fxfarm passes`: the C++ passes, without a farm.
#include <fmt/core.h>

#include <iostream>
#include <memory>

#include "cli/command.hpp"
#include "cli/input.hpp"
#include "cli/json.hpp"
#include "host/identity.hpp"
#include "host/user_files.hpp"
#include "ir/text.hpp"
#include "ir/text/file.hpp"
#include "ir/text/plan.hpp"
#include "passes/pipeline/plugin.hpp"
#include "passes/pipeline/run.hpp"

namespace fxfarm::cli {
namespace {

Argument plugin_argument(std::vector<std::string>& plugins) {
  return {"--plugin", &plugins, "A library of passes; may be repeated", "FXFARM_PLUGINS"};
}

passes::Registry registry_with(const std::vector<std::string>& plugins) {
  passes::Registry registry;
  for (const std::string& plugin : plugins) passes::load_plugin(plugin, host::hash_of_file(plugin), registry);
  return registry;
}

}  // namespace

Command opt_command() {
  struct Flags {
    std::string file;
    std::vector<std::string> passes;
    std::string target = ir::dashed_name(ir::default_target);
    std::vector<std::string> plugins;
  };
  const auto flags = std::make_shared<Flags>();
  return {
      .name = "opt",
      .summary = "Run passes on a program in the text IR, and print the result",
      .examples = {"fxfarm opt model.ir --passes cse,dce", "fxfarm opt - --passes partition,decompose < joint.ir",
                   "fxfarm opt model.ir --passes partition,post_grad,fusion"},
      .arguments = {{.name = "FILE",
                     .destination = &flags->file,
                     .help = "The program; - reads standard input",
                     .required = true},
                    {"--passes", &flags->passes,
                     "Passes or stages, in order, separated by commas; without any, only verifies"},
                    {"--target", &flags->target, "What the passes of the stage fusion choose for"},
                    plugin_argument(flags->plugins)},
      .run =
          [flags] {
            ir::Program program = ir::read_program(host::plain_text(read_input(flags->file)), flags->file);
            const passes::Goal goal{.target = ir::parse_target(flags->target)};
            const auto planned = passes::run_named(flags->passes, program, registry_with(flags->plugins), goal).planned;
            std::cout << (planned ? ir::to_text(planned->artifact, planned->kernels) : ir::to_text(program));
            return 0;
          },
  };
}

Command passes_command() {
  struct Flags {
    std::vector<std::string> plugins;
    bool json = false;
  };
  const auto flags = std::make_shared<Flags>();
  return {
      .name = "passes",
      .summary = "List the C++ passes by stage, in the order in which they run",
      .examples = {"fxfarm passes", "fxfarm passes --plugin libfast_gelu.so --json"},
      .arguments = {plugin_argument(flags->plugins), {"--json", &flags->json, "Print JSON"}},
      .run =
          [flags] {
            std::vector<ir::PassIdentity> listed;
            for (const auto& pass : registry_with(flags->plugins).all()) listed.push_back(passes::identity_of(*pass));
            if (flags->json) {
              std::cout << json_text(listed);
              return 0;
            }
            constexpr auto row = "{:10} {:>5}  {:22} {}\n";
            std::cout << fmt::format(row, "stage", "order", "name", "uuid");
            for (std::size_t i = 0, order = 0; i < listed.size(); ++i) {
              order = i > 0 && listed[i].stage == listed[i - 1].stage ? order + 1 : 1;
              std::cout << fmt::format(row, ir::name_of(listed[i].stage), order, listed[i].name, *listed[i].uuid);
            }
            return 0;
          },
  };
}

}  // namespace fxfarm::cli
