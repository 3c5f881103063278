// One registry for built-in and plug-in passes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/call_state.hpp"
#include "ir/options.hpp"
#include "ir/program.hpp"
#include "ir/stage.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels {
struct Draft;
}

namespace fxfarm::passes {

struct PassContext {
  /// The program that the graph belongs to, for its symbols and convention.
  const ir::Program& program;
  const ir::Options& options;
  ir::Target target;
  /// Only with the option `frozen` does it describe the inputs.
  const ir::CallState& state;
  /// Tells the report why a node that the pass is meant for stays as it is.
  std::function<void(const ir::Node&, std::string_view reason)> decline;
};

struct Pass {
  std::string name;
  /// `pre_grad`, `joint`, `post_grad` (before fusion) or `fusion` (where a plug-in's runs after `group_nodes`).
  ir::Stage stage = ir::Stage::post_grad;
  /// Changes whenever the pass's behaviour does. A plug-in's gets the hash of its file appended.
  std::string uuid;
  /// Returns whether it changed the graph.
  std::function<bool(ir::Graph&, const PassContext&)> run;
  /// Names of passes of the same stage.
  std::vector<std::string> before;
  std::vector<std::string> after;
  /// Runs unless `disable_passes` names it. Other passes run only if `farm_passes` names them.
  bool built_in = false;
  /// Says that `uuid` holds all that the pass gets from variables, files and the like. Without it, the pass is not
  /// cached if its plug-in can read those.
  bool uuid_covers_reads = false;
  /// Set by the loader: a function with which the plug-in can read what `uuid` does not cover.
  std::optional<std::string> reader;

  /// A built-in pass may have one of these in place of `run`.
  bool (*run_on_program)(ir::Program&, const PassContext&) = nullptr;
  void (*run_on_plan)(kernels::Draft&) = nullptr;
  /// Nothing compiles without it, so it cannot be disabled.
  bool required = false;
  /// It prepares for generated products, which a GPU leaves to ATen.
  bool only_for_cpus = false;
};

/// The ordered passes of one compile. Later changes to the registry do not affect it.
using PassSet = std::vector<std::shared_ptr<const Pass>>;

class Registry {
 public:
  /// Starts with the built-in passes.
  Registry();

  /// A name that the stage already has is a `usage` error.
  void add(Pass pass);
  /// Every pass, by stage and in running order.
  PassSet all() const;
  /// The passes that the options select. A cycle or an unknown name in `disable_passes` is a `usage` error, and one in
  /// `farm_passes` a `pass` error.
  PassSet select(const ir::Options& options) const;

 private:
  PassSet passes_;
};

inline ir::PassIdentity identity_of(const Pass& pass) { return {pass.stage, pass.name, pass.uuid}; }

}  // namespace fxfarm::passes
